//! Turns ids into keys, records into entities, and changed entities into patches.
//!
//! A read goes from the record through [`unpacked`], which also upgrades it, and the [`reader`] to
//! the struct. A write goes from the struct through the [`draft`], whose [`writer`] finds the
//! changed fields by their [`trace`], proves that each reads back equal in its
//! [`format`](mod@format), and keeps the [`spelling`] that it was stored in. Fields of [`plain`]
//! types take a shorter way, through a [`snapshot`].

mod adapter;
mod baseline;
#[cfg(feature = "bincode")]
mod bincode;
mod blur;
mod copying;
mod decode;
mod draft;
mod flatten;
mod flaw;
mod format;
mod guard;
mod id;
mod json;
mod json_text;
mod likeness;
mod message;
mod packed;
mod plain;
mod reader;
mod result;
mod room;
mod rules;
mod scope;
mod shape;
mod snapshot;
mod spelling;
mod stray;
mod string;
#[cfg(test)]
mod tests;
mod text;
mod trace;
mod unpacked;
mod upgrade;
mod versioning;
mod writer;

pub use adapter::{Adapts, Own, Storable, Through, With};
pub(crate) use baseline::rough_size;
#[cfg(feature = "bincode")]
pub use bincode::{Bincode, JsonInBincode};
pub(crate) use decode::decode;
pub(crate) use draft::{Draft, Rewrite};
pub use format::FieldVisitor;
pub(crate) use id::{
    KeyKind, escape_hash_tag, escape_text, is_misplaced, is_reserved_key, key_form, key_in,
    key_kind, key_of, keys_begin, leading_scopes, may_hold_another, outermost_scope,
    refuse_misplaced, refuse_other_entity, refuse_sibling, request_segment, scope_namespace,
    unescaped_key,
};
pub use id::{KeyWriter, spelling};
pub use json::Json;
pub(crate) use message::{MESSAGE_FIELD, decode_message, encode_message};
pub use reader::Reader;
pub(crate) use result::{decode_result, encode_result, has_result};
pub(crate) use room::{allow_size, largest_limit};
pub use rules::{Abilities, Lacking, Rules};
pub(crate) use scope::mapped_fields;
pub use shape::{Shape, shape_of};
pub(crate) use snapshot::Snapshots;
pub(crate) use string::{as_json_string, packed_string};
pub use text::Text;
pub use upgrade::Upgrade;
pub(crate) use versioning::{canonical, is_current, is_other_type, refuse_newer, version_of};

/// The field that holds the schema number. Absent means 1.
pub(crate) const SCHEMA_FIELD: &str = "_schema";

/// The field that holds a packed entity.
const PACKED_FIELD: &str = "value";

/// The field that holds the fingerprint of an entity packed in bincode.
pub(crate) const SHAPE_FIELD: &str = "_shape";

/// The longest key in bytes, with its namespace and escapes.
const MAX_KEY_LEN: usize = 1024;

/// How deeply a value may nest. Each collection, struct, variant, newtype and `Some` is a level.
const MAX_DEPTH: u8 = 64;

/// Holds an encoding, and is large enough that an ordinary field needs no allocation.
type Buffer = smallvec::SmallVec<[u8; 256]>;
