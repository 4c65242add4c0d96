//! What a connection says of itself, and of a pipeline that it lost.

use std::io;

/// How fit a connection is for another pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::client) enum Readiness {
    Ready,
    /// It has been unused for so long that it should answer something harmless first.
    Dormant,
    /// It is busy with a long transfer.
    Congested,
    Closed,
}

/// Why a pipeline got no replies. The connection is of no further use.
#[derive(Debug)]
pub(in crate::client) struct Loss {
    pub cause: io::Error,
    /// False if none of the pipeline left, or ever will.
    pub maybe_sent: bool,
}

pub(super) fn silent() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "no reply in time")
}
