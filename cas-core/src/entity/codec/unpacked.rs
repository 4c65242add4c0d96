//! Hides layouts and old schemas: in between, every entity is a current record of named fields.

use parking_lot::Mutex;

use super::packed::{members, pack, unreadable_pack};
use super::string::BincodeString;
use super::versioning::{count_in, schema_number};
use super::{Buffer, PACKED_FIELD, SCHEMA_FIELD, SHAPE_FIELD, Upgrade};
use crate::entity::{Layout, Schema};
use crate::model::{Error, ErrorKind, Key, Patch, Record, Result};

/// What an entity is read from, where that is not the record itself.
#[derive(Debug, Default)]
pub(super) struct Unpacked {
    /// The members of a JSON object, or else the fields of the record, after any upgrade.
    pub fields: Record,
    /// What the upgrade did to them.
    pub edits: Patch,
    /// The hash fields that the upgrade read or wrote.
    pub touched: Vec<String>,
    /// Whether the record has an older schema.
    pub upgraded: bool,
}

impl Unpacked {
    /// Unpacks and upgrades `record`. `None` means that it can be read as it is.
    #[inline]
    pub(super) fn open(
        schema: &'static Schema,
        key: &Key,
        record: &Record,
    ) -> Result<Option<Box<Self>>> {
        let unpack = || members(record).map_err(|flaw| unreadable_pack(key, flaw));
        let is_json_string = schema.is_string && matches!(schema.layout, Layout::Json);
        let own_members = is_json_string.then(unpack).transpose()?;
        let number = schema_number(schema, key, own_members.as_ref().unwrap_or(record))?;
        let upgrade = schema.upgrade.filter(|_| number < schema.number);
        let fields = match schema.layout {
            Layout::Json => own_members.map_or_else(unpack, Ok)?,
            _ if upgrade.is_some() => {
                BincodeString::of(record).map_or(record.clone(), |it| it.as_hash())
            }
            _ => return check_shape(schema, key, record).map(|()| None),
        };
        let mut unpacked =
            Box::new(Self { fields, upgraded: upgrade.is_some(), ..Self::default() });
        if let Some(function) = upgrade {
            let upgrade = Upgrade {
                layout: schema.layout,
                is_string: schema.is_string,
                specs: schema.fields,
                counter: schema.counter,
                key,
                from: number,
                fields: &mut unpacked.fields,
                edits: &mut unpacked.edits,
                touched: Mutex::default(),
            };
            unpacked.touched = upgrade.run(function)?;
            check_shape(schema, key, &unpacked.fields)?;
        }
        Ok(Some(unpacked))
    }

    /// As much of an absent or unreadable record as a write can keep.
    pub(super) fn salvage(schema: &Schema, record: &Record) -> Option<Box<Self>> {
        matches!(schema.layout, Layout::Json).then(|| {
            Box::new(Self { fields: members(record).unwrap_or_default(), ..Self::default() })
        })
    }

    /// The patch that stores these fields, with `changes` made to them.
    pub(super) fn close(mut self, schema: &Schema, mut changes: Patch) -> Patch {
        if !matches!(schema.layout, Layout::Json) {
            self.edits.extend(changes);
            return self.edits;
        }
        if schema.is_string {
            self.add_bookkeeping(schema, &mut changes);
        }
        self.fields.apply(&changes);
        let mut object = Buffer::new();
        pack(&self.fields, schema.fields, &mut object);
        let mut patch = Patch::default();
        patch.set(PACKED_FIELD, &object);
        patch
    }

    /// A JSON string has no place for these but its own members.
    fn add_bookkeeping(&self, schema: &Schema, changes: &mut Patch) {
        let mut digits = itoa::Buffer::new();
        if schema.number > 1 {
            changes.set(SCHEMA_FIELD, digits.format(schema.number).as_bytes());
        } else if self.fields.get(SCHEMA_FIELD).is_some_and(|number| number != b"1") {
            changes.remove(SCHEMA_FIELD);
        }
        if let Some(counter) = schema.counter {
            let count = count_in(&self.fields, counter).unwrap_or_default();
            changes.set(counter, digits.format(count + 1).as_bytes());
        }
    }
}

/// bincode would happily read one struct's bytes as another's.
#[inline]
fn check_shape(schema: &Schema, key: &Key, record: &Record) -> Result<()> {
    let Layout::Bincode { fingerprint } = schema.layout else { return Ok(()) };
    let place = match BincodeString::of(record) {
        Some(string) if string.has_shape(fingerprint) => return Ok(()),
        None if record.get(SHAPE_FIELD) == Some(fingerprint.as_bytes()) => return Ok(()),
        _ if schema.is_string => "the string's header".into(),
        _ => format!("field `{SHAPE_FIELD}`"),
    };
    let message = format!(
        "{place} shows that the entity was packed from a struct of another shape; raise `schema` and \
         call `Upgrade::repack` to convert it"
    );
    Err(Error::at(key, ErrorKind::Unreadable, message))
}
