//! One connection on which a server gives notice of changes to the keys that were asked about.

use std::collections::HashSet;
use std::mem;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cas_core::backend::{TrackedKeys, Tracking};
use cas_core::{Error, ErrorKind, Key, Result};
use futures_util::future::select;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::coverage::{Coverage, covers};
use crate::client::connection::{Connection, Pushes};
use crate::client::errors::{Rejection, cannot_connect};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Node, Topology, Traffic};

/// Silence is all that a dead or deposed server sends, so it is examined this often.
const EXAMINE_EVERY: Duration = Duration::from_secs(1);
/// Some changes bring no notice: `SWAPDB`, or any behind a proxy that only pretends to track.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub(super) struct Tracker {
    topology: Arc<Topology>,
    node: Arc<Node>,
    /// The id of the connection that reads were using when this one was opened. Once that has been
    /// replaced, the same address may lead them to another server.
    companion: u64,
    was_primary: bool,
    coverage: Arc<Mutex<Coverage>>,
    /// The server gives notice of every key under these. Without them, it goes by names.
    prefixes: Option<Vec<String>>,
    /// Taking it closes the connection, and gives notice for every key.
    open: Mutex<Option<TrackingConnection>>,
}

struct TrackingConnection {
    connection: Connection,
    keys: TrackedKeys,
    /// The keys that the server remembers for this connection, whether they are still watched or not.
    names: HashSet<Key>,
    /// Since the last examination. A busy key is untracked between each notice and its next read.
    was_used: bool,
}

impl Tracker {
    pub async fn open(
        topology: &Arc<Topology>,
        node: &Arc<Node>,
        coverage: &Arc<Mutex<Coverage>>,
    ) -> Result<Arc<Self>> {
        let companion = node.shared().await.map_err(|lost| topology.unreached(lost))?.id();
        let connection = node.unpooled().await?;
        let pushes = connection.pushes().ok_or_else(|| {
            Error::new(ErrorKind::Configuration, "a connection of redis-rs gives no notices")
        })?;
        let (prefixes, mut tracking) =
            (coverage.lock().prefixes(), vec!["CLIENT", "TRACKING", "ON"]);
        if let Some(prefixes) = &prefixes {
            tracking.push("BCAST");
            tracking.extend(prefixes.iter().flat_map(|prefix| ["PREFIX", prefix]));
        }
        // In RESP2, notices would need a second connection.
        let mut was_primary = false;
        for words in [&["HELLO", "3"][..], &tracking] {
            let replies = connection.send(command(words), topology.timeout()).await;
            let replies = replies.map_err(|loss| cannot_connect(&node.address, loss.cause))?;
            if let Some(rejection) = Rejection::of(replies.first()) {
                return Err(rejection.error());
            }
            was_primary |= is_primary(&replies);
        }
        let (keys, names) = Default::default();
        let open =
            Mutex::new(Some(TrackingConnection { connection, keys, names, was_used: false }));
        let (topology, node, coverage) = (topology.clone(), node.clone(), coverage.clone());
        let tracker =
            Arc::new(Self { topology, node, companion, was_primary, coverage, prefixes, open });
        tokio::spawn(Keeper(Arc::downgrade(&tracker)).run(pushes));
        Ok(tracker)
    }

    pub fn is_open(&self) -> bool {
        self.open.lock().is_some()
    }

    pub fn close(&self) {
        drop(self.open.lock().take());
    }

    /// Whether this tracker can take `key`. If it goes by names, it counts the key as one.
    pub fn admit(&self, key: &Key) -> bool {
        let Some(TrackingConnection { keys, names, .. }) = &mut *self.open.lock() else {
            return false;
        };
        match &self.prefixes {
            Some(prefixes) => covers(prefixes, key.as_str()),
            None if names.contains(key) => true,
            None => self.coverage.lock().add_name(|| keys.awaited()) && names.insert(key.clone()),
        }
    }

