//! The handle on a store.

use std::fmt;
use std::sync::Arc;

use super::catalog::Catalog;
use super::{Context, Layer};
use crate::backend::Backend;
use crate::model::{Result, RetryPolicy, Settings};

/// A store of any backend: the source of repositories and transactions.
///
/// `MemoryStore` and `RedisStore` dereference to it and convert into it, so application state can
/// hold either. Clones are cheap, and their calls are merged and batched together.
///
/// A store does its work in tasks on its callers' runtime, and can outlive it. Once two runtimes use it
/// at the same time it starts a thread of its own, so either may stop or be dropped.
///
/// ```
/// use cas_core::{MemoryStore, StoreHandle};
///
/// struct App { store: StoreHandle }
/// let app = App { store: MemoryStore::new().into() };
/// ```
#[derive(Clone)]
pub struct StoreHandle {
    pub(crate) context: Context,
    pub(crate) catalog: Arc<Catalog>,
}

impl StoreHandle {
    pub(crate) fn with_layer(
        backend: Box<dyn Backend>,
        settings: Settings,
        layer: &'static dyn Layer,
    ) -> Result<Self> {
        let context = Context::new(backend, settings)?;
        Ok(Self { catalog: Arc::new(Catalog::new(context.clone(), layer)), context })
    }

    /// A namespace within this store's, such as a tenant's. It shares the connection, the batches and
    /// the statistics, costs nothing to make and leaves nothing behind.
    ///
    /// Its keys are `[namespace:]_scope:<name>:..`, with the name escaped as an id is. No name and no
    /// id reaches the keys of this store or of another scope. Closing a scope closes the store.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64 }
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.scoped("acme")?.repository().create(Account { id: 7 }).await?;
    /// assert!(store.scoped("zenith")?.repository::<Account>().get(&7).await?.is_none());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the name is empty, or too long for a key.
    pub fn scoped(&self, name: &str) -> Result<Self> {
        Ok(Self { context: self.context.scoped(name)?, catalog: Arc::clone(&self.catalog) })
    }

    /// A copy whose calls follow `policy`.
    #[must_use]
    pub fn with_retry_policy(&self, policy: RetryPolicy) -> Self {
        let mut copy = self.clone();
        copy.context.policy = policy;
        copy
    }

    /// A copy whose writes return only once this many replicas have confirmed them, and otherwise
    /// fail with [`NotReplicated`](crate::ErrorKind::NotReplicated). Other calls do not wait with them.
    #[must_use]
    pub fn with_replicas(&self, replicas: u32) -> Self {
        let mut copy = self.clone();
        copy.context.replicas = replicas;
        copy
    }

    /// Checks that the store is open, and that it can commit on each of its primaries.
    ///
    /// On Redis it creates, locks, reads and deletes a helper key there, waiting for this handle's
    /// replicas. The error names what is lacking. It does not wait for an outage to end.
    pub async fn health_check(&self) -> Result<()> {
        self.context.kernel.with(|state| state.ensure_open())?;
        self.context.kernel.backend.check_health(self.context.replicas).await
    }

    /// Lets the commits and acknowledgements that are under way finish, then lets go of the connections.
    ///
    /// From now on, calls on any clone that have not yet joined a commit fail with
    /// [`Closed`](crate::ErrorKind::Closed).
    pub async fn close(&self) {
        self.context.kernel.close(self.context.policy.deadline).await;
    }
}

impl fmt::Debug for StoreHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreHandle")
            .field("namespace", self.context.namespace())
            .field("settings", self.context.settings())
            .finish_non_exhaustive()
    }
}
