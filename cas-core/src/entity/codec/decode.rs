//! Builds an entity from its record.

use super::adapter::Adapter;
use super::copying::Copying;
use super::flaw::Flaw;
use super::format::{Format, absent};
use super::guard::Notes;
use super::packed::unreadable_pack;
use super::reader::{Reader, StoredFields, is_wide};
use super::rules::Fallback;
use super::unpacked::Unpacked;
use super::{flatten, id, stray};
use crate::entity::{Schema, Versioned};
use crate::model::{Error, ErrorKind, Key, Record, Result};

/// The entity in a record that is present.
pub(crate) fn decode<T: Versioned>(namespace: &str, key: &Key, record: &Record) -> Result<T> {
    let unpacked = Unpacked::open(&T::SCHEMA, key, record)?;
    let fields = unpacked.as_ref().map_or(record, |unpacked| &unpacked.fields);
    Reader::new(&T::SCHEMA, namespace, key, fields)?.read()
}

impl Reader<'_> {
    pub(super) fn read<T: Versioned>(&mut self) -> Result<T> {
        let entity = T::__read(self)?;
        if let StoredFields::Sequence([_, ..]) = self.source {
            return Err(unreadable_pack(self.key, Flaw::Trailing));
        }
        if !id::is_key_of(self.namespace, self.key, &entity) {
            return Err(self.foreign_id());
        }
        Ok(entity)
    }

    /// Reads the field at `index` of `T`, which is stored in format `F`.
    #[inline]
    pub fn field<T: Versioned, F: Format, A: Adapter>(
        &mut self,
        index: usize,
        default: Fallback<A::Value>,
        copying: Option<Copying<A::Value>>,
    ) -> Result<A::Value> {
        if let Some(value) = copying.as_ref().and_then(|it| self.snapshot?.field(index, it)) {
            return Ok(value);
        }
        let (spec, notes) = (&T::SCHEMA.fields[index], Notes::default());
        let (name, value) = match &mut self.source {
            StoredFields::Sequence(rest) => {
                let (before, value) = (rest.len(), F::take::<A>(rest, &notes));
                self.lengths.push((before - rest.len()) as u32);
                (spec.name, value)
            }
            &mut StoredFields::Named(fields, ref places) => {
                let found = match const { is_wide(&T::SCHEMA) } && spec.aliases.is_empty() {
                    true => places[index].and_then(|at| Some((spec.name, fields.value_at(at)?))),
                    false => spec.find(fields),
                };
                match found {
                    Some((name, bytes)) => (name, F::decode::<A>(bytes, &notes)),
                    None => (spec.name, self.fill_gap::<T, A>(index, fields, default)),
                }
            }
        };
        self.foreign |= notes.may_be_foreign();
        self.plain_is_foreign |= copying.is_some() && notes.may_be_foreign();
        value.map_err(|flaw| flaw.unreadable::<A::Value>(self.key, name))
    }

    /// Reads the flattened field at `index`.
    pub fn flattened<A: Adapter>(&mut self, index: usize) -> Result<A::Value> {
        let value = match self.source {
            StoredFields::Named(fields, _) => {
                flatten::read::<A>(self.schema, index, fields, self.taken.get_or_insert_default())
            }
            StoredFields::Sequence(_) => Err(Flaw::Invalid.into()),
        };
        let name = self.schema.fields[index].name;
        value.map_err(|miss| miss.report::<A::Value>(self.key, ErrorKind::Unreadable, name))
    }

    #[inline(never)]
    fn fill_gap<T: Versioned, A: Adapter>(
        &mut self,
        index: usize,
        fields: &Record,
        default: Fallback<A::Value>,
    ) -> Result<A::Value, Flaw> {
        let schema = &T::SCHEMA;
        let position = schema.id.iter().position(|part| part.field == index);
        self.filled_gaps |= position.is_some() || default.is_some();
        if let Some(position) = position {
            let part = id::part_of::<A>(schema, self.namespace, self.key, position);
            return part.ok_or(Flaw::Missing);
        }
        match stray::first(schema, &schema.fields[index], fields) {
            Some(stray) => Err(Flaw::Stray(stray)),
            None => absent::<A>(default),
        }
    }

    #[cold]
    fn foreign_id(&self) -> Error {
        let mut message = format!("the id in {} is not the id in the key", id_fields(self.schema));
        if self.schema.pattern.is_none() && self.key.as_str().contains('%') {
            message += "; if keys hold ids without escapes, give their pattern with `key`";
        }
        Error::at(self.key, ErrorKind::Unreadable, message)
    }
}

/// Names the id fields for a message.
pub(super) fn id_fields(schema: &Schema) -> String {
    let names: Vec<_> = schema.id.iter().map(|part| schema.fields[part.field].name).collect();
    let noun = if names.len() == 1 { "field" } else { "fields" };
    format!("{noun} `{}`", names.join("`, `"))
}
