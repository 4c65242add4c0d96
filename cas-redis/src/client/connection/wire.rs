//! What a connection has yet to write, whom it owes replies, and when it last showed signs of life.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::outcome::{Loss, Readiness};
use super::socket::Socket;
use crate::client::resp::{Commands, Replies, Wanted};

/// A pipeline of this many bytes speaks for enough callers to fill another write.
const LARGE: usize = 1536;
/// A transfer of more bytes is not worth queuing behind.
const HUGE: usize = 2 << 20;
/// After this long without traffic, the runtime may be behind on what became of the socket.
const MOMENT: Duration = Duration::from_micros(100);

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    unsent: VecDeque<u8>,
    /// How many bytes have been given to the socket so far.
    written: u64,
    write_failure: Option<io::Error>,
    /// Oldest first.
    pub unanswered: VecDeque<Awaited>,
    /// How long the replies to the oldest pipeline are known to be.
    pub incoming: usize,
    /// Takes what the server says unasked. Without one, that ends the connection.
    pub listener: Option<mpsc::UnboundedSender<Replies>>,
    /// When the server last sent anything.
    heard: Instant,
    /// When the oldest pipeline last made progress. That of later ones proves nothing, as the
    /// system takes bytes for a dead server too.
    progressed: Instant,
    /// Whether the latest pipeline found the connection idle.
    was_idle: bool,
    /// Whether the driver has a timer set.
    is_timed: bool,
    /// Wakes the task that writes whatever its sender did not.
    driver: Waker,
}

/// The replies that one pipeline is owed.
pub(super) struct Awaited {
    pub wanted: Wanted,
    /// Its first byte among all that the connection writes, and its length.
    start: u64,
    length: usize,
    patience: Duration,
    pub sender: oneshot::Sender<Result<Replies, Loss>>,
}

impl Awaited {
    pub fn is_large(&self) -> bool {
        self.length >= LARGE
    }
}

impl Wire {
    pub fn new(socket: impl Socket) -> Self {
        Self {
            socket: Box::new(socket),
            unsent: VecDeque::new(),
            written: 0,
            write_failure: None,
            unanswered: VecDeque::new(),
            incoming: 0,
            listener: None,
            heard: Instant::now(),
            progressed: Instant::now(),
            was_idle: false,
            is_timed: false,
            driver: Waker::noop().clone(),
        }
    }

    pub fn readiness(&self, dormant_after: Duration) -> Readiness {
        let silence = self.heard.elapsed();
        let expects_nothing = self.unanswered.is_empty() && self.listener.is_none();
        if expects_nothing && silence > MOMENT && !self.socket.is_quiet() {
            Readiness::Closed
        } else if self.incoming > HUGE || self.unanswered.iter().any(|one| one.length > HUGE) {
            Readiness::Congested
        } else if silence > dormant_after {
            Readiness::Dormant
        } else {
            Readiness::Ready
        }
    }

    /// Pipelines that come together are left to the driver, which joins them in one system call.
    /// While they come one at a time, that would only delay each, so it is written here.
    pub fn send(
        &mut self,
        Commands { bytes, wanted }: Commands,
        patience: Duration,
    ) -> oneshot::Receiver<Result<Replies, Loss>> {
        let is_idle = self.unanswered.is_empty();
        let is_alone = mem::replace(&mut self.was_idle, is_idle) && is_idle;
        let (sender, replies) = oneshot::channel();
        let (start, length) = (self.written + self.unsent.len() as u64, bytes.len());
        self.unanswered.push_back(Awaited { wanted, start, length, patience, sender });
        if self.unsent.is_empty() {
            self.unsent = bytes.into();
        } else {
            self.unsent.extend(&bytes);
        }
        if is_idle && !is_alone {
            self.progressed = Instant::now();
        }
        let driver = self.driver.clone();
        if is_alone && self.poll_write(&driver).is_pending() {
            self.progressed = Instant::now();
        }
        if !is_alone || !self.is_timed || self.write_failure.is_some() {
            driver.wake();
        }
        replies
    }

    /// The driver's part in writing. It is ready only when a write has failed.
    pub fn poll_drive(&mut self, context: &Context<'_>) -> Poll<io::Error> {
        self.driver.clone_from(context.waker());
        ready!(self.poll_write(context.waker()));
        self.write_failure.as_ref().map_or(Poll::Pending, |failure| Poll::Ready(copy_of(failure)))
    }

    fn poll_write(&mut self, waker: &Waker) -> Poll<()> {
        if self.write_failure.is_none()
            && let Err(failure) = ready!(self.poll_send(&mut Context::from_waker(waker)))
        {
            if self.socket.fails_midway() {
                self.written += mem::take(&mut self.unsent).len() as u64;
            }
            self.write_failure = Some(failure);
        }
        Poll::Ready(())
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = Pin::new(&mut *self.socket);
        while !self.unsent.is_empty() {
            let count = ready!(socket.as_mut().poll_write(context, self.unsent.as_slices().0))?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            if self.unanswered.get(1).is_none_or(|second| self.written < second.start) {
                self.progressed = Instant::now();
            }
            self.unsent.drain(..count);
            self.written += count as u64;
        }
        self.unsent = VecDeque::new();
        socket.poll_flush(context)
    }

    /// Adds to `buffer` what has arrived, and gives its length, which is 0 at the end.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(pin!(self.socket.read_buf(buffer)).poll(context));
        self.heard = Instant::now();
        self.progressed = self.heard;
        Poll::Ready(count)
    }

    /// When the oldest pipeline's patience will be over, once there is a pipeline.
    pub fn poll_deadline(&mut self) -> Poll<Instant> {
        self.is_timed = !self.unanswered.is_empty();
        let Some(oldest) = self.unanswered.front() else { return Poll::Pending };
        // The buffers along the way hold megabytes, whose progress cannot be seen from here.
        let unseen = (oldest.length >> 20).min(8) as u32;
        Poll::Ready(self.progressed + oldest.patience * (1 + unseen))
    }

    /// Closes the socket, and tells each caller whether any of its pipeline had left.
    pub fn fail(self, cause: &io::Error) {
        drop(self.socket);
        for (place, Awaited { start, sender, .. }) in self.unanswered.into_iter().enumerate() {
            let cause = match cause.kind() {
                // Only the oldest is to blame for a reply that is too large.
                io::ErrorKind::FileTooLarge if place > 0 => io::Error::other(cause.to_string()),
                _ => copy_of(cause),
            };
            let _ = sender.send(Err(Loss { cause, maybe_sent: start < self.written }));
        }
    }
}

pub(super) fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
