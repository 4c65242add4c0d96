//! Finds replies in a stream of RESP2, or of as much RESP3 as a connection for tracking meets.

use std::str::FromStr;
use std::{io, mem};

use bytes::BytesMut;

use super::replies::{Replies, Token};

/// No status, error or number is longer.
const MAX_LINE: usize = 64 << 10;

/// A buffer that has had to hold more than this is not used again, so that its memory is freed.
pub(super) const MAX_KEPT: usize = 8 << 20;

/// The most memory that one reply may take: room for the largest entity that can be written.
pub(super) const MAX_REPLY: usize = 320 << 20;

/// The replies that a pipeline waits for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub replies: usize,
    /// Fewer replies will do, once they are this many bytes long.
    pub enough: usize,
    /// The most memory that one of them may take.
    pub largest: usize,
}

impl Wanted {
    pub fn all(replies: usize) -> Self {
        Self { replies, enough: usize::MAX, largest: MAX_REPLY }
    }
}

/// Goes on where it left off as bytes arrive, so a long reply is not looked at again and again.
#[derive(Default)]
pub(crate) struct Decoder {
    tokens: Vec<Token>,
    /// Where the next token begins.
    at: usize,
    /// The replies that are complete, and where they end in the bytes and in the tokens.
    count: usize,
    complete: (usize, usize),
    /// The items that the lists of the next reply still lack.
    missing: usize,
    expected: usize,
}

impl Decoder {
    /// Takes the replies off the front of `buffer`, once they are all there.
    pub fn decode(&mut self, buffer: &mut BytesMut, wanted: Wanted) -> io::Result<Option<Replies>> {
        while self.count < wanted.replies && self.complete.0 < wanted.enough {
            let Some((token, next)) = token_at(buffer, self.at)? else {
                return self.await_more(buffer, wanted.largest).map(|()| None);
            };
            if self.at == 0 {
                self.tokens.reserve(wanted.replies * (1 + token.items().min(32)));
            }
            self.missing = self.missing.saturating_sub(1).saturating_add(token.items());
            self.tokens.push(token);
            self.at = next;
            if self.missing == 0 {
                (self.count, self.complete) = (self.count + 1, (next, self.tokens.len()));
            }
        }
        let Self { tokens, at, count, .. } = mem::take(self);
        let bytes = buffer.split_to(at).freeze();
        if bytes.len() > MAX_KEPT {
            *buffer = BytesMut::from(&buffer[..]);
        }
        Ok(Some(Replies { bytes, tokens, count }))
    }

    /// How many bytes the replies that are still incomplete are known to have.
    pub fn expected(&self) -> usize {
        self.expected
    }

    /// Refuses a reply as soon as it is sure to be too large.
    fn await_more(&mut self, buffer: &[u8], largest: usize) -> io::Result<()> {
        let announced = announced_length(&buffer[self.at..]).unwrap_or(0);
        self.expected = buffer.len().max(self.at.saturating_add(announced));
        let tokens = (self.tokens.len() - self.complete.1).saturating_add(self.missing);
        let bytes = self.expected - self.complete.0;
        if bytes.saturating_add(tokens.saturating_mul(size_of::<Token>())) <= largest {
            return Ok(());
        }
        let message = format!("a reply is larger than the limit of {} MiB", largest >> 20);
        Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
    }
}

/// The length of the string that `bytes` begin with, if they have its header.
fn announced_length(bytes: &[u8]) -> Option<usize> {
    let header = bytes.strip_prefix(b"$")?;
    number(&header[..header.iter().take(16).position(|&byte| byte == b'\r')?]).ok()
}

/// The token that begins at `at`, and where the next does, unless it is incomplete.
#[inline]
fn token_at(bytes: &[u8], at: usize) -> io::Result<Option<(Token, usize)>> {
    let (length, start) = match bytes[at..] {
        // Most tokens are short strings.
        [b'$', ones @ b'0'..=b'9', b'\r', b'\n', ..] => (usize::from(ones - b'0'), at + 4),
        [b'$', tens @ b'0'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            (usize::from(10 * (tens - b'0') + (ones - b'0')), at + 5)
        }
        _ => return any_token_at(bytes, at),
    };
    text_at(bytes, start, length)
}

fn any_token_at(bytes: &[u8], at: usize) -> io::Result<Option<(Token, usize)>> {
    let rest = &bytes[at..];
    // Kvrocks quotes names in its errors as they are, with any line feed in them.
    let ends_line = |(place, &byte): (usize, &u8)| {
        byte == b'\n' && (rest[0] != b'-' || rest[place - 1] == b'\r')
    };
    let Some(end) = rest.iter().take(MAX_LINE).enumerate().position(ends_line) else {
        return if rest.len() < MAX_LINE { Ok(None) } else { Err(malformed()) };
    };
    let [kind, line @ .., b'\r'] = &rest[..end] else { return Err(malformed()) };
    let (text, next) = (at + 1..at + end - 1, at + end + 1);
    let token = match (kind, line) {
        (b'$' | b'*', b"-1") | (b'_', b"") => Token::Nil,
        (b'$', _) => return text_at(bytes, next, number::<u32>(line)? as usize),
        (b'*' | b'>', _) => Token::List(number::<u32>(line)? as usize),
        (b'%', _) => Token::List(2 * usize::from(number::<u16>(line)?)),
        (b':', _) => Token::Integer(number(line)?),
        (b'+', _) => Token::Text(text),
        (b'-', _) => Token::Error(text),
        _ => return Err(malformed()),
    };
    Ok(Some((token, next)))
}

#[inline]
fn text_at(bytes: &[u8], start: usize, length: usize) -> io::Result<Option<(Token, usize)>> {
    match bytes[start..].get(length..) {
        Some([b'\r', b'\n', ..]) => {
            Ok(Some((Token::Text(start..start + length), start + length + 2)))
        }
        Some([_, _, ..]) => Err(malformed()),
        _ => Ok(None),
    }
}

fn number<N: FromStr>(digits: &[u8]) -> io::Result<N> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(malformed)
}

/// Quotes nothing, since the bytes may be stored values.
#[cold]
fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply is not in the Redis protocol")
}
