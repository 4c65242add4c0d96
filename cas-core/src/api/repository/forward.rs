//! `Arc` and `Box` are repositories too, which gives a trait object the generic methods.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use super::{Inspection, Migration, Repository};
use crate::entity::{Expiry, Increment, Versioned};
use crate::index::{Preparation, Query, Selection};
use crate::model::{Result, Stored, Version};
use crate::store::{Change, Locking};

/// Forwards every method that a trait object has, since its type may have replaced a provided one.
macro_rules! forward {
    ($pointer:ident) => {
        forward! {
            $pointer:
            fn get(id: &T::Id<'_>) -> Option<Stored<T>>;
            fn apply(
                id: &T::Id<'_>,
                decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send)
            ) -> Option<Stored<T>>;
            fn apply_async<'f>(
                id: &T::Id<'_>,
                locking: Locking,
                decide: &mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send)
            ) -> Option<Stored<T>>;
            fn apply_blind(id: &T::Id<'_>, change: Change<T>) -> Option<Stored<T>>;
            fn apply_increment(id: &T::Id<'_>, increment: Increment<T>) -> Stored<i128>;
            fn inspect(id: &T::Id<'_>) -> Option<Inspection>;
            fn create(value: T) -> Stored<T>;
            fn put(value: T) -> Stored<T>;
            fn compare_and_swap(version: &Version, value: T) -> Stored<T>;
            fn delete(id: &T::Id<'_>) -> bool;
            fn delete_if(id: &T::Id<'_>, version: &Version) -> ();
            fn set_expiry(id: &T::Id<'_>, expiry: Expiry) -> Stored<T>;
            fn prepare() -> Preparation;
            fn migrate() -> Migration;
            fn migrate_with(progress: &mut (dyn for<'m> FnMut(&'m Migration) + Send)) -> Migration;
        }
    };
    ($pointer:ident: $(fn $name:ident $(<$life:lifetime>)? ($($arg:ident: $type:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl<T: Versioned, R: Repository<T> + ?Sized> Repository<T> for $pointer<R> {
            $(async fn $name $(<$life>)? (&self, $($arg: $type),*) -> Result<$output> {
                (**self).$name($($arg),*).await
            })*

            fn select(&self, selection: Selection<T>) -> Query<T> {
                (**self).select(selection)
            }

            fn scan(&self) -> BoxStream<'static, Result<Stored<T>>> {
                (**self).scan()
            }

            fn watch<'r>(&'r self, id: &T::Id<'_>) -> BoxStream<'r, Result<Option<Stored<T>>>> {
                (**self).watch(id)
            }
        }
    };
}

forward!(Arc);
forward!(Box);
