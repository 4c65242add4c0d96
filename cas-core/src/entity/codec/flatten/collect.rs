//! Gathers the members of all the flattened fields of an entity.

use super::Parts;
use crate::entity::codec::adapter::Adapter;
use crate::entity::codec::format::{FieldVisitor, Format};
use crate::entity::codec::rules::Rules;
use crate::entity::{Schema, Versioned};
use crate::model::{ErrorKind, Key, Result};

impl Parts {
    /// The members of all flattened fields of `entity`, unless they need over `room` bytes.
    pub(in crate::entity::codec) fn of<T: Versioned>(
        key: &Key,
        entity: &T,
        room: usize,
    ) -> Result<Self> {
        let mut collector = Collector { schema: &T::SCHEMA, key, parts: Self::default(), room };
        entity.__visit(&mut collector)?;
        Ok(collector.parts)
    }
}

struct Collector<'a> {
    schema: &'static Schema,
    key: &'a Key,
    parts: Parts,
    room: usize,
}

impl FieldVisitor for Collector<'_> {
    fn field<F: Format, A: Adapter>(
        &mut self,
        _: usize,
        _: &A::Value,
        _: Rules<A::Value>,
    ) -> Result<()> {
        Ok(())
    }

    fn flattened<A: Adapter>(&mut self, index: usize, value: &A::Value) -> Result<()> {
        self.parts.add::<A>(self.schema, index, value, &mut self.room).map_err(|miss| {
            miss.report::<A::Value>(
                self.key,
                ErrorKind::InvalidInput,
                self.schema.fields[index].name,
            )
        })
    }
}
