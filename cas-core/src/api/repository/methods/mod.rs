//! The methods of [`Repository`](super::Repository) as `Repo`'s own, with their documentation.
//!
//! So a caller needs no trait in scope, and rustdoc shows plain signatures in these groups, in this order.

mod reading;

mod updating;
mod writing;

mod deploying;
