//! Notices of changed keys, by `CLIENT TRACKING` on one [`Tracker`] for each server.
//!
//! Records are never read here. Whatever goes wrong, a watcher is only late, and a cache asks the server.

mod coverage;
mod tracker;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cas_core::backend::Tracking;
use cas_core::{ErrorKind, Key};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::time::Instant;

use crate::client::topology::{Node, Topology};
use coverage::Coverage;
use tracker::Tracker;

/// How long a server is left alone after a tracker could not be opened, and after it has refused.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Trackers {
    /// Like other connections, a tracker serves only the runtime that opened it.
    seats: Mutex<HashMap<(runtime::Id, String), Arc<Seat>>>,
    /// Those in the seats, within reach of a caller that cannot wait for a seat's lock.
    open: Mutex<Vec<Weak<Tracker>>>,
    coverage: Arc<Mutex<Coverage>>,
}

/// Locked while a tracker is being opened, so that those who want one share it.
type Seat = tokio::sync::Mutex<Option<TrackerState>>;

enum TrackerState {
    Open(Arc<Tracker>),
    RestingUntil(Instant),
}

impl Trackers {
    /// `None` if the server that holds `key` cannot track it now.
    pub async fn track(&self, topology: &Arc<Topology>, key: &Key) -> Option<Tracking> {
        let node = topology.node(topology.slot_of(key));
        self.coverage.lock().extend_to(key.as_str());
        let mut tracker = self.tracker(topology, &node).await?;
        if !tracker.admit(key) {
            // This gives notice for its keys, whose watchers then move to the new tracker too.
            tracker.close();
            tracker = self.tracker(topology, &node).await.filter(|new| new.admit(key))?;
        }
        tracker.track(key).await
    }

    /// Gives notice for keys that the store itself has found or made different. The server's notice
    /// comes on another connection, and so could come after the caller's next read.
    pub fn notify<'k>(&self, keys: impl Iterator<Item = &'k Key> + Clone) {
        let open: Vec<_> = self.open.lock().iter().filter_map(Weak::upgrade).collect();
        open.iter().for_each(|tracker| tracker.notify(keys.clone()));
    }

    pub fn close(&self) {
        self.seats.lock().clear();
    }

    async fn tracker(&self, topology: &Arc<Topology>, node: &Arc<Node>) -> Option<Arc<Tracker>> {
        let seat = self.seat(node);
        let mut state = seat.lock().await;
        if !state.as_ref().is_some_and(TrackerState::holds) {
            *state = Some(Box::pin(TrackerState::open(topology, node, &self.coverage)).await);
            if let Some(TrackerState::Open(tracker)) = &*state {
                let mut open = self.open.lock();
                open.retain(|other| other.strong_count() > 0);
                open.push(Arc::downgrade(tracker));
            }
        }
        match state.as_ref()? {
            TrackerState::Open(tracker) => Some(Arc::clone(tracker)),
            TrackerState::RestingUntil(_) => None,
        }
    }

    fn seat(&self, node: &Node) -> Arc<Seat> {
        let (place, mut seats) =
            ((Handle::current().id(), node.address.clone()), self.seats.lock());
        if !seats.contains_key(&place) {
            let holds =
                |seat: &Seat| seat.try_lock().is_ok_and(|it| it.iter().any(TrackerState::holds));
            seats.retain(|_, seat| Arc::strong_count(seat) > 1 || holds(seat));
        }
        Arc::clone(seats.entry(place).or_default())
    }
}

impl TrackerState {
    async fn open(
        topology: &Arc<Topology>,
        node: &Arc<Node>,
        coverage: &Arc<Mutex<Coverage>>,
    ) -> Self {
        let error = match Tracker::open(topology, node, coverage).await {
            Ok(tracker) => return Self::Open(tracker),
            Err(error) => error,
        };
        tracing::debug!(
            server = node.address,
            error = error.message(),
            "no notices: watches will poll, and cached reads will ask"
        );
        let is_passing = error.kind() == ErrorKind::Unavailable;
        let rest = if is_passing { REST_AFTER_FAILURE } else { REST_AFTER_REFUSAL };
        Self::RestingUntil(Instant::now() + rest)
    }

    fn holds(&self) -> bool {
        match self {
            Self::Open(tracker) => tracker.is_open(),
            Self::RestingUntil(end) => Instant::now() < *end,
        }
    }
}
