//! Fields with `#[serde(flatten)]`, whose members are stored beside the entity's other fields.
//!
//! A value is [split](parts) into its members, which are compared and [written](write) one by one.
//! It is [read](read) from the stored names that its type lists. An *open* type, such as a map or a
//! tagged enum, lists none, and is given every name that is left.

mod collect;
mod member;
mod miss;
mod parts;
mod read;
mod write;

pub(super) use parts::Parts;
use read::names_in;
pub(super) use read::read;
pub(super) use write::Transition;
