/// An id, or something that lends one: a `String` for a `str`, say.
///
/// The `_many` methods take a list of these, such as `&[7, 8]`, `0..100`, a `Vec<String>` or a
/// reference to one, or an iterator that makes composite ids.
#[diagnostic::on_unimplemented(message = "`{Self}` is not this entity's id, which is a `{Id}`")]
pub trait AsId<Id: ?Sized>: Send + Sync {
    /// The id as calls borrow it.
    fn as_id(&self) -> &Id;
}

impl<Id: Send + Sync + ?Sized> AsId<Id> for Id {
    fn as_id(&self) -> &Id {
        self
    }
}

impl<Id: Sync + ?Sized> AsId<Id> for &Id {
    fn as_id(&self) -> &Id {
        self
    }
}

macro_rules! strings {
    ($($string:ty),*) => {$(
        impl AsId<str> for $string {
            fn as_id(&self) -> &str {
                self
            }
        }
    )*};
}

strings!(String, &String, &&str);
