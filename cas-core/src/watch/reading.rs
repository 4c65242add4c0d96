//! What a read of a watched key gave, and whether that is news.

use std::time::Duration;

use crate::model::{Error, ErrorKind, Key, Record, Result};

pub(super) type ReadResult = Result<Record>;

/// How long to wait before the next read of a key that nothing gives notice of.
pub(crate) fn polling_pause(unchanged_for: Duration) -> Duration {
    (unchanged_for / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

/// Whether a watcher that has been told `told` needs no word of `result`.
pub(crate) fn is_no_news<T: PartialEq>(told: &Result<T>, result: &Result<T>) -> bool {
    match (told, result) {
        (Ok(told), Ok(state)) => told == state,
        // The messages of one outage vary, and so do its kinds.
        (Err(told), Err(error)) if is_outage(told) => is_outage(error),
        (Err(told), Err(error)) => (told.kind(), told.message()) == (error.kind(), error.message()),
        _ => false,
    }
}

pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout | ErrorKind::Overloaded)
}

pub(super) fn timed_out(key: &Key) -> Error {
    Error::at(key, ErrorKind::Timeout, "the deadline passed")
}
