use std::ops::RangeInclusive;
use std::time::Duration;

/// What a write does to a record's expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Leave it.
    Keep,
    /// Expire after this long, which is at least a millisecond.
    Set(Duration),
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
