//! Putting a store together from its backend and its layers.

use super::Repo;
use crate::backend::Backend;
use crate::cache::Cache;
use crate::entity::Versioned;
use crate::index::IndexLayer;
use crate::model::{Namespace, Result, Settings, Stats};
use crate::store::StoreHandle;

impl StoreHandle {
    /// The handle of a backend. Its calls must be made within a Tokio runtime that has timers.
    #[doc(hidden)]
    pub fn new(backend: impl Backend, settings: Settings) -> Result<Self> {
        Self::with_layer(Box::new(backend), settings, &IndexLayer)
    }

    /// Its backend, for the tests of backends.
    #[doc(hidden)]
    pub fn backend(&self) -> &dyn Backend {
        &*self.context.kernel.backend
    }

    /// Its namespace, for the tests of backends.
    #[doc(hidden)]
    pub fn namespace(&self) -> &Namespace {
        self.context.namespace()
    }

    /// The entities of type `T`.
    ///
    /// If their keys could be those of another type that this store has met, every call on the
    /// repository fails with [`Configuration`](crate::ErrorKind::Configuration).
    pub fn repository<T: Versioned>(&self) -> Repo<T> {
        Repo::new(self.clone())
    }

    /// What this store has done so far, for every type and for transactions.
    pub fn stats(&self) -> Stats {
        let cache_hits = Cache::of(&self.context).total_hits();
        Stats { cache_hits, ..self.context.kernel.total_stats() }
    }
}
