//! Finding entities by an index.
//!
//! An [`Index`] and its [`operand`]s make a [`Selection`], which stands for some [`spans`] of entries. A
//! [`walk`] goes through those in every partition, and [`matches`](mod@matches) holds each entry against its
//! entity's record.

mod count;
mod cursor;
mod matches;
mod operand;
mod page;
mod reading;
mod run;
mod selection;
mod spans;
mod walk;

pub use cursor::Cursor;
pub use operand::{Operand, OperandRange, TextKey};
pub use page::Page;
pub use run::Query;
pub use selection::{Index, Narrowed, Selection};
