//! The state of one read of a record. The methods that need the entity's type are in `decode`.

use super::flatten::Parts;
use super::packed::{sequence, unreadable_pack};
use super::snapshot::Snapshot;
use crate::entity::{Layout, Schema};
use crate::model::{Key, Record, Result};

/// Hands an entity's fields to the code that the derive generates.
#[derive(Debug)]
pub struct Reader<'a> {
    pub(super) schema: &'static Schema,
    pub(super) namespace: &'a str,
    pub(super) key: &'a Key,
    pub(super) source: StoredFields<'a>,
    pub(super) filled_gaps: bool,
    /// Whether a field may be in another client's spelling, so that a write has to look at it.
    pub(super) foreign: bool,
    /// Whether one of the plain fields was such a field. A snapshot would hide that.
    pub(super) plain_is_foreign: bool,
    /// The members of the open flattened fields so far, which later ones are not shown.
    pub(super) taken: Option<Parts>,
    pub(super) lengths: FieldLengths,
    /// Has the plain fields of this very record.
    pub(super) snapshot: Option<&'a Snapshot<'a>>,
}

/// How many bytes each field takes in an entity that is packed in bincode.
pub(super) type FieldLengths = smallvec::SmallVec<[u32; 8]>;

#[derive(Debug)]
pub(super) enum StoredFields<'a> {
    /// For a wide entity, with the place in it of each field's own name.
    Named(&'a Record, Vec<Option<usize>>),
    /// The part of a bincode entity that has yet to be read.
    Sequence(&'a [u8]),
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn new(
        schema: &'static Schema,
        namespace: &'a str,
        key: &'a Key,
        fields: &'a Record,
    ) -> Result<Self> {
        let source = match schema.layout {
            Layout::Hash | Layout::Json => StoredFields::Named(
                fields,
                if is_wide(schema) { places(schema, fields) } else { Vec::new() },
            ),
            Layout::Bincode { .. } => {
                StoredFields::Sequence(sequence(fields).map_err(|flaw| unreadable_pack(key, flaw))?)
            }
        };
        let (filled_gaps, foreign, lengths) = (false, false, FieldLengths::new());
        Ok(Self {
            schema,
            namespace,
            key,
            source,
            filled_gaps,
            foreign,
            plain_is_foreign: false,
            taken: None,
            lengths,
            snapshot: None,
        })
    }

    /// Whether a field came from its default or from the key, so that a write has to store it.
    pub(super) fn filled_gaps(&self) -> bool {
        self.filled_gaps
    }
}

/// Whether finding all fields in one pass is quicker than a search for each.
pub(super) const fn is_wide(schema: &Schema) -> bool {
    schema.fields.len() > 16
}

fn places(schema: &Schema, fields: &Record) -> Vec<Option<usize>> {
    let indexes = schema.by_name.iter().copied();
    let found = fields.places_of(indexes.clone().map(|index| schema.fields[index].name));
    let mut places = vec![None; schema.fields.len()];
    indexes.zip(found).for_each(|(index, place)| places[index] = place);
    places
}
