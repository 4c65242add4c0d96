use std::any::type_name;
use std::fmt;

use serde::{de, ser};

use super::{MAX_DEPTH, MAX_KEY_LEN};
use crate::model::{Error, ErrorKind, Key};

/// Why a value could not be encoded or decoded.
///
/// The messages of serde and of users' types quote the data, so they are dropped unread.
#[derive(Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Nothing is stored, and the type needs something.
    Missing,
    /// The bytes are not a value of the type.
    Invalid,
    /// Like `Invalid`, with a remark on the JSON that quotes none of it.
    Json(Box<str>),
    /// Bytes are left after the value.
    Trailing,
    /// The value nests deeper than [`MAX_DEPTH`].
    TooDeep,
    /// The id does not fit in a key.
    TooLong,
    /// The value does not fit in an entity or a message.
    TooLarge,
    /// The value has no plain text.
    NotScalar,
    /// The type or the format refuses to serialize the value.
    Unserializable,
    /// The encoding decodes to another value, or to none.
    Unfaithful,
    /// The encoding would replace a stored number by a rounded one.
    Rounded,
    /// The field is not stored under its name, but is under another.
    Stray(Stray),
    /// A flattened member has a name that is not its to use.
    NameTaken,
}

/// A stored name that no field has, and that plainly stands for one.
#[derive(Debug, PartialEq, Eq)]
pub enum Stray {
    /// `creditCents` for `credit_cents`.
    Respelt(Box<str>),
    /// `address.city` or `tags.[0]`, as Spring Data stores structs and lists.
    Part(Box<str>),
}

impl Flaw {
    /// The error for a stored field that does not decode as a `V`.
    pub(super) fn unreadable<V>(self, key: &Key, field: &str) -> Error {
        self.report(key, ErrorKind::Unreadable, field, type_name::<V>())
    }

    /// The error for a `V` that cannot be written.
    pub(super) fn unstorable<V>(self, key: &Key, field: &str) -> Error {
        self.report(key, ErrorKind::InvalidInput, field, type_name::<V>())
    }

    #[cold]
    pub(super) fn report(self, key: &Key, kind: ErrorKind, field: &str, ty: &str) -> Error {
        Error::at(key, kind, format!("field `{field}` ({}) {self}", without_paths(ty)))
    }
}

/// `alloc::vec::Vec<app::Tag>` as it was written: `Vec<Tag>`.
fn without_paths(ty: &str) -> String {
    let paths = ty.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}

/// Completes a sentence whose subject is the field.
impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("is missing"),
            Self::Invalid => f.write_str("does not hold a value of its type"),
            Self::Json(remark) => write!(f, "does not hold a value of its type: {remark}"),
            Self::Trailing => f.write_str("has bytes left over after its value"),
            Self::TooDeep => write!(f, "nests deeper than {MAX_DEPTH} levels"),
            Self::TooLong => write!(f, "takes the key over its limit of {MAX_KEY_LEN} bytes"),
            Self::TooLarge => f.write_str("needs more room than `max_entity_size` leaves it"),
            Self::NotScalar => {
                f.write_str("must be a string, number, bool or unit variant, or a newtype of one")
            }
            Self::Unserializable => f.write_str("holds a value that its format cannot serialize"),
            Self::Unfaithful => f.write_str("holds a value that would not read back equal"),
            Self::Rounded => f.write_str("would lose digits of a number that is stored in it"),
            Self::Stray(Stray::Respelt(name)) => write!(
                f,
                "seems to be stored as `{name}`: name that with `rename`, `rename_all` or `alias`"
            ),
            Self::Stray(Stray::Part(name)) => write!(
                f,
                "is stored in parts such as `{name}`: give each part a field with `rename`, or join \
                 them in an upgrade function"
            ),
            Self::NameTaken => f.write_str("has a name that is reserved, or is another field's"),
        }
    }
}

impl std::error::Error for Flaw {}

impl ser::Error for Flaw {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Unserializable
    }
}

impl de::Error for Flaw {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Invalid
    }
}
