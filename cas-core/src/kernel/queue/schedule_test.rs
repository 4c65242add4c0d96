//! Explores the schedules of calls that queue for locks. A lost wake-up shows as a deadlock, since
//! there is neither a deadline nor a sweeper here to hide it.

use std::mem;
use std::sync::Arc;

use shuttle::future::{block_on, spawn, yield_now};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::Mutex;
use shuttle::{Config, Runner};
use tokio::time::Instant;

use super::locks::{Lock, Manner, Queues, Waiter};
use crate::kernel::merge::{KeyId, Tick};

const KEYS: usize = 3;

#[derive(Default)]
struct Shared {
    queues: Queues,
    /// The keys on which a closure is running.
    running: [bool; KEYS],
}

/// As the kernel does, this wakes waiters only once it has unlocked.
fn with<R>(shared: &Mutex<Shared>, operation: impl FnOnce(&mut Shared) -> R) -> R {
    let mut guard = shared.lock().unwrap();
    let (result, woken) = (operation(&mut guard), mem::take(&mut guard.queues.woken));
    drop(guard);
    shuttle::thread::yield_now();
    woken.iter().for_each(|waiter| waiter.notify_one());
    result
}

async fn call(shared: Arc<Mutex<Shared>>, call: Tick) {
    let mut random = thread_rng();
    let wanted = random.gen_range(1..1 << KEYS);
    let keys: Vec<KeyId> = (0..KEYS).filter(|key| wanted >> key & 1 == 1).map(KeyId).collect();
    let manner = if random.gen_bool(0.5) { Manner::InOrder } else { Manner::Overtaking };
    // A call can be dropped as it waits, or just after it was woken.
    let (mut patience, leaves_once_woken) = (random.gen_range(0..6), random.gen_bool(0.5));
    let lock = Lock { call, until: Instant::now(), is_lease: random.gen_bool(0.3) };
    let mut waiter = Waiter::default();
    let has_lock = loop {
        if with(&shared, |it| it.queues.take_or_wait(&keys, lock, manner, &mut waiter)) {
            break true;
        } else if patience > 0 || leaves_once_woken {
            waiter.bell.notified().await;
        }
        if patience == 0 {
            break false;
        }
        patience -= 1;
    };
    if has_lock {
        for is_running in [true, false] {
            with(&shared, |it| {
                for key in &keys {
                    assert_ne!(mem::replace(&mut it.running[key.0], is_running), is_running);
                }
            });
            yield_now().await;
        }
    }
    with(&shared, |it| keys.iter().for_each(|&key| it.queues.release(key, call)));
}

#[test]
fn every_call_gets_its_locks_alone_or_leaves_under_any_schedule() {
    Runner::new(RandomScheduler::new_from_seed(7, 3000), Config::default()).run(|| {
        let shared = Arc::new(Mutex::new(Shared::default()));
        (0..KEYS).for_each(|key| with(&shared, |it| it.queues.open(KeyId(key))));
        let calls: Vec<_> = (1..=5).map(|id| spawn(call(Arc::clone(&shared), id))).collect();
        calls.into_iter().for_each(|call| block_on(call).unwrap());
        assert!(!with(&shared, |it| (0..KEYS).any(|key| it.queues.is_wanted(KeyId(key)))));
    });
}
