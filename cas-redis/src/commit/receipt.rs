//! The helper keys in which the server notes what became of a request.
//!
//! A receipt serves one request at a time, and is reused once that one's outcome is known. So their
//! number follows the requests in flight and the slots touched, not the rate of commits.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::time::millis;
use crate::client::slot::tag_for;

/// How long a receipt outlives the deadline of its last request.
const GRACE: Duration = Duration::from_secs(60);

pub(super) struct Receipts {
    helper_prefix: String,
    idle: Mutex<HashMap<u16, Vec<Receipt>>>,
}

pub(super) struct Receipt {
    pub slot: u16,
    pub key: String,
    /// The key of the slot's turns, which every store shares.
    pub turns_key: String,
    /// What the receipt on the server begins with, if that is known. A request must quote it.
    pub stamp: Option<Stamp>,
    used: Instant,
}

/// Names one request, or one opening of a receipt.
pub(super) type Stamp = [u8; 16];

/// Quoting this has a script run without its receipt. Such a call must never be sent twice.
pub(super) const NO_RECEIPT: Stamp = *b"without receipt!";

/// A stamp that no other request has.
pub(super) fn new_stamp() -> Stamp {
    let bits: u64 = rand::random();
    std::array::from_fn(|place| b'a' + (bits >> (4 * place)) as u8 % 16)
}

/// How long to keep the receipt of a request, in milliseconds.
pub(super) fn lifetime(deadline: Instant) -> u64 {
    millis(deadline.saturating_duration_since(Instant::now()) + GRACE)
}

impl Receipts {
    pub fn new(helper_prefix: String) -> Self {
        Self { helper_prefix, idle: Mutex::default() }
    }

    /// A receipt in `slot`. It is retired, and left to expire, unless it is given back.
    pub fn take(&self, slot: u16) -> Receipt {
        let now = Instant::now();
        let idle = self.idle.lock().get_mut(&slot).and_then(Vec::pop);
        if let Some(receipt) = idle {
            // If it has expired by now, a lost reply would leave the request in doubt for no reason.
            let stamp = receipt.stamp.filter(|_| now - receipt.used < GRACE);
            return Receipt { stamp, used: now, ..receipt };
        }
        let (prefix, tag) = (&self.helper_prefix, tag_for(slot));
        Receipt {
            slot,
            key: format!("{prefix}receipt:{{{tag}}}:{:016x}", rand::random::<u64>()),
            turns_key: self.turns_key(slot),
            stamp: None,
            used: now,
        }
    }

    /// The key of the hash that holds the turns of `slot`.
    pub fn turns_key(&self, slot: u16) -> String {
        format!("{}turns:{{{}}}", self.helper_prefix, tag_for(slot))
    }

    pub fn give_back(&self, mut receipt: Receipt) {
        receipt.stamp.take_if(|stamp| *stamp == NO_RECEIPT);
        self.idle.lock().entry(receipt.slot).or_default().push(receipt);
    }
}
