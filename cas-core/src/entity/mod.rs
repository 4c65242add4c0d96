//! What makes a struct an entity: the trait that the derive implements, and what it describes.

pub(crate) mod codec;
mod expiry;
mod family;
mod field;
mod increment;
mod index_spec;
mod layout;
mod schema;
mod versioned;

pub use cas_derive::Versioned;
pub(crate) use codec::Rewrite;
pub use codec::Upgrade;
pub use expiry::Expiry;
pub(crate) use family::{AnyEntity, Family, KeyParts};
pub use field::Field;
pub use increment::{Increment, Integer};
pub use index_spec::{Absence, IndexId, IndexSpec, KeyList, Values, encoding_of};
pub use layout::{FieldSpec, Layout};
pub use schema::{IdPart, Schema};
pub use versioned::{OnWrite, Versioned, Write};
