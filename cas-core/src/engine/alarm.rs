//! One timer in place of many.
//!
//! Nearly every wait is over within a round trip, long before its deadline, and setting a timer
//! would cost more than the rest of it. So a wait relies on its store's alarm, and sets a timer only
//! if it is still there when that rings.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep_until};

const RINGS_AFTER: Duration = Duration::from_millis(100);

/// Is told when the alarm rings.
pub(super) trait Sleeper: Send + Sync {
    fn rouse(&self);
}

/// It is set only while it is in use, so an idle store has no task.
#[derive(Default)]
pub(super) struct Alarm(Mutex<Option<Setting>>);

struct Setting {
    at: Instant,
    runtime: runtime::Id,
    sleepers: Vec<Weak<dyn Sleeper>>,
}

impl Alarm {
    /// When `sleeper` will be roused. It will not if the alarm depends on another runtime, which
    /// nobody may be driving.
    pub fn watch(
        self: &Arc<Self>,
        runtime: &Handle,
        sleeper: Weak<dyn Sleeper>,
    ) -> Option<Instant> {
        let mut setting = self.0.lock();
        let Some(Setting { at, runtime: owner, sleepers }) = &mut *setting else {
            let at = Instant::now() + RINGS_AFTER;
            *setting = Some(Setting { at, runtime: runtime.id(), sleepers: vec![sleeper] });
            drop(setting);
            let bell = Bell(Arc::clone(self));
            runtime.spawn(async move {
                sleep_until(at).await;
                drop(bell);
            });
            return Some(at);
        };
        if *owner != runtime.id() {
            return None;
        }
        if sleepers.len() == sleepers.capacity() {
            sleepers.retain(|sleeper| sleeper.strong_count() > 0);
            sleepers.reserve(sleepers.len());
        }
        sleepers.push(sleeper);
        Some(*at)
    }
}

/// Rings as it is dropped, so that happens even if its runtime shuts down.
struct Bell(Arc<Alarm>);

impl Drop for Bell {
    fn drop(&mut self) {
        let setting = self.0.0.lock().take();
        let sleepers = setting.into_iter().flat_map(|setting| setting.sleepers);
        sleepers.filter_map(|sleeper| sleeper.upgrade()).for_each(|sleeper| sleeper.rouse());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sleeper for () {
        fn rouse(&self) {}
    }

    #[tokio::test]
    async fn sleepers_that_have_gone_are_forgotten() {
        let alarm = Arc::<Alarm>::default();
        for _ in 0..10_000 {
            alarm.watch(&Handle::current(), Arc::downgrade(&Arc::new(())) as _);
        }
        assert!(alarm.0.lock().as_ref().unwrap().sleepers.len() < 10);
    }
}
