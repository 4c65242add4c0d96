//! Keys that a closure computes.

use std::collections::{BTreeSet, HashSet};

use super::Indexable;
use crate::entity::{Absence, KeyList, Values};

/// The most keys that one entity can have in one index.
pub const MAX_KEYS: usize = 256;

/// What the closure of an index can return: any number of keys of type `K`.
#[diagnostic::on_unimplemented(
    message = "the closure of this index returns `{Self}`, and not some keys of type `{K}`",
    note = "return an array such as `[key]`, an `Option`, a `Vec` or a set"
)]
pub trait IndexKeys<K>: IntoIterator<Item = K> {
    /// Whether there can be more than one.
    #[doc(hidden)]
    const ARE_MANY: bool = true;
}

impl<K, const N: usize> IndexKeys<K> for [K; N] {
    const ARE_MANY: bool = N > 1;
}

impl<K> IndexKeys<K> for Option<K> {
    const ARE_MANY: bool = false;
}

impl<K> IndexKeys<K> for Vec<K> {}
impl<K> IndexKeys<K> for BTreeSet<K> {}
impl<K, S> IndexKeys<K> for HashSet<K, S> {}

/// Whether `compute` can give more than one key.
pub const fn gives_many_keys<T, K, R: IndexKeys<K>>(_compute: fn(&T) -> R) -> bool {
    R::ARE_MANY
}

/// Adds the keys that `compute` gives for `entity`, up to one more than there may be.
pub fn add_keys<T, K: Indexable, R: IndexKeys<K>>(
    entity: &T,
    compute: fn(&T) -> R,
    keys: &mut KeyList,
) {
    for key in compute(entity).into_iter().take(MAX_KEYS + 1) {
        let mut values = Values::default();
        values.add(Absence::SortsFirst, |values| key.__encode(values));
        keys.push(values);
    }
}
