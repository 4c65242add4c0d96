//! One connection on which a server gives notice of changes to the keys that were asked about.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cas_core::backend::{TrackedKeys, Tracking};
use cas_core::{Error, ErrorKind, Key, Result};
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::coverage::{Coverage, covers};
use crate::client::connection::{Connection, Pushes};
use crate::client::errors::{Rejection, cannot_connect};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Node, Topology, Traffic};

/// Silence is all that a dead or deposed server sends, so it is examined this often.
const EXAMINE_EVERY: Duration = Duration::from_secs(1);
/// Some changes bring no notice: `SWAPDB`, or any behind a proxy that only pretends to track.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

/// What `PTTL` gives for a key that does not exist.
const ABSENT: i64 = -2;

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
    /// When a key was last tracked.
    used: Instant,
}

impl Tracker {
    pub async fn open(
        topology: &Arc<Topology>,
        node: &Arc<Node>,
        coverage: &Arc<Mutex<Coverage>>,
    ) -> Result<Arc<Self>> {
        topology.doubt_if_older_than(EXAMINE_EVERY / 2);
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
        let (keys, names, used) = (TrackedKeys::default(), HashSet::new(), Instant::now());
        keys.caught_up_to(used);
        let open = Mutex::new(Some(TrackingConnection { connection, keys, names, used }));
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
        let asked = Instant::now();
        let tracking = {
            let mut open = self.open.lock();
            // A connection that has gone silent would only keep the caller waiting.
            let open = open.as_mut().filter(|open| !open.keys.is_behind())?;
            open.used = asked;
            open.keys.track(key)
        };
        // The jitter spreads the reads of keys that were tracked together.
        let tracking = tracking.until(asked + TRUSTED_FOR.mul_f32(1.0 - fastrand::f32() / 3.0));
        match self.ask(&["PTTL", key.as_str()]).await?.first() {
            // A key lives through the millisecond in which its time to live is 0.
            Reply::Integer(millis @ 0..) => {
                let lives = Duration::from_millis(millis.unsigned_abs() + 1).min(TRUSTED_FOR);
                Some(tracking.until(asked + lives))
            }
            // While a slot migrates, new keys are made on its next server, unknown to this one.
            Reply::Integer(ABSENT) if self.topology.is_cluster() => {
                Some(tracking.sure_only_at(asked))
            }
            Reply::Integer(_) => Some(tracking),
            _ => None,
        }
    }

    /// Gives notice for `keys` without waiting for the server's.
    pub fn notify<'k>(&self, keys: impl Iterator<Item = &'k Key>) {
        if let Some(open) = &mut *self.open.lock() {
            keys.for_each(|key| open.keys.notify(key));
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

    /// Gives notice for the keys that are served elsewhere by now. The result is a moment before which
    /// every change has had its notice sent, or `None` if this tracker is no longer wanted, or not to be
    /// trusted.
    async fn examine(&self) -> Option<Instant> {
        let Self { topology, node, .. } = self;
        let sure_at = topology.confirmed_at();
        topology.doubt_if_older_than(EXAMINE_EVERY / 2);
        let has_left = |key: &Key| topology.node(topology.slot_of(key)).address != node.address;
        {
            let mut open = self.open.lock();
            let TrackingConnection { keys, used, .. } = open.as_mut()?;
            keys.notify_where(|key| !topology.is_fixed() && has_left(key));
            // A busy key is untracked between each notice and its next read.
            let wanted_for = if keys.is_empty() { EXAMINE_EVERY } else { TRUSTED_FOR };
            (used.elapsed() < wanted_for).then_some(())?;
        }
        let reads = node.shared_for(Traffic::Ordinary, Some(self.companion)).await.ok()?.id();
        let hello = self.ask(&["HELLO", "3"]).await.filter(|it| !it.first_is_error())?;
        // Behind one address, a primary that is demoted may keep its connections.
        if self.was_primary && !is_primary(&hello) {
            node.disconnect();
            return None;
        }
        (reads == self.companion).then_some(sure_at)
    }
}

/// The task of a tracker. However it ends, the tracker is then closed.
struct Keeper(Weak<Tracker>);

impl Keeper {
    async fn run(self, mut pushes: Pushes) -> Option<()> {
        loop {
            let examined = pin!(async {
                sleep(EXAMINE_EVERY).await;
                self.0.upgrade()?.examine().await
            });
            let sure_at = match select(examined, pin!(self.listen(&mut pushes))).await {
                Either::Left((sure_at, _)) => sure_at?,
                Either::Right(_) => return None,
            };
            // The notices that came before the examination's reply are all in the channel by now.
            let tracker = self.0.upgrade()?;
            for _ in 0..pushes.len() {
                tracker.heed(&pushes.recv().await?);
            }
            tracker.open.lock().as_ref()?.keys.caught_up_to(sure_at);
        }
    }

    /// Ends with the connection or the tracker.
    async fn listen(&self, pushes: &mut Pushes) {
        while let Some((push, tracker)) = pushes.recv().await.zip(self.0.upgrade()) {
            tracker.heed(&push);
        }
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
