//! The connections that one runtime has to one server.
//!
//! A connection works only while the runtime that opened it is running. So runtimes share none, and
//! one that stops or is dropped takes nothing from the others.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::Semaphore;

use crate::client::connection::{Connection, Readiness};

/// One is enough, unless it is busy with a long transfer.
const MAX_SHARED: usize = 4;
/// Connections lent out at once.
const MAX_PRIVATE: usize = 16;

/// Requests of different kinds share no connection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    Ordinary,
    /// Reads that are expected to take long.
    Bulk,
    /// Reads that block until there is something to read.
    Waiting,
}

pub(super) struct Pool {
    pub users: (runtime::Id, Traffic),
    pub open: Mutex<OpenConnections>,
    /// Lets one task at a time open a shared connection.
    pub connecting: tokio::sync::Mutex<()>,
    pub private_permits: Arc<Semaphore>,
}

/// The connections that have not failed. One failure drops them all, as the rest are likely dead.
#[derive(Default)]
pub(super) struct OpenConnections {
    pub generation: u64,
    pub shared: Vec<Connection>,
    pub private: Vec<Connection>,
}

/// A connection that was open already.
pub(super) struct ExistingConnection {
    pub connection: Connection,
    pub readiness: Readiness,
    pub generation: u64,
}

impl Pool {
    pub fn new(users: (runtime::Id, Traffic)) -> Self {
        // A wait that had to queue for a connection might never get one.
        let limit = if users.1 == Traffic::Waiting { Semaphore::MAX_PERMITS } else { MAX_PRIVATE };
        let private_permits = Arc::new(Semaphore::new(limit));
        Self { users, open: Mutex::default(), connecting: <_>::default(), private_permits }
    }

    /// The shared connection to use, unless another should be opened.
    pub fn shared(&self, preferred: Option<u64>) -> Option<ExistingConnection> {
        let OpenConnections { generation, shared, .. } = &mut *self.open.lock();
        let is_preferred = |connection: &Connection| Some(connection.id) == preferred;
        let mut place = shared.iter().position(is_preferred).unwrap_or(0);
        loop {
            let connection = shared.get(place)?;
            match connection.readiness() {
                Readiness::Closed => {
                    shared.remove(place);
                    place = 0;
                }
                Readiness::Congested if !is_preferred(connection) && place + 1 < MAX_SHARED => {
                    place += 1;
                }
                readiness => {
                    let connection = connection.clone();
                    return Some(ExistingConnection {
                        connection,
                        readiness,
                        generation: *generation,
                    });
                }
            }
        }
    }

    pub fn private(&self) -> Option<ExistingConnection> {
        let OpenConnections { generation, private, .. } = &mut *self.open.lock();
        let spare = std::iter::from_fn(|| private.pop()).map(|connection| ExistingConnection {
            readiness: connection.readiness(),
            connection,
            generation: *generation,
        });
        { spare }.find(|found| found.readiness != Readiness::Closed)
    }

    /// Whether any connection works. None does once the runtime is gone.
    pub fn is_connected(&self) -> bool {
        let open = self.open.lock();
        let mut connections = open.shared.iter().chain(&open.private);
        connections.any(|connection| connection.readiness() != Readiness::Closed)
    }
}

impl OpenConnections {
    pub fn clear(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::default() };
    }
}
