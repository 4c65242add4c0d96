//! How far a scan has come.

use std::fmt;

use super::slots::Slots;

pub(super) struct ScanCursor {
    /// The slots that no finished pass has covered. Outside a Cluster, slot 0 stands for all keys.
    pub left: Slots,
    /// How many passes in a row have been given up.
    pub setbacks: u32,
    pub pass: Option<Pass>,
}

/// A walk through all the keys of one server.
pub(super) struct Pass {
    /// The slots that have stayed on that server so far.
    pub covering: Slots,
    /// The server's own cursor, which means something only to the process that gave it.
    pub position: String,
    pub process: Process,
    pub address: String,
}

/// What tells a server process from the one before it at the same address.
pub(super) struct Process {
    /// Empty if the server does not say.
    pub run_id: String,
    pub connection: u64,
}

impl ScanCursor {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(7, ' ');
        let left = Slots::parse(parts.next()?.split(','));
        let setbacks = parts.next()?.parse().ok()?;
        let Some(covering) = parts.next() else { return Some(Self { left, setbacks, pass: None }) };
        let pass = Pass {
            covering: Slots::parse(covering.split(',')),
            position: parts.next()?.to_owned(),
            process: Process {
                run_id: parts.next()?.to_owned(),
                connection: parts.next()?.parse().ok()?,
            },
            address: parts.next()?.to_owned(),
        };
        Some(Self { left, setbacks, pass: Some(pass) })
    }
}

impl fmt::Display for ScanCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.left, self.setbacks)?;
        let Some(Pass { covering, position, process, address }) = &self.pass else { return Ok(()) };
        write!(f, " {covering} {position} {} {} {address}", process.run_id, process.connection)
    }
}
