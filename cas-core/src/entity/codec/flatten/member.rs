//! One stored member of a flattened value, and the ways in which its text can be read.
//!
//! A tagged enum, or a struct that flattens another, takes in its members before it says what types
//! they have. The text `123` is then offered as a number, and if that is refused, as a string.

use std::cell::Cell;

use serde::de::DeserializeSeed;
use serde_json::Value;

use super::miss::{Miss, OfferedValue};
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::guard::Notes;
use crate::entity::codec::json_text;
use crate::entity::codec::spelling::parse_bool;
use crate::entity::codec::text::{Reading, TextDeserializer};

pub(super) struct FlatMember<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    /// Whether the bytes are JSON whatever the type is.
    is_json: bool,
    /// How many readings were refused.
    refusals: Cell<usize>,
    /// The reading in which it was offered to a type that asked for anything at all.
    guess: Cell<Option<Reading>>,
}

impl<'a> FlatMember<'a> {
    pub fn new(name: &'a str, bytes: &'a [u8], is_json: bool) -> Self {
        Self { name, bytes, is_json, refusals: Cell::new(0), guess: Cell::new(None) }
    }

    pub fn read<S: DeserializeSeed<'a>>(&self, seed: S, notes: &Notes) -> Result<S::Value, Flaw> {
        if self.is_json {
            return json_text::parse(self.bytes, |json| seed.deserialize(json));
        }
        let untyped = || {
            let reading = self.readings()[self.refusals.get()];
            self.guess.set(Some(reading));
            reading
        };
        seed.deserialize(TextDeserializer { bytes: self.bytes, untyped: &untyped, notes })
    }

    /// The empty string stands for no value, where the type does not read it.
    pub fn is_withheld(&self) -> bool {
        self.bytes.is_empty() && self.refusals.get() > 0
    }

    /// Whether `miss` may be about this member, and there is another way to read it.
    pub fn could_mend(&self, miss: &Miss) -> bool {
        let blamed = match (&miss.member, &miss.refused) {
            (Some(name), _) => name == self.name,
            (None, refused) => refused.is_some() && self.offer() == *refused,
        };
        match self.bytes {
            _ if !blamed => false,
            [] => !self.is_withheld(),
            _ => self.guess.get().is_some() && self.refusals.get() + 1 < self.readings().len(),
        }
    }

    /// Runs `attempt` with the next reading, which stays only if that succeeds.
    pub fn retry<V>(&self, attempt: impl FnOnce() -> Result<V, Miss>) -> Option<V> {
        let (refusals, guess) = (self.refusals.get(), self.guess.get());
        self.refusals.set(refusals + 1);
        let outcome = attempt();
        if outcome.is_err() {
            self.refusals.set(refusals);
            self.guess.set(guess);
        }
        outcome.ok()
    }

    /// The likeliest first. A number such as `19.90` is text at first, to keep its digits.
    fn readings(&self) -> Vec<Reading> {
        let mut readings = match serde_json::from_slice(self.bytes) {
            Ok(Value::Number(number)) if number.to_string().as_bytes() != self.bytes => {
                vec![Reading::Text, Reading::Json]
            }
            Ok(_) => vec![Reading::Json, Reading::Text],
            Err(_) => vec![Reading::Text],
        };
        readings.extend(parse_bool(self.bytes).map(|_| Reading::Bool));
        readings
    }

    fn offer(&self) -> Option<OfferedValue> {
        Some(match self.guess.get()? {
            Reading::Text => OfferedValue::Text(str::from_utf8(self.bytes).ok()?.into()),
            Reading::Bool => OfferedValue::Bool(parse_bool(self.bytes)?),
            Reading::Json => match serde_json::from_slice(self.bytes).ok()? {
                Value::Bool(value) => OfferedValue::Bool(value),
                Value::Number(number) => OfferedValue::Number(number.as_f64()?),
                Value::String(text) => OfferedValue::Text(text),
                _ => OfferedValue::Other,
            },
        })
    }
}
