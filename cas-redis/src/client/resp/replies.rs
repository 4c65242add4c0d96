//! The replies to one pipeline, in one buffer: nothing is allocated for each string.

use std::ops::Range;

use bytes::Bytes;
use redis::Value;

pub(crate) struct Replies {
    pub(super) bytes: Bytes,
    /// Every reply in turn. A list is followed by its items.
    pub(super) tokens: Vec<Token>,
    pub(super) count: usize,
}

/// A reply or an item of one. Ranges are in `bytes`.
pub(super) enum Token {
    Nil,
    Integer(i64),
    Text(Range<usize>),
    Error(Range<usize>),
    List(usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Reply<'a> {
    Nil,
    Integer(i64),
    Text(&'a [u8]),
    Error(&'a [u8]),
    List(List<'a>),
}

/// Replies, or the items of one.
#[derive(Clone, Copy)]
pub(crate) struct List<'a> {
    replies: &'a Replies,
    /// The token of the next item.
    at: usize,
    left: usize,
}

impl Replies {
    pub fn iter(&self) -> List<'_> {
        List { replies: self, at: 0, left: self.count }
    }

    #[inline]
    pub fn first_is_error(&self) -> bool {
        matches!(self.tokens.first(), Some(Token::Error(_)))
    }

    pub fn first(&self) -> Reply<'_> {
        self.iter().next().expect("a pipeline has a command")
    }
}

impl<'a> Reply<'a> {
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn str(self) -> Option<&'a str> {
        str::from_utf8(self.text()?).ok()
    }

    /// A number that is not negative, whether it is sent as one or as text.
    pub fn count(self) -> Option<u64> {
        match self {
            Self::Integer(number) => number.try_into().ok(),
            reply => reply.str()?.parse().ok(),
        }
    }

    #[inline]
    pub fn list(self) -> Option<List<'a>> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    /// The names and values of a hash.
    #[inline]
    pub fn pairs(self) -> Option<impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])>> {
        let List { replies, at, left } = self.list()?;
        let (pairs, []) = replies.tokens[at..at + left].as_chunks() else { return None };
        let text = |token: &Token| match token {
            Token::Text(range) => Some(&replies.bytes[range.clone()]),
            _ => None,
        };
        let well_formed = pairs.as_flattened().iter().all(|token| matches!(token, Token::Text(_)));
        let pair =
            move |[name, value]: &[Token; 2]| text(name).zip(text(value)).unwrap_or_default();
        well_formed.then(|| pairs.iter().map(pair))
    }
}

impl<'a> Iterator for List<'a> {
    type Item = Reply<'a>;

    #[inline]
    fn next(&mut self) -> Option<Reply<'a>> {
        self.left = self.left.checked_sub(1)?;
        let Replies { bytes, tokens, .. } = self.replies;
        let token = &tokens[self.at];
        self.at += 1;
        Some(match token {
            Token::Nil => Reply::Nil,
            Token::Integer(number) => Reply::Integer(*number),
            Token::Text(range) => Reply::Text(&bytes[range.clone()]),
            Token::Error(range) => Reply::Error(&bytes[range.clone()]),
            Token::List(length) => {
                let items = List { left: *length, ..*self };
                let mut to_skip = *length;
                while to_skip > 0 {
                    to_skip = to_skip - 1 + tokens[self.at].items();
                    self.at += 1;
                }
                Reply::List(items)
            }
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for List<'_> {}

impl Token {
    #[inline]
    pub fn items(&self) -> usize {
        if let Self::List(length) = self { *length } else { 0 }
    }
}

/// Takes what redis-rs has parsed.
impl From<Vec<Value>> for Replies {
    fn from(values: Vec<Value>) -> Self {
        let (mut bytes, mut tokens, count) = (Vec::new(), Vec::new(), values.len());
        values.iter().for_each(|value| flatten(value, &mut bytes, &mut tokens));
        Self { bytes: bytes.into(), tokens, count }
    }
}

fn flatten(value: &Value, bytes: &mut Vec<u8>, tokens: &mut Vec<Token>) {
    let mut keep = |text: &[u8]| {
        bytes.extend_from_slice(text);
        bytes.len() - text.len()..bytes.len()
    };
    match value {
        Value::Int(number) => tokens.push(Token::Integer(*number)),
        Value::BulkString(text) => tokens.push(Token::Text(keep(text))),
        Value::SimpleString(text) => tokens.push(Token::Text(keep(text.as_bytes()))),
        Value::Okay => tokens.push(Token::Text(keep(b"OK"))),
        Value::ServerError(error) => {
            let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
            tokens.push(Token::Error(keep(text.as_bytes())));
        }
        Value::Array(items) => {
            tokens.push(Token::List(items.len()));
            items.iter().for_each(|item| flatten(item, bytes, tokens));
        }
        // RESP2 has no other type.
        _ => tokens.push(Token::Nil),
    }
}
