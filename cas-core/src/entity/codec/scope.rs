//! Which stored fields an entity depends on.

use super::shape::Shape;
use super::{PACKED_FIELD, SCHEMA_FIELD, SHAPE_FIELD};
use crate::entity::{FieldSpec, Layout, Schema};
use crate::model::Scope;

/// Every name that the codec reads or writes in a record of the current schema.
///
/// An upgrade function adds [those that it uses](super::Draft::upgraded_fields).
pub(crate) fn mapped_fields(schema: &Schema) -> Scope {
    let mut parts = Vec::new();
    let values: Vec<&str> = match schema.layout {
        _ if schema.is_string => return Scope::WHOLE,
        Layout::Hash if schema.is_open() => return Scope::WHOLE,
        Layout::Hash => {
            parts.extend(schema.fields.iter().filter(|spec| !spec.flatten).flat_map(first_parts));
            schema.fields.iter().flat_map(FieldSpec::names).collect()
        }
        Layout::Json => vec![PACKED_FIELD],
        Layout::Bincode { .. } => vec![PACKED_FIELD, SHAPE_FIELD],
    };
    let others = parts.iter().map(String::as_str).chain([SCHEMA_FIELD]).chain(schema.counter);
    Scope::of(values.into_iter().chain(others))
}

/// The names that appear when another client begins to store a field [in parts](super::stray).
fn first_parts(spec: &FieldSpec) -> Vec<String> {
    let parts = match (spec.shape)() {
        Shape::Members(members) => members,
        Shape::Open => &["[0]"],
        Shape::Bool | Shape::Scalar | Shape::Variants(_) => &[],
    };
    parts.iter().map(|part| format!("{}.{part}", spec.name)).collect()
}
