//! Hides layouts and old schemas: in between, every entity is a current record of named fields.

use parking_lot::Mutex;

use super::packed::{members, pack, unreadable_pack};
use super::versioning::schema_number;
use super::{Buffer, PACKED_FIELD, SHAPE_FIELD, Upgrade};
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
    pub(super) fn open(
        schema: &'static Schema,
        key: &Key,
        record: &Record,
    ) -> Result<Option<Box<Self>>> {
        let number = schema_number(schema, key, record)?;
        let upgrade = schema.upgrade.filter(|_| number < schema.number);
        let fields = match schema.layout {
            Layout::Json => members(record).map_err(|flaw| unreadable_pack(key, flaw))?,
            _ if upgrade.is_some() => record.clone(),
            _ => return check_shape(schema, key, record).map(|()| None),
        };
        let mut unpacked =
            Box::new(Self { fields, upgraded: upgrade.is_some(), ..Self::default() });
        if let Some(function) = upgrade {
            let upgrade = Upgrade {
                layout: schema.layout,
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
    pub(super) fn close(mut self, schema: &Schema, changes: Patch) -> Patch {
        if !matches!(schema.layout, Layout::Json) {
            self.edits.extend(changes);
            return self.edits;
        }
        self.fields.apply(&changes);
        let mut object = Buffer::new();
        pack(&self.fields, schema.fields, &mut object);
        let mut patch = Patch::default();
        patch.set(PACKED_FIELD, &object);
        patch
    }
}

/// bincode would happily read one struct's bytes as another's.
fn check_shape(schema: &Schema, key: &Key, record: &Record) -> Result<()> {
    match schema.layout {
        Layout::Bincode { fingerprint }
            if record.get(SHAPE_FIELD) != Some(fingerprint.as_bytes()) =>
        {
            let message = format!(
                "field `{SHAPE_FIELD}` shows that the entity was packed from a struct of another \
                 shape; raise `schema` and call `Upgrade::repack` to convert it"
            );
            Err(Error::at(key, ErrorKind::Unreadable, message))
        }
        _ => Ok(()),
    }
}