    /// Any read makes the server track a key by name, until its next change. `PTTL` is cheap, suits
    /// every type, and tells of an expiry that the server may take minutes to notice.
    pub async fn track(&self, key: &Key) -> Option<Tracking> {
        let tracking = self.open.lock().as_mut().map(|open| {
            open.was_used = true;
            open.keys.track(key)
        })?;
        // The jitter spreads the reads of watches that began together.
        let tracking = tracking.for_at_most(TRUSTED_FOR.mul_f32(1.0 - fastrand::f32() / 3.0));
        match self.ask(&["PTTL", key.as_str()]).await?.first() {
            // A key lives through the millisecond in which its time to live is 0.
            Reply::Integer(millis @ 0..) => {
                Some(tracking.for_at_most(Duration::from_millis(millis.unsigned_abs() + 1)))
            }
            Reply::Integer(_) => Some(tracking),
            _ => None,
        }
    }

    /// One command at a time, since a notice could come between the replies to a pipeline.
    async fn ask(&self, words: &[&str]) -> Option<Replies> {
        let connection = self.open.lock().as_ref()?.connection.clone();
        connection.send(command(words), self.topology.timeout()).await.ok()
    }

    /// Reads `invalidate` and a list of keys, or no list after a flush.
    fn heed(&self, push: &Replies) {
        let Some(TrackingConnection { keys, names, .. }) = &mut *self.open.lock() else { return };
        let remembered = names.len();
        match push.first().list().and_then(|mut parts| parts.nth(1)?.list()) {
            Some(changed) => changed.filter_map(Reply::str).map(Key::from).for_each(|key| {
                keys.notify(&key);
                names.remove(&key);
            }),
            None => {
                keys.notify_where(|_| true);
                names.clear();
            }
        }
        self.coverage.lock().forget_names(remembered - names.len());
    }

    /// Gives notice for the keys that are served elsewhere by now. `None` if this tracker is no longer
    /// wanted, or not to be trusted.
    async fn examine(&self) -> Option<()> {
        let Self { topology, node, .. } = self;
        topology.doubt_if_older_than(EXAMINE_EVERY / 2);
        let has_left = |key: &Key| topology.node(topology.slot_of(key)).address != node.address;
        {
            let mut open = self.open.lock();
            let TrackingConnection { keys, was_used, .. } = open.as_mut()?;
            keys.notify_where(has_left);
            (mem::take(was_used) || !keys.is_empty()).then_some(())?;
        }
        let reads = node.shared_for(Traffic::Ordinary, Some(self.companion)).await.ok()?.id();
        let hello = self.ask(&["HELLO", "3"]).await.filter(|it| !it.first_is_error())?;
        // Behind one address, a primary that is demoted may keep its connections.
        if self.was_primary && !is_primary(&hello) {
            node.disconnect();
            return None;
        }
        (reads == self.companion).then_some(())
    }
}

/// The task of a tracker. However it ends, the tracker is then closed.
struct Keeper(Weak<Tracker>);

impl Keeper {
    async fn run(self, mut pushes: Pushes) {
        let listening = async {
            while let Some((push, tracker)) = pushes.recv().await.zip(self.0.upgrade()) {
                tracker.heed(&push);
            }
        };
        let examining = async {
            loop {
                sleep(EXAMINE_EVERY).await;
                let Some(tracker) = self.0.upgrade() else { return };
                let Some(()) = tracker.examine().await else { return };
            }
        };
        select(pin!(listening), pin!(examining)).await;
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.upgrade().inspect(|tracker| tracker.close());
    }
}

/// Whether `replies` is that of a primary to `HELLO`.
fn is_primary(replies: &Replies) -> bool {
    let words = replies.first().list().into_iter().flatten().map(Reply::str);
    words.skip_while(|word| *word != Some("role")).nth(1) == Some(Some("master"))
}

fn command(words: &[&str]) -> Commands {
    let mut command = Commands::with_capacity(64);
    command.begin(words[0], words.len() - 1);
    words[1..].iter().for_each(|word| _ = command.text(word));
    command
}
