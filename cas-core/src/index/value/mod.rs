//! The types that an index can hold, and their bytes.

mod caseless;
mod computed;
mod foreign;
mod indexable;
#[cfg(test)]
mod tests;

pub use self::caseless::Caseless;
pub use computed::{IndexKeys, MAX_KEYS, add_keys, gives_many_keys};
pub use indexable::{Indexable, Nullable};
