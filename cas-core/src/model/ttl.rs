use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// What a write does to a record's expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Leave it.
    Keep,
    /// Expire after this long, which is at least a millisecond.
    Set(Duration),
    /// Expire at this many milliseconds since 1970 on the backend's clock, or at once if that is past.
    At(u64),
    /// Never expire.
    Remove,
}

impl Ttl {
    /// Redis counts in milliseconds, and takes 0 to mean "delete now".
    pub(crate) const RANGE: RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_secs(100 * 366 * 24 * 60 * 60);

    pub(crate) fn or(self, earlier: Self) -> Self {
        if self == Self::Keep { earlier } else { self }
    }
}

/// `time` in milliseconds since 1970. It is rounded up, since nothing may happen early.
pub fn unix_millis(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
