//! The errors of a request that did not get an answer.

use cas_core::{Error, ErrorKind, Key};

/// The error of a commit that may have been applied.
pub(super) fn unknown(key: &Key, cause: &str) -> Error {
    Error::at(key, ErrorKind::OutcomeUnknown, cause)
}

/// The error of a commit that is known not to have been applied, and can be tried afresh.
pub(super) fn not_applied(key: &Key) -> Error {
    Error::at(key, ErrorKind::Unavailable, "the commit did not get through to the server")
}

/// The error of a commit that was not applied by its deadline.
pub(super) fn overdue(key: &Key) -> Error {
    Error::at(key, ErrorKind::Timeout, "the deadline passed")
}
