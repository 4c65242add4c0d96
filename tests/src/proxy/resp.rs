//! Finding where RESP frames end, without decoding or copying them.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const READ_SIZE: usize = 64 * 1024;

/// Splits a byte stream into whole RESP2 or RESP3 frames.
#[derive(Debug)]
pub(super) struct Frames<R> {
    source: R,
    buffer: BytesMut,
    /// How far the first frame has been scanned, so that a large one is scanned only once.
    scanned: usize,
    /// How many of its values are still to come.
    missing: usize,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, buffer: BytesMut::new(), scanned: 0, missing: 1 }
    }

    /// The next frame. Cancel safe.
    pub(super) async fn next(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            self.buffer.reserve(READ_SIZE);
            if self.source.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// The next frame, if all of it has been read already.
    pub(super) fn buffered(&mut self) -> io::Result<Option<Bytes>> {
        while self.missing > 0 {
            let Some(value) = Value::scan(&self.buffer[self.scanned..])? else { return Ok(None) };
            self.scanned += value.len;
            self.missing = self.missing - 1 + value.children;
        }
        self.missing = 1;
        Ok(Some(self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze()))
    }
}

/// Whether the server sent `frame` of its own accord, rather than in reply.
pub(super) fn is_push(frame: &[u8]) -> bool {
    frame.starts_with(b">")
}

/// The bulk strings in a whole frame: for a command, its name and arguments.
pub(super) fn strings(mut frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    let values = std::iter::from_fn(move || {
        let value = Value::scan(frame).ok()??;
        frame = &frame[value.len..];
        Some(value.string)
    });
    values.flatten()
}

/// One value, not counting the values nested in it.
struct Value<'a> {
    len: usize,
    children: usize,
    string: Option<&'a [u8]>,
}

impl<'a> Value<'a> {
    /// `None` if `bytes` end before the value does.
    fn scan(bytes: &'a [u8]) -> io::Result<Option<Self>> {
        let Some(newline) = memchr::memchr(b'\n', bytes) else { return Ok(None) };
        let line = newline + 1;
        let [kind, header @ .., b'\r', b'\n'] = &bytes[..line] else { return Err(not_resp()) };
        let size = || str::from_utf8(header).ok()?.parse::<usize>().ok();
        let size = || size().ok_or_else(not_resp);

        let children = match kind {
            b'+' | b'-' | b':' | b'_' | b'#' | b',' | b'(' => 0,
            b'$' | b'*' if header == b"-1" => 0,
            b'*' | b'~' | b'>' => size()?,
            b'%' => 2 * size()?,
            // Attributes precede the value that they describe.
            b'|' => 2 * size()? + 1,
            b'$' | b'=' | b'!' => {
                let end = line + size()?;
                let whole = |_| Self { len: end + 2, children: 0, string: Some(&bytes[line..end]) };
                return Ok(bytes.get(end + 1).map(whole));
            }
            _ => return Err(not_resp()),
        };
        Ok(Some(Self { len: line, children, string: None }))
    }
}

fn not_resp() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "not RESP")
}
