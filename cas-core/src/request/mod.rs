//! Transactions that are applied once for each request key.
//!
//! The result is one more record in the transaction's commit, whose check is that there was none.
//! [`records`] says where that record is kept, and [`sweeper`] how it is removed.
//!
//! Most requests are new, so the closure runs without a look for an earlier result, and the commit
//! finds out. Whatever else stops the closure's own result from standing is followed by that look.

mod lapse;
mod once;
mod records;
mod repeats;
mod sweeper;

pub(crate) use lapse::unlisting;
