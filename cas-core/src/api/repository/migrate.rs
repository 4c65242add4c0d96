//! A store's own migration: each key that a scan finds is read once, and written if it is behind.

use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::Repo;
use super::migration::{Fate, Migration, Progress, Tally, renew};
use super::shorthand::BULK_WINDOW;
use crate::attempt::{Plan, Planner};
use crate::engine::Guess;
use crate::entity::{Expiry, Versioned, codec};
use crate::model::{Key, Result};

/// The records under way take about this much, going by the largest of late.
const BYTES_UNDER_WAY: usize = 32 << 20;

impl<T: Versioned> Repo<T> {
    pub(super) async fn migrate_keys(&self, progress: Progress<'_>) -> Result<Migration> {
        let mut keys = pin!(self.keys().fuse());
        let (mut tally, mut under_way) = (Tally::new::<T>(progress), FuturesUnordered::new());
        let mut window = Window::new(self.store.context.settings.max_waiting_calls);
        loop {
            let has_room = under_way.len() < window.len && !keys.is_done();
            let next = match (has_room, under_way.is_empty()) {
                (false, true) => return Ok(tally.finish()),
                (false, false) => Either::Right(under_way.next().await),
                (true, true) => Either::Left(keys.next().await),
                (true, false) => match select(keys.next(), under_way.next()).await {
                    Either::Left((key, _)) => Either::Left(key),
                    Either::Right((done, _)) => Either::Right(done),
                },
            };
            match next {
                Either::Left(Some(key)) => under_way.push(self.migrate_key(key?)),
                Either::Right(Some((fate, size))) => {
                    window.note(size);
                    tally.count(fate)?;
                }
                Either::Left(None) | Either::Right(None) => {}
            }
        }
    }

    /// Also gives the size of the record.
    async fn migrate_key(&self, key: Key) -> (Result<Fate>, usize) {
        let claim = codec::claim::<T>(self.store.context.prefix_of(&key), &key);
        let (mut fate, mut size) = (Fate::Passed, 0);
        let plan = |planner: &mut Planner<'_>| {
            (fate, size) = (Fate::Passed, planner.record().size());
            if planner.record().is_absent() || !planner.admits::<T>(claim)? {
                return Ok(Plan::nothing());
            }
            let plan = planner.decide(renew::<T>)?;
            fate = if plan.writes() { Fate::Rewritten } else { Fate::Current };
            Ok(plan)
        };
        let done =
            async { self.begin("migrate", key)?.update(Guess::Nothing, Expiry::Keep, plan).await };
        (done.await.map(|_| fate), size)
    }
}

/// How many records may be under way. It starts small, since their sizes are not known yet.
struct Window {
    len: usize,
    /// Leaves room for live traffic.
    most: usize,
}

impl Window {
    fn new(max_waiting_calls: usize) -> Self {
        Self { len: 1, most: (max_waiting_calls / 2).clamp(1, BULK_WINDOW) }
    }

    fn note(&mut self, record_size: usize) {
        let fitting = BYTES_UNDER_WAY / record_size.max(1);
        self.len = (self.len + 1).min(fitting).clamp(1, self.most);
    }
}
