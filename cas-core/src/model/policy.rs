use std::time::Duration;

/// Longer deadlines are cut to this, which keeps arithmetic on instants from overflowing.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How long and how often a call tries.
///
/// The default gives up after 10 seconds and has no attempt limit, so a key that is merely busy
/// fails no call. It retries twice at once, then backs off from 8 ms to 32 ms, and tries sooner if its
/// store wins the key meanwhile. Where a round trip takes a quarter of a millisecond or more, it does not
/// back off, but waits in line with the other stores after its second loss.
///
/// ```
/// use std::time::Duration;
/// use cas_core::RetryPolicy;
///
/// let five_tries = RetryPolicy::default()
///     .backoff(Duration::from_millis(10), Duration::from_millis(200))
///     .max_attempts(5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) deadline: Duration,
    pub(crate) max_attempts: u32,
    pub(crate) lease: Duration,
    pub(crate) prompt_retries: u32,
    first_delay: Duration,
    max_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(10),
            max_attempts: u32::MAX,
            lease: Duration::from_secs(2),
            prompt_retries: 2,
            first_delay: Duration::from_millis(8),
            max_delay: Duration::from_millis(32),
        }
    }
}

impl RetryPolicy {
    /// Starts no closure later than this long after the call began.
    ///
    /// A closure that has started is not interrupted, and its result is committed unless it ran for
    /// longer than the whole deadline. A commit is given at least a tenth of the deadline, up to
    /// 1 second, so that a call which waited long is not left in doubt.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: deadline.min(LONGEST), ..self }
    }

    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) once this many commits have lost to
    /// other writers. A call always makes one attempt.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// Waits `first` after the first loss, and twice as long after each further one, up to `max`.
    /// Jitter takes up to half off each wait. A call that is about to get its turn waits only `first`.
    pub fn backoff(self, first: Duration, max: Duration) -> Self {
        Self { prompt_retries: 0, first_delay: first, max_delay: max.min(LONGEST), ..self }
    }

    /// How long the lease of [`update_locked`](crate::Repo::update_locked) outlives a holder
    /// that died: 2 seconds by default, and at least 10 ms.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(Duration::from_millis(10), LONGEST), ..self }
    }

    /// The least time that a closure's commit is given, however late it is.
    pub(crate) fn grace(&self) -> Duration {
        (self.deadline / 10).min(Duration::from_secs(1))
    }

    /// The wait after the `losses`th loss. `jitter` is between 0 and 1.
    pub(crate) fn delay(&self, losses: u32, jitter: f32) -> Duration {
        let Some(doublings) = losses.checked_sub(1 + self.prompt_retries) else {
            return Duration::ZERO;
        };
        let full = self.first_delay.saturating_mul(2u32.saturating_pow(doublings));
        full.min(self.max_delay).mul_f64(1.0 - f64::from(jitter) / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_to_its_cap_and_jitter_takes_off_at_most_half() {
        let policy =
            RetryPolicy::default().backoff(Duration::from_millis(10), Duration::from_millis(200));
        let delays =
            |jitter| [1, 2, 3, 5, 6, u32::MAX].map(|n| policy.delay(n, jitter).as_millis());
        assert_eq!(delays(0.0), [10, 20, 40, 160, 200, 200]);
        assert_eq!(delays(1.0), [5, 10, 20, 80, 100, 100]);
    }

    #[test]
    fn the_default_retries_twice_at_once() {
        let delays = [1, 2, 3, 4].map(|n| RetryPolicy::default().delay(n, 0.0).as_millis());
        assert_eq!(delays, [0, 0, 8, 16]);
    }
}
