/// An id, or something that lends one: what the `_many` methods take a list of.
///
/// So they take `&[7, 8]` and `0..100`, a `Vec<String>` or a reference to one, and an iterator that
/// makes composite ids.
pub trait AsId<Id: ?Sized>: Send + Sync {
    /// The id as calls borrow it.
    fn as_id(&self) -> &Id;
}

impl<Id: Send + Sync> AsId<Id> for Id {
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
