//! Waiting for new entries in streams, with few connections.
//!
//! `XREAD` blocks its connection, and takes the streams of one slot. So the waits for a slot share a
//! *listener*: a task that reads for all of them. It also reads a stream of its own, and writes to that
//! to cut a read short when there is another wait to add.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cas_core::backend::{BELL_LIFETIME, EntryId, Mark, slot};
use cas_core::{Error, ErrorKind, Key, Result};
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::sleep;

use crate::client::entries::{by_stream, first_id};
use crate::client::errors::{Reason, Rejection};
use crate::client::resp::{Commands, Replies};
use crate::client::topology::{Node, Topology, Traffic};

/// Each new entry has the server go through all the streams of a listener.
const MOST_WAITS: usize = 64;
/// A read is renewed this often, which shows whether its server is alive and still the primary.
const BLOCK: Duration = Duration::from_secs(3);
/// The pause between reads on a server where they must not block.
const POLLING_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Listeners {
    all: Mutex<Vec<(runtime::Id, u16, Weak<Listener>)>>,
    closed: Arc<SetOnce<()>>,
}

struct Listener {
    topology: Arc<Topology>,
    slot: u16,
    own_stream: Key,
    state: Mutex<ListenerState>,
    is_outdated: Notify,
}

#[derive(Default)]
struct ListenerState {
    waits: Vec<StreamWait>,
    /// What the read that is under way waits for.
    reading: HashMap<Key, EntryId>,
    has_ended: bool,
}

struct StreamWait {
    marks: Vec<Mark>,
    passed: oneshot::Sender<Result<usize>>,
}

impl Listeners {
    /// The place of a mark that has an entry after it. There is none if the listener had to stop.
    pub async fn wait(&self, topology: &Arc<Topology>, marks: &[Mark]) -> Result<Option<usize>> {
        let (passed, answer) = oneshot::channel();
        self.add(topology, StreamWait { marks: marks.to_vec(), passed });
        answer.await.ok().transpose()
    }

    pub fn close(&self) {
        let _ = self.closed.set(());
    }

    fn add(&self, topology: &Arc<Topology>, mut wait: StreamWait) {
        let (runtime, slot) = (Handle::current().id(), topology.slot_of(&wait.marks[0].stream));
        let mut all = self.all.lock();
        let ours = all.iter().filter(|it| (it.0, it.1) == (runtime, slot));
        for listener in ours.filter_map(|it| it.2.upgrade()) {
            match listener.try_add(wait) {
                Ok(()) => return,
                Err(refused) => wait = refused,
            }
        }
        let (prefix, tag) = (&topology.helper_prefix, slot::tag_for(slot));
        let own_stream = format!("{prefix}listener:{{{tag}}}:{:016x}", rand::random::<u64>());
        let listener = Arc::new(Listener {
            topology: Arc::clone(topology),
            slot,
            own_stream: own_stream.as_str().into(),
            state: Mutex::new(ListenerState { waits: vec![wait], ..ListenerState::default() }),
            is_outdated: Notify::new(),
        });
        all.retain(|it| it.2.strong_count() > 0);
        all.push((runtime, slot, Arc::downgrade(&listener)));
        let closed = Arc::clone(&self.closed);
        tokio::spawn(
            async move { drop(select(Box::pin(listener.run()), pin!(closed.wait())).await) },
        );
    }
}

impl Listener {
    fn try_add(&self, wait: StreamWait) -> Result<(), StreamWait> {
        let mut state = self.state.lock();
        state.waits.retain(|wait| !wait.passed.is_closed());
        if state.has_ended || state.waits.len() >= MOST_WAITS {
            return Err(wait);
        }
        let is_read =
            |mark: &Mark| state.reading.get(&mark.stream).is_some_and(|at| *at <= mark.after);
        if !wait.marks.iter().all(is_read) {
            self.is_outdated.notify_one();
        }
        state.waits.push(wait);
        Ok(())
    }

    async fn run(&self) {
        let error = self.listen().await.err();
        let mut state = self.state.lock();
        state.has_ended = true;
        for wait in state.waits.drain(..) {
            if let Some(error) = &error {
                let _ = wait.passed.send(Err(error.clone()));
            }
        }
    }

