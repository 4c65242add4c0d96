//! The field types whose clones share nothing with the original.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

/// A standard type that has no shared or hidden state, and that runs no user's code when it is cloned or
/// dropped. Other crates cannot name this trait, and so cannot implement it.
pub trait Plain {
    /// About how many bytes a clone has on the heap.
    fn heap_size(&self) -> usize {
        0
    }
}

/// What an allocation takes beyond the bytes that were asked for.
const ALLOCATION: usize = 16;

macro_rules! scalars {
    ($($ty:ty)*) => {$(impl Plain for $ty {})*};
}

scalars!(bool char f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

impl Plain for String {
    fn heap_size(&self) -> usize {
        ALLOCATION + self.len()
    }
}

impl<V: Plain> Plain for Option<V> {
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, V::heap_size)
    }
}

fn size_with_heap<V: Plain>(value: &V) -> usize {
    size_of::<V>() + value.heap_size()
}

/// Tables and trees may be half empty, so their elements count twice.
macro_rules! collections {
    ($factor:literal: $($ty:ident)*) => {$(
        impl<V: Plain> Plain for $ty<V> {
            fn heap_size(&self) -> usize {
                ALLOCATION + $factor * self.iter().map(size_with_heap).sum::<usize>()
            }
        }
    )*};
}

collections!(1: Vec VecDeque);
collections!(2: BTreeSet HashSet);

macro_rules! maps {
    ($($ty:ident)*) => {$(
        impl<K: Plain, V: Plain> Plain for $ty<K, V> {
            fn heap_size(&self) -> usize {
                let entry = |(key, value)| size_with_heap::<K>(key) + size_with_heap::<V>(value);
                ALLOCATION + 2 * self.iter().map(entry).sum::<usize>()
            }
        }
    )*};
}

maps!(BTreeMap HashMap);
