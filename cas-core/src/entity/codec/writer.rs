//! Collects the fields of a new value that have to be stored.

use super::adapter::Adapter;
use super::baseline::Baseline;
use super::flaw::Flaw;
use super::format::{FieldVisitor, Format, Presence};
use super::packed::sequence;
use super::rules::Rules;
use super::shape::Shape;
use super::spelling::bool_like;
use super::stray;
use super::{Buffer, PACKED_FIELD};
use crate::entity::{FieldSpec, Layout, Schema};
use crate::model::{Key, Patch, Record, Result};

/// The bytes by which most updates of packed bincode grow at most.
const ROOM_TO_GROW: usize = 32;

/// What the new value replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// An entity that was read from stored fields alone.
    Complete,
    /// An entity with fields that came from their defaults or from the key.
    Incomplete,
    Absent,
    /// A record that was not read.
    Unknown,
}

pub(super) struct Writer<'a, 's> {
    schema: &'static Schema,
    key: &'a Key,
    origin: Origin,
    stored: &'a Record,
    baseline: &'a mut Baseline<'s>,
    /// Whether a stored field may be in another client's spelling.
    pub foreign: bool,
    /// Whether aliases are moved, and defaults stored, as changes in their own right.
    pub renew: bool,
    pub changed: bool,
    pub id_changed: bool,
    /// The bytes that are left for the fields to come.
    room: usize,
    patch: Patch,
    /// The fields so far of an entity packed in bincode.
    sequence: Vec<u8>,
    /// Its stored fields that are still to come, and the length of each.
    old_sequence: (&'a [u8], &'a [u32]),
}

impl<'a, 's> Writer<'a, 's> {
    #[inline]
    pub fn new(
        schema: &'static Schema,
        key: &'a Key,
        origin: Origin,
        stored: &'a Record,
        baseline: &'a mut Baseline<'s>,
        room: usize,
    ) -> Self {
        Self {
            schema,
            key,
            origin,
            stored,
            baseline,
            foreign: false,
            renew: false,
            changed: false,
            id_changed: false,
            room,
            patch: Patch::default(),
            sequence: Vec::new(),
            old_sequence: (&[], &[]),
        }
    }

    /// Has each unchanged field of packed bincode copied, and not encoded and read back again.
    #[inline]
    pub fn reuse_sequence(&mut self, lengths: &'a [u32]) {
        let stored = sequence(self.stored).unwrap_or_default();
        self.old_sequence = (stored, lengths);
        self.sequence.reserve(stored.len() + ROOM_TO_GROW);
    }

    #[inline]
    fn next_in_old_sequence(&mut self) -> Option<&'a [u8]> {
        let (bytes, lengths) = &mut self.old_sequence;
        bytes.split_off(..*lengths.split_off_first()? as usize)
    }

    #[inline]
    pub fn finish(mut self) -> Patch {
        if let Layout::Bincode { .. } = self.schema.layout {
            self.patch.set(PACKED_FIELD, &self.sequence);
        }
        self.patch
    }

    #[inline(never)]
    fn write<F: Format, A: Adapter>(
        &mut self,
        spec: &FieldSpec,
        value: &A::Value,
        rules: &Rules<A::Value>,
    ) -> Result<(), Flaw> {
        let mut out = Buffer::new();
        let scratch = self.baseline.scratch();
        let presence = F::encode_faithfully::<A>(value, rules, &mut out, scratch, self.room)?;
        self.room = self.room.saturating_sub(out.len());
        if F::SHARED && self.foreign && presence == Presence::Present {
            match spec.find(self.stored) {
                Some((_, stored @ [_, ..])) => F::respell::<A>(value, rules, stored, &mut out)?,
                _ => self.spell_like_other_bools(spec, &mut out),
            }
        }
        self.store(spec, presence.of(&out))?;
        if self.renew {
            self.changed |= rules.default.is_some() && presence == Presence::Present;
            self.move_to_own_name(spec, presence.of(&out));
        }
        Ok(())
    }

    /// Notes whether the field at `index` has changed, and tells whether it has to be stored.
    #[inline]
    fn needs(&mut self, index: usize, changed: bool) -> bool {
        let id_part = || self.schema.id.iter().find(|part| part.field == index);
        if changed {
            self.changed = true;
            self.id_changed |= id_part().is_some();
            return !id_part().is_some_and(|part| part.is_key_only);
        }
        // The other readers of a string may refuse a member that they did not write.
        let fills_gap = || !self.schema.is_string || self.renew && id_part().is_none();
        matches!(self.schema.layout, Layout::Bincode { .. })
            || self.origin == Origin::Incomplete
                && fills_gap()
                && self.schema.fields[index].find(self.stored).is_none()
    }

    fn store(&mut self, spec: &FieldSpec, bytes: Option<&[u8]>) -> Result<(), Flaw> {
        if let Layout::Bincode { .. } = self.schema.layout {
            self.sequence.extend_from_slice(bytes.unwrap_or_default());
            return Ok(());
        }
        if self.origin == Origin::Unknown {
            spec.names().for_each(|name| self.patch.remove(name));
            if let Some(bytes) = bytes {
                self.patch.set(spec.name, bytes);
            }
        } else {
            spec.assign(bytes, self.stored, &mut self.patch);
        }
        // Another client's form of the field would make the entity unreadable, or be its rival.
        let exposes_strays = bytes.is_none() || self.origin == Origin::Unknown;
        match exposes_strays.then(|| stray::first(self.schema, spec, self.stored)).flatten() {
            Some(stray) => Err(Flaw::Stray(stray)),
            None => Ok(()),
        }
    }

    /// A bool that is not stored yet takes the spelling of those that are.
    fn spell_like_other_bools(&self, spec: &FieldSpec, out: &mut Buffer) {
        let is_bool = |spec: &FieldSpec| !spec.flatten && (spec.shape)() == Shape::Bool;
        if is_bool(spec) {
            let others = self.schema.fields.iter().filter(|other| is_bool(other));
            let mut models = others.filter_map(|other| other.find(self.stored));
            if let Some(text) = models.find_map(|(_, model)| bool_like(model, out)) {
                *out = Buffer::from_slice(text.as_bytes());
            }
        }
    }

    fn move_to_own_name(&mut self, spec: &FieldSpec, bytes: Option<&[u8]>) {
        for alias in spec.aliases.iter().filter(|alias| self.stored.get(alias).is_some()) {
            self.changed = true;
            self.patch.remove(alias);
            if let Some(bytes) = bytes {
                self.patch.set(spec.name, bytes);
            }
        }
    }
}

impl FieldVisitor for Writer<'_, '_> {
    #[inline]
    fn field<F: Format, A: Adapter>(
        &mut self,
        index: usize,
        value: &A::Value,
        rules: Rules<A::Value>,
    ) -> Result<()> {
        let (key, spec) = (self.key, &self.schema.fields[index]);
        let refuse = |flaw: Flaw| flaw.unstorable::<A::Value>(key, spec.name);
        let changed = self.baseline.next_differs::<A>(index, value, &rules);
        if let Some(stored) = self.next_in_old_sequence().filter(|_| !changed) {
            self.room = self.room.saturating_sub(stored.len());
            self.sequence.extend_from_slice(stored);
            return Ok(());
        }
        if self.needs(index, changed) {
            return self.write::<F, A>(spec, value, &rules).map_err(refuse);
        }
        if self.renew {
            self.move_to_own_name(spec, spec.find(self.stored).map(|(_, bytes)| bytes));
        }
        Ok(())
    }
}
