//! A connection of our own, and the task that drives it. It speaks RESP2, which every server does.

use std::future::poll_fn;
use std::io;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::outcome::{Loss, Readiness, silent};
use super::socket::Socket;
use super::wire::{Wire, copy_of};
use crate::client::resp::{Commands, Decoder, Replies, Wanted};

/// The size of the read buffer, unless the replies to one pipeline need more.
const BUFFER_SIZE: usize = 64 << 10;
/// A connection that has been unused for this many timeouts may have died unnoticed.
const DORMANT_AFTER_TIMEOUTS: u32 = 5;
/// How long the reading goes on after a write has failed. It normally ends at once.
const LAST_READ: Duration = Duration::from_millis(100);

pub(super) struct Driven {
    wire: SharedWire,
    dormant_after: Duration,
    _driver: AbortOnDrop,
}

/// The wire, or why the driver has ended. The lock keeps pipelines in the order of their bytes.
type SharedWire = Arc<Mutex<io::Result<Wire>>>;

/// What the server says unasked. It ends with the connection.
pub(in crate::client) type Pushes = mpsc::UnboundedReceiver<Replies>;

pub(super) struct AbortOnDrop(pub AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Driven {
    /// No pipeline will have less patience than `timeout`.
    pub fn new(socket: impl Socket, timeout: Duration) -> Self {
        let wire = Arc::new(Mutex::new(Ok(Wire::new(socket))));
        let driver = tokio::spawn(Driver(Arc::clone(&wire)).run(timeout)).abort_handle();
        Self { wire, dormant_after: DORMANT_AFTER_TIMEOUTS * timeout, _driver: AbortOnDrop(driver) }
    }

    pub fn readiness(&self) -> Readiness {
        let wire = self.wire.lock();
        wire.as_ref().map_or(Readiness::Closed, |wire| wire.readiness(self.dormant_after))
    }

    pub fn pushes(&self) -> Pushes {
        let (listener, pushes) = mpsc::unbounded_channel();
        if let Ok(wire) = &mut *self.wire.lock() {
            wire.listener = Some(listener);
        }
        pushes
    }

    pub async fn send(&self, commands: Commands, patience: Duration) -> Result<Replies, Loss> {
        let replies = match &mut *self.wire.lock() {
            Ok(wire) => wire.send(commands, patience),
            Err(cause) => return Err(Loss { cause: copy_of(cause), maybe_sent: false }),
        };
        replies.await.unwrap_or_else(|_| Err(Loss { cause: closed(), maybe_sent: true }))
    }
}

/// The task that reads the socket. However it ends, the connection is then closed.
struct Driver(SharedWire);

impl Driver {
    async fn run(self, timeout: Duration) {
        let writing = poll_fn(|context| self.with(|wire| wire.poll_drive(context)));
        // The clock comes last, so that a task that was kept waiting first sees what has arrived.
        let (reading, timing) = (pin!(self.read()), pin!(self.time(timeout)));
        let listening = pin!(async { select(reading, timing).await.factor_first().0 });
        match select(writing, listening).await {
            // A server that has hung up may have said why, as a TLS alert does.
            Either::Left((failure, listening)) => {
                match timeout_at(Instant::now() + LAST_READ, listening).await {
                    Ok(Err(said)) if said.kind() == io::ErrorKind::InvalidData => self.end(&said),
                    _ => self.end(&failure),
                }
            }
            Either::Right((heard, _)) => self.end(&heard.err().unwrap_or_else(closed)),
        }
    }

    async fn read(&self) -> io::Result<()> {
        let (mut buffer, mut decoder) = (BytesMut::with_capacity(BUFFER_SIZE), Decoder::default());
        while poll_fn(|context| self.with(|wire| wire.poll_read(context, &mut buffer))).await? > 0 {
            while !buffer.is_empty() {
                if buffer.starts_with(b">")
                    && let Some(listener) = self.with(|wire| wire.listener.clone())
                {
                    let Some(push) = decoder.decode(&mut buffer, Wanted::all(1))? else { break };
                    let _ = listener.send(push);
                    continue;
                }
                // A parting word, say, must not be kept until it can pass for a reply.
                let unasked = || io::Error::other("the server spoke unasked");
                let wanted = self.with(|wire| wire.unanswered.front().map(|oldest| oldest.wanted));
                let Some(replies) = decoder.decode(&mut buffer, wanted.ok_or_else(unasked)?)?
                else {
                    self.with(|wire| wire.incoming = decoder.expected());
                    break;
                };
                let (oldest, has_more) = self.with(|wire| {
                    wire.incoming = 0;
                    (wire.unanswered.pop_front(), !wire.unanswered.is_empty())
                });
                let oldest = oldest.ok_or_else(unasked)?;
                let is_large = oldest.is_large();
                let is_cut_short = replies.iter().len() < oldest.wanted.replies;
                // A caller that has gone away needs no answer.
                let _ = oldest.sender.send(Ok(replies));
                if is_cut_short {
                    return Err(closed());
                }
                // Answered together, pipelines would come back together, and client and server would
                // take turns. This way the server gets one's sequel while the client does the next.
                if is_large && has_more && !buffer.is_empty() {
                    yield_now().await;
                }
            }
            buffer.reserve(BUFFER_SIZE / 4);
        }
        Err(closed())
    }

    /// Fails once the server has been silent for too long. One timer serves all pipelines.
    async fn time(&self, timeout: Duration) -> io::Result<()> {
        loop {
            let deadline = poll_fn(|_| self.with(Wire::poll_deadline)).await;
            let now = Instant::now();
            if deadline <= now {
                return Err(silent());
            }
            sleep_until(deadline.min(now + timeout)).await;
        }
    }

    fn with<R>(&self, operation: impl FnOnce(&mut Wire) -> R) -> R {
        operation(self.0.lock().as_mut().expect("only the driver's end takes the wire"))
    }

    fn end(&self, cause: &io::Error) {
        let mut shared = self.0.lock();
        let wire = shared.is_ok().then(|| mem::replace(&mut *shared, Err(copy_of(cause))));
        drop(shared);
        wire.into_iter().flatten().for_each(|wire| wire.fail(cause));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.end(&closed());
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}
