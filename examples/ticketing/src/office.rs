//! One tenant's box office, which is the state of its routes and workers.

use std::sync::Arc;

use cas_core::{Repo, Repository, StoreHandle};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::customers::Customer;
use crate::orders::Order;
use crate::rate_limit::Window;
use crate::sessions::Session;
use crate::shows::Show;
use crate::wallets::Wallet;

#[derive(Clone)]
pub struct Office {
    /// The tenant's scope. No id, query or message reaches beyond it, so nothing else names the tenant.
    pub store: StoreHandle,
    pub customers: Repo<Customer>,
    pub sessions: Repo<Session>,
    pub windows: Repo<Window>,
    /// A trait object has the same methods, and could be a decorator or a test's stand-in.
    pub shows: Arc<dyn Repository<Show>>,
    pub orders: Repo<Order>,
    pub wallets: Repo<Wallet>,
    pub config: Arc<Config>,
    pub stopping: CancellationToken,
}

impl Office {
    pub fn new(store: StoreHandle, config: Arc<Config>, stopping: CancellationToken) -> Self {
        Self {
            customers: store.repository(),
            sessions: store.repository(),
            windows: store.repository(),
            shows: Arc::new(store.repository()),
            orders: store.repository(),
            wallets: store.repository(),
            store,
            config,
            stopping,
        }
    }
}
