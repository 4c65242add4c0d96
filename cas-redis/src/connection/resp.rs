//! Finds replies in a stream of RESP2.

use std::{io, mem};

use bytes::BytesMut;

use super::replies::{Replies, Token};

/// No status, error or number is longer.
const MAX_LINE: usize = 64 << 10;

/// Goes on where it left off as bytes arrive, so a long reply is not looked at again and again.
#[derive(Default)]
pub(super) struct Decoder {
    tokens: Vec<Token>,
    /// Where the next token begins.
    at: usize,
    /// The replies, and the items of the lists so far, that have been seen and announced.
    announced: usize,
}

impl Decoder {
    /// Takes `count` replies off the front of `buffer`, once they are all there.
    pub fn decode(&mut self, buffer: &mut BytesMut, count: usize) -> io::Result<Option<Replies>> {
        while self.tokens.len() < count + self.announced {
            let Some((token, next)) = token_at(buffer, self.at)? else { return Ok(None) };
            if self.at == 0 {
                self.tokens.reserve(count * (1 + token.items().min(32)));
            }
            self.announced += token.items();
            self.tokens.push(token);
            self.at = next;
        }
        let Self { tokens, at, .. } = mem::take(self);
        Ok(Some(Replies { bytes: buffer.split_to(at).freeze(), tokens, count }))
    }
}

/// The token that begins at `at`, and where the next does, unless it is incomplete.
#[inline]
fn token_at(bytes: &[u8], at: usize) -> io::Result<Option<(Token, usize)>> {
    let rest = &bytes[at..];
    let Some(end) = rest.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
        return if rest.len() < MAX_LINE { Ok(None) } else { Err(malformed()) };
    };
    let [kind, line @ .., b'\r'] = &rest[..end] else { return Err(malformed()) };
    let (text, next) = (at + 1..at + end - 1, at + end + 1);
    let token = match (kind, line) {
        (b'$' | b'*', b"-1") => Token::Nil,
        (b'$', _) => {
            let end = next + length(line)?;
            return match bytes.get(end..end + 2) {
                Some(b"\r\n") => Ok(Some((Token::Text(next..end), end + 2))),
                Some(_) => Err(malformed()),
                None => Ok(None),
            };
        }
        (b'*', _) => Token::List(length(line)?),
        (b'+', _) => Token::Text(text),
        (b'-', _) => Token::Error(text),
        (b':', _) => {
            let number = str::from_utf8(line).ok().and_then(|digits| digits.parse().ok());
            Token::Integer(number.ok_or_else(malformed)?)
        }
        _ => return Err(malformed()),
    };
    Ok(Some((token, next)))
}

/// Nine digits cover the longest string that a server allows by default, and cannot overflow.
#[inline]
fn length(digits: &[u8]) -> io::Result<usize> {
    let add = |length: usize, digit: &u8| {
        digit.is_ascii_digit().then(|| 10 * length + usize::from(digit - b'0'))
    };
    let length = (1..=9).contains(&digits.len()).then(|| digits.iter().try_fold(0, add));
    length.flatten().ok_or_else(malformed)
}

/// Quotes nothing, since the bytes may be stored values.
#[cold]
fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply is not in the Redis protocol")
}
