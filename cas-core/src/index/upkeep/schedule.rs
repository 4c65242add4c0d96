//! When a store next sweeps the indexes of a type.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A store that uses the indexes sweeps this often.
const PAUSE: Duration = Duration::from_secs(1);
/// It also sweeps once it has created so many entities for each site that it last swept. On a full server
/// each of them evicts another, so sweeping must keep pace with them and not with the clock.
const ARRIVALS: usize = 128;
/// A sweep that found nothing is followed by a rest of this many times its length.
const REST: u32 = 10;
/// Another sweep may start beside one that has taken this long, since its runtime may be gone.
const LONGEST_SWEEP: Duration = Duration::from_secs(60);
/// A sweep also records which indexes are in use, and retires others, this often at most.
const REVIEW_PAUSE: Duration = Duration::from_secs(600);
/// A store that has created so many entities starts any build that is needed, while that is still short.
const ARRIVALS_BEFORE_BUILD: usize = 2048;

#[derive(Default)]
pub(in crate::index) struct SweepSchedule(Mutex<SweepTimes>);

/// `None` is a time that has come.
#[derive(Default)]
struct SweepTimes {
    earliest: Option<Instant>,
    latest: Option<Instant>,
    review: Option<Instant>,
    arrivals: usize,
    arrivals_needed: usize,
    all_arrivals: usize,
    has_started_build: bool,
}

impl SweepSchedule {
    /// Says whether the caller is to start a sweep.
    pub(super) fn begin_if_due(&self, is_arrival: bool) -> bool {
        let (now, mut times) = (Instant::now(), self.0.lock());
        times.arrivals += usize::from(is_arrival);
        times.all_arrivals = times.all_arrivals.saturating_add(usize::from(is_arrival));
        let is_due = times.earliest <= Some(now)
            && (times.latest <= Some(now) || times.arrivals >= times.arrivals_needed);
        if is_due {
            (times.earliest, times.arrivals) = (Some(now + LONGEST_SWEEP), 0);
        }
        is_due
    }

    /// `lifetime` is that of an unused index, within which a use must be recorded several times.
    pub(super) fn review_if_due(&self, lifetime: Duration) -> bool {
        let (now, mut times) = (Instant::now(), self.0.lock());
        let is_due = times.review <= Some(now);
        if is_due {
            times.review = Some(now + REVIEW_PAUSE.min(lifetime / 4));
        }
        is_due
    }

    /// It is due only once, since a build that fails would otherwise scan the server again and again.
    pub(super) fn build_if_due(&self) -> bool {
        let mut times = self.0.lock();
        times.all_arrivals >= ARRIVALS_BEFORE_BUILD
            && !std::mem::replace(&mut times.has_started_build, true)
    }

    /// Ends a sweep that `began` then, and that found something to do at so many `sites`.
    pub(super) fn end(&self, began: Instant, sites: usize) {
        let (now, mut times) = (Instant::now(), self.0.lock());
        let rest = if sites == 0 { PAUSE.min(REST * (now - began)) } else { Duration::ZERO };
        (times.earliest, times.latest) = (Some(now + rest), Some(now + PAUSE));
        times.arrivals_needed = ARRIVALS * sites.max(1);
    }
}
