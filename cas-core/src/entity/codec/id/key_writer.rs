//! Writes the fields of an id into a key, for the code that the derive generates.

use std::fmt::Display;

use serde::Serialize;

use super::escaped;
use super::key_bytes::{KeyBytes, push};
use crate::entity::codec::Buffer;
use crate::entity::codec::adapter::Adapter;
use crate::entity::codec::flaw::Flaw;
use crate::entity::codec::format::Presence;
use crate::entity::codec::text::{PlainSerializer, is_ambiguous};
use crate::entity::{IdPart, Schema};
use crate::model::{Error, ErrorKind, Result};

/// Appends the parts of an id to a key.
#[derive(Debug)]
pub struct KeyWriter<'a> {
    schema: &'static Schema,
    pub(super) key: &'a mut KeyBytes,
    /// In a pattern, the length of each part so far.
    pub(super) lengths: Vec<usize>,
}

impl<'a> KeyWriter<'a> {
    #[inline]
    pub(super) fn new(schema: &'static Schema, key: &'a mut KeyBytes) -> Self {
        Self { schema, key, lengths: Vec::new() }
    }

    /// Appends the part at `position`: a value that `A` reads, or a borrowed form of it.
    pub fn part<A: Adapter>(
        &mut self,
        position: usize,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let (part, mut text) = (&self.schema.id[position], Buffer::new());
        let written = match value.serialize(PlainSerializer(&mut text)) {
            Ok(Presence::Present) if A::CUSTOM || !is_ambiguous::<A>() => {
                self.push(position, &text)
            }
            Ok(_) => Err(Flaw::NotScalar),
            Err(flaw) => Err(flaw),
        };
        written.map_err(|flaw| self.refuse(part, flaw))?;
        // Redis would ignore empty braces, and hash the whole key.
        if part.hash_tag && text.is_empty() {
            return Err(self.refuse(part, "is a hash tag, and must not be empty"));
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, position: usize, text: &[u8]) -> Result<(), Flaw> {
        let Some(literals) = self.schema.pattern else {
            return escaped::push_segment(&self.schema.id[position], text, self.key);
        };
        self.lengths.push(text.len());
        let head = if position == 0 { literals[0] } else { "" };
        let pieces = [head.as_bytes(), text, literals[position + 1].as_bytes()];
        pieces.into_iter().try_for_each(|piece| push(piece, self.key))
    }

    #[cold]
    pub(super) fn refuse(&self, part: &IdPart, cause: impl Display) -> Error {
        let (field, prefix) = (self.schema.fields[part.field].name, self.schema.prefix);
        Error::new(ErrorKind::InvalidInput, format!("id field `{field}` of `{prefix}` {cause}"))
    }
}
