//! A connection without TLS. It speaks RESP2, which every server does.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::future::{select, select_ok};
use parking_lot::Mutex;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::SockRef;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, yield_now};

use super::resp::Decoder;
use super::{Commands, Replies};

/// The size of the read buffer, unless the replies to one pipeline need more.
const BUFFER_SIZE: usize = 64 << 10;

/// A pipeline of this many bytes speaks for enough callers to fill another write.
const LARGE: usize = 1536;

#[derive(Clone)]
pub(crate) struct Plain(Arc<Driver>);

/// The task that owns the socket.
struct Driver {
    requests: mpsc::UnboundedSender<(Vec<u8>, Awaited)>,
    task: AbortHandle,
}

/// The replies that one pipeline is owed.
struct Awaited {
    count: usize,
    is_large: bool,
    sender: oneshot::Sender<io::Result<Replies>>,
}

/// The pipelines that have been written, oldest first. Only the driver's two halves share it.
type Unanswered = Mutex<VecDeque<Awaited>>;

impl Plain {
    pub async fn tcp(host: &str, port: u16, settings: &TcpSettings) -> io::Result<Self> {
        // All addresses at once, or one that swallows packets would use up the timeout every time.
        let addresses = lookup_host((host, port)).await?;
        let tries: Vec<_> =
            addresses.map(|address| Box::pin(TcpStream::connect(address))).collect();
        if tries.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        let (socket, _) = select_ok(tries).await?;
        socket.set_nodelay(true)?;
        if let Some(keepalive) = settings.keepalive() {
            SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_tcp_user_timeout(settings.user_timeout())?;
        let (input, output) = socket.into_split();
        Ok(Self::drive(input, output))
    }

    #[cfg(unix)]
    pub async fn unix(path: &std::path::Path) -> io::Result<Self> {
        let (input, output) = tokio::net::UnixStream::connect(path).await?.into_split();
        Ok(Self::drive(input, output))
    }

    pub(super) fn drive(
        input: impl AsyncRead + Unpin + Send + 'static,
        output: impl AsyncWrite + Unpin + Send + 'static,
    ) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let unanswered = Unanswered::default();
            let writing = pin!(write(output, queue, &unanswered));
            let reading = pin!(read(input, &unanswered));
            if let Err(error) = select(writing, reading).await.factor_first().0 {
                for Awaited { sender, .. } in unanswered.lock().drain(..) {
                    let _ = sender.send(Err(io::Error::new(error.kind(), error.to_string())));
                }
            }
        });
        Self(Arc::new(Driver { requests, task: task.abort_handle() }))
    }

    pub async fn send(&self, Commands { bytes, count }: Commands) -> io::Result<Replies> {
        let (sender, replies) = oneshot::channel();
        let awaited = Awaited { count, is_large: bytes.len() >= LARGE, sender };
        // If the task has ended, this drops the sender.
        let _ = self.0.requests.send((bytes, awaited));
        replies.await.unwrap_or_else(|_| Err(closed()))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Joins the pipelines that are waiting, since a system call costs more than most of them do.
async fn write(
    mut output: impl AsyncWrite + Unpin,
    mut queue: mpsc::UnboundedReceiver<(Vec<u8>, Awaited)>,
    unanswered: &Unanswered,
) -> io::Result<()> {
    while let Some((mut bytes, awaited)) = queue.recv().await {
        unanswered.lock().push_back(awaited);
        while bytes.len() < BUFFER_SIZE
            && let Ok((more, awaited)) = queue.try_recv()
        {
            bytes.extend(more);
            unanswered.lock().push_back(awaited);
        }
        output.write_all(&bytes).await?;
    }
    Ok(())
}

async fn read(mut input: impl AsyncRead + Unpin, unanswered: &Unanswered) -> io::Result<()> {
    let (mut buffer, mut decoder) = (BytesMut::with_capacity(BUFFER_SIZE), Decoder::default());
    while input.read_buf(&mut buffer).await? > 0 {
        while let Some((awaited, replies)) = next_answer(unanswered, &mut decoder, &mut buffer)? {
            // A caller that has gone away needs no answer.
            let _ = awaited.sender.send(Ok(replies));
            // Answered together, pipelines would come back together, and client and server would take
            // turns. This way the server gets the first one's sequel while the client does the next.
            if awaited.is_large && !buffer.is_empty() {
                yield_now().await;
            }
        }
        // A parting word, say. It must not be kept until it can pass for a reply.
        if !buffer.is_empty() && unanswered.lock().is_empty() {
            return Err(io::Error::other("the server spoke unasked"));
        }
        buffer.reserve(BUFFER_SIZE / 4);
    }
    Err(closed())
}

/// The oldest pipeline and its replies, if `buffer` has them all.
fn next_answer(
    unanswered: &Unanswered,
    decoder: &mut Decoder,
    buffer: &mut BytesMut,
) -> io::Result<Option<(Awaited, Replies)>> {
    let mut unanswered = unanswered.lock();
    let Some(oldest) = unanswered.front() else { return Ok(None) };
    Ok(decoder
        .decode(buffer, oldest.count)?
        .and_then(|replies| Some((unanswered.pop_front()?, replies))))
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")
}