    /// Ends once nobody waits, or once the marks may mean nothing to the slot's server.
    async fn listen(&self) -> Result<()> {
        let (node, mut own_mark) = (self.topology.node(self.slot), EntryId::default());
        while self.topology.node(self.slot).address == node.address {
            let link = node.private_for(Traffic::Waiting).await;
            let mut link = link.map_err(|lost| self.topology.unreached(lost))?;
            let Some(read) = self.next_read(own_mark) else { break };
            let replies =
                match select(pin!(link.send(read, BLOCK)), pin!(self.interrupt(&node))).await {
                    Either::Left((replies, _)) => replies,
                    Either::Right((true, reading)) => reading.await,
                    // Leaving the connection in the middle of a read closes it.
                    Either::Right((false, _)) => continue,
                };
            let replies =
                replies.map_err(|lost| passing(self.topology.unreached(lost).message()))?;
            own_mark = self.answer(&node, &replies)?.unwrap_or(own_mark);
            if self.topology.is_kvrocks {
                sleep(POLLING_PAUSE).await;
            }
        }
        Ok(())
    }

    fn next_read(&self, own_mark: EntryId) -> Option<Commands> {
        let ListenerState { waits, reading, has_ended } = &mut *self.state.lock();
        waits.retain(|wait| !wait.passed.is_closed());
        *has_ended = waits.is_empty();
        self.is_outdated.notified().now_or_never();
        *reading = HashMap::from([(self.own_stream.clone(), own_mark)]);
        for Mark { stream, after } in waits.iter().flat_map(|wait| &wait.marks) {
            reading.entry(stream.clone()).and_modify(|at| *at = *after.min(at)).or_insert(*after);
        }
        let mut read = Commands::with_capacity(96 * reading.len());
        let blocks = !self.topology.is_kvrocks;
        read.begin("XREAD", 3 + 2 * (usize::from(blocks) + reading.len())).text("COUNT").number(1);
        if blocks {
            read.text("BLOCK").number(BLOCK.as_millis());
        }
        read.text("STREAMS");
        reading.keys().for_each(|stream| _ = read.text(stream.as_str()));
        reading.values().for_each(|after| _ = read.text(after.to_string()));
        (!*has_ended).then_some(read)
    }

    /// Once the read that is under way lacks a stream, tries to cut it short. A full server refuses.
    async fn interrupt(&self, node: &Node) -> bool {
        self.is_outdated.notified().await;
        let (mut ring, stream) = (redis::pipe(), self.own_stream.as_str());
        ring.cmd("XADD").arg((stream, "MAXLEN", 1, "*", "ring", ""));
        ring.cmd("PEXPIRE").arg((stream, BELL_LIFETIME.as_millis() as u64));
        let replies = self.topology.send(node, Commands::from(&ring)).await;
        replies.is_ok_and(|replies| !replies.first_is_error())
    }

    /// Ends the waits whose marks have been passed, and gives the entry of its own stream, if it has one.
    fn answer(&self, node: &Node, replies: &Replies) -> Result<Option<EntryId>> {
        if let Some(rejection) = Rejection::of(replies.first()) {
            self.topology.heed(node, &rejection);
            // Whoever has a stream that is at fault finds that out by other means.
            return Err(match rejection.reason {
                Reason::CommandDenied => rejection.error(),
                _ => passing(&rejection.describe().1),
            });
        }
        let found = by_stream(replies.first()).filter_map(|(key, it)| Some((key, first_id(it)?)));
        let found: HashMap<&str, EntryId> = found.collect();
        let is_passed = |it: &Mark| found.get(it.stream.as_str()).is_some_and(|id| *id > it.after);
        let waits = &mut self.state.lock().waits;
        for wait in waits.extract_if(.., |wait| wait.marks.iter().any(is_passed)) {
            let place = wait.marks.iter().position(is_passed).unwrap_or_default();
            let _ = wait.passed.send(Ok(place));
        }
        Ok(found.get(self.own_stream.as_str()).copied())
    }
}

fn passing(cause: &str) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}
