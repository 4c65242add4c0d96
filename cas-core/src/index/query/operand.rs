//! What the values in an index can be compared with.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use crate::entity::Values;
use crate::index::value::{Caseless, Indexable};

/// What a field whose values are `V` can be compared with: a `V` or a `&V`.
///
/// Text also takes a `&str`, which a [`Caseless`] key folds. An `Option` also takes what would be inside it.
#[diagnostic::on_unimplemented(message = "a field of `{V}` cannot be compared with `{Self}`")]
pub trait Operand<V> {
    #[doc(hidden)]
    fn __encode(&self, values: &mut Values);
}

/// Any of Rust's ranges, or a pair of [`Bound`]s, of an [`Operand`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range of `{V}`")]
pub trait OperandRange<V> {
    #[doc(hidden)]
    fn __bounds(&self) -> [Bound<&dyn Operand<V>>; 2];
}

/// The values that [`Index::starts_with`](crate::Index::starts_with) works on.
#[diagnostic::on_unimplemented(
    message = "`starts_with` needs a `String` or a `Caseless`, not `{Self}`"
)]
pub trait TextKey {
    #[doc(hidden)]
    fn __encode_text(text: &str, values: &mut Values);
}

impl<V: Indexable> Operand<V> for V {
    fn __encode(&self, values: &mut Values) {
        Indexable::__encode(self, values);
    }
}

impl<V: Indexable> Operand<V> for &V {
    fn __encode(&self, values: &mut Values) {
        Indexable::__encode(*self, values);
    }
}

impl<V: Indexable> Operand<Option<V>> for V {
    fn __encode(&self, values: &mut Values) {
        values.push_presence(true);
        Indexable::__encode(self, values);
    }
}

impl TextKey for String {
    fn __encode_text(text: &str, values: &mut Values) {
        Indexable::__encode(text, values);
    }
}

impl TextKey for Caseless {
    fn __encode_text(text: &str, values: &mut Values) {
        Indexable::__encode(&Self::new(text), values);
    }
}

impl<V: TextKey> TextKey for Option<V> {
    fn __encode_text(text: &str, values: &mut Values) {
        values.push_presence(true);
        V::__encode_text(text, values);
    }
}

macro_rules! texts {
    ($($key:ty: $($operand:ty),*;)*) => {$($(
        impl Operand<$key> for $operand {
            fn __encode(&self, values: &mut Values) {
                <$key>::__encode_text(self, values);
            }
        }
    )*)*};
}

texts! {
    String: &str, &&str;
    Caseless: &str, &&str, String, &String;
    Option<String>: &str, &&str, &String;
    Option<Caseless>: &str, &&str, String, &String;
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl<V, O: Operand<V>> OperandRange<V> for $range {
            fn __bounds(&self) -> [Bound<&dyn Operand<V>>; 2] {
                [self.start_bound(), self.end_bound()].map(|end| end.map(|it: &O| it as _))
            }
        }
    )*};
}

ranges!(Range<O>, RangeInclusive<O>, RangeFrom<O>, RangeTo<O>, RangeToInclusive<O>);
ranges!((Bound<O>, Bound<O>));

impl<V> OperandRange<V> for RangeFull {
    fn __bounds(&self) -> [Bound<&dyn Operand<V>>; 2] {
        [Bound::Unbounded; 2]
    }
}
