//! Which indexes a site has, and how far each can be trusted.
//!
//! The status is a record with one field for each [`Listing`], which holds its [`Trust`].

use crate::backend::Span;
use crate::entity::{IndexId, KeyParts};
use crate::model::{Key, Record};

/// What every mark begins with. Marks are in the sorted set of the entries, after its sentinel, so
/// that they cannot be evicted unnoticed.
const MARK_START: [u8; 2] = [0xFF, 0];

/// Something that a build relies on, and that a write by another build can make untrue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Listing {
    /// The index has the entries of every entity.
    Index(IndexId),
    /// The upgrade to this schema changes none of the values in the index, which an earlier schema made.
    Schema(IndexId, u32),
}

/// How far a listing can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    /// It is not in the status, so writes can miss it unnoticed.
    Missing,
    /// Its field has the token of a build, which has not yet been through every entity.
    Building,
    /// It holds for every entity that has no mark.
    Lagging,
    /// It holds for every entity.
    Built,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Status(pub Record);

impl Listing {
    /// The name of its field in the status.
    pub fn field(self) -> String {
        match self {
            Self::Index(id) => format!("index:{:08x}", id.0),
            Self::Schema(id, schema) => format!("schema:{:08x}:{schema}", id.0),
        }
    }

    pub fn of_field(field: &[u8]) -> Option<Self> {
        let id = |text| u32::from_str_radix(text, 16).ok().map(IndexId);
        match str::from_utf8(field).ok()?.split_once(':')? {
            ("index", rest) => id(rest).map(Self::Index),
            ("schema", rest) => {
                let (index, schema) = rest.split_once(':')?;
                Some(Self::Schema(id(index)?, schema.parse().ok()?))
            }
            _ => None,
        }
    }

    /// The member which says that it may not hold for the entity at `place`.
    pub fn mark(self, place: KeyParts<'_>) -> Vec<u8> {
        let name = &place.key.as_str()[place.prefix.len()..];
        [&self.marks_start()[..], place.scope.as_bytes(), &[0], name.as_bytes()].concat()
    }

    /// The listing of `mark`, and the key of its entity in the partition whose keys begin with `root`.
    pub fn of_mark(mark: &[u8], root: &str) -> Option<(Self, Key)> {
        let (id, rest) = mark.strip_prefix(&MARK_START)?.split_first_chunk()?;
        let (schema, owner) = rest.split_first_chunk()?;
        let (id, (scope, name)) =
            (IndexId(u32::from_be_bytes(*id)), str::from_utf8(owner).ok()?.split_once('\0')?);
        let listing = match u32::from_be_bytes(*schema) {
            0 => Self::Index(id),
            schema => Self::Schema(id, schema),
        };
        Some((listing, Key::new([root, scope, name].concat())))
    }

    /// Its marks in one `scope`, or in all.
    pub fn marks(self, scope: Option<&str>) -> Span {
        let mut start = self.marks_start();
        start.extend(scope.iter().flat_map(|scope| scope.bytes().chain([0])));
        Span::of_prefix(&start)
    }

    /// Its marks in `scope` and in the scopes within that.
    pub fn marks_within(self, scope: &str) -> Span {
        Span::of_prefix(&[&self.marks_start()[..], scope.as_bytes()].concat())
    }

    /// The marks of all listings.
    pub fn all_marks() -> Span {
        Span::of_prefix(&MARK_START)
    }

    fn marks_start(self) -> Vec<u8> {
        let (id, schema) = match self {
            Self::Index(id) => (id, 0),
            Self::Schema(id, schema) => (id, schema),
        };
        [&MARK_START[..], &id.0.to_be_bytes(), &schema.to_be_bytes()].concat()
    }
}

impl Trust {
    /// Whether catching up on the marks is all that it may need.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Lagging | Self::Built)
    }
}

impl Status {
    pub const BUILT: &[u8] = b"built";
    pub const LAGGING: &[u8] = b"lagging";
    /// Lagging, but no mark has been added since a store set out to clear the last ones.
    pub const SETTLING: &[u8] = b"settling";
    /// Release 0.2 gives no entity an entry until the status has this field.
    pub const OPEN_FIELD: &str = "open";

    pub fn value(&self, listing: Listing) -> Option<&[u8]> {
        self.0.get(listing.field())
    }

    pub fn trust(&self, listing: Listing) -> Trust {
        match self.value(listing) {
            None => Trust::Missing,
            Some(Self::BUILT) => Trust::Built,
            Some(Self::LAGGING | Self::SETTLING) => Trust::Lagging,
            Some(_) => Trust::Building,
        }
    }

    pub fn listings(&self) -> impl Iterator<Item = Listing> {
        self.0.fields().filter_map(|(field, _)| Listing::of_field(field))
    }
}
