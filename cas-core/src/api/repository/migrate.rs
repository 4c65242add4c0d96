//! A store's own migration: each key that a scan finds is read once, and written if it is behind.
//! The entries of an indexed type are stored afresh on the way.

use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt, TryStreamExt};

use super::Repo;
use super::migration::{BYTES_UNDER_WAY, Fate, Migration, ProgressCallback, Reach, Tally, renew};
use super::shorthand::BULK_WINDOW;
use crate::entity::codec::{self, KeyKind};
use crate::entity::{Family, Versioned};
use crate::index::Indexes;
use crate::model::{Key, Record, Result};
use crate::store::{EntityCall, Pager, Plan, Planner, keys_from};

/// A key that a scan has found, and what was under it.
struct Scanned {
    key: Key,
    kind: KeyKind,
    /// An error if it could not be read, or does not fit its indexes.
    record: Result<Record>,
    /// The first of each round has the number of entities that were given other entries in it.
    reindexed: u64,
}

impl<T: Versioned> Repo<T> {
    pub(super) async fn migrate_in(
        &self,
        reach: Reach,
        progress: ProgressCallback<'_>,
    ) -> Result<Migration> {
        let (context, family) = (&self.store.context, Family::of::<T>());
        let (indexes, mut tally) = (Indexes::of::<T>(&self.store)?, Tally::new::<T>(progress));
        indexes.prepare().await?;
        indexes.retire_unused().await?;

        // The store itself mends the indexes of every scope, even where it rewrites nothing.
        let (namespace, start) = (context.namespace(), codec::keys_begin::<T>(""));
        let is_wide = reach == Reach::ScopesWithin || namespace.scope().is_empty();
        let prefix = match reach == Reach::ScopesWithin || is_wide && !family.indexes.is_empty() {
            true => namespace.keys_within(&start),
            false => namespace.keys_from(&start),
        };
        let keys = keys_from(context.clone(), &self.entity_type()?.topic, family, prefix);
        self.migrate_keys(keys, &indexes, reach, &mut tally).await?;
        if indexes.are_kept().await? {
            indexes.audit(is_wide, |error| tally.count_duplicate(error)).await?;
        }
        Ok(tally.finish())
    }

    async fn migrate_keys(
        &self,
        keys: impl Stream<Item = Result<(Key, KeyKind)>> + Send,
        indexes: &Indexes,
        reach: Reach,
        tally: &mut Tally<'_>,
    ) -> Result<()> {
        let (mut records, mut under_way) =
            (pin!(self.read_keys(keys, indexes).fuse()), FuturesUnordered::new());
        // This leaves room for live traffic.
        let most = (self.store.context.settings().max_waiting_calls / 2).clamp(1, BULK_WINDOW);
        let mut bytes = 0;
        loop {
            let has_room = under_way.len() < most && bytes < BYTES_UNDER_WAY && !records.is_done();
            let next = match (has_room, under_way.is_empty()) {
                (false, true) => return Ok(()),
                (false, false) => Either::Right(under_way.next().await),
                (true, true) => Either::Left(records.next().await),
                (true, false) => match select(records.next(), under_way.next()).await {
                    Either::Left((found, _)) => Either::Left(found),
                    Either::Right((done, _)) => Either::Right(done),
                },
            };
            match next {
                Either::Left(Some(found)) => {
                    let found = found?;
                    let size = found.record.as_ref().map_or(0, Record::size);
                    bytes += size;
                    tally.count_reindexed(found.reindexed);
                    under_way.push(async move { (self.migrate_key(found, reach).await, size) });
                }
                Either::Right(Some((fate, size))) => {
                    bytes -= size;
                    tally.count(fate)?;
                }
                Either::Left(None) | Either::Right(None) => {}
            }
        }
    }

    /// Each key with its record, from reads that are bounded in bytes.
    fn read_keys(
        &self,
        keys: impl Stream<Item = Result<(Key, KeyKind)>> + Send,
        indexes: &Indexes,
    ) -> impl Stream<Item = Result<Scanned>> + Send {
        let start = (Box::pin(keys.fuse()), Vec::new(), Pager::new(BULK_WINDOW));
        let reads =
            stream::try_unfold(start, move |(mut keys, mut unread, mut pager)| async move {
                let count = pager.next_round();
                while unread.len() < count
                    && let Some(key) = keys.try_next().await?
                {
                    unread.push(key);
                }
                let named = Vec::from_iter(unread.iter().take(count).map(|(key, _)| key.clone()));
                if named.is_empty() {
                    return Result::Ok(None);
                }
                let records = self.read_found("migrate", &named).await?;
                pager.note(records.iter().flatten());
                let scanned = |((key, kind), record)| Scanned { key, kind, record, reindexed: 0 };
                let mut found =
                    Vec::from_iter(unread.drain(..records.len()).zip(records).map(scanned));
                if !T::SCHEMA.indexes.is_empty() {
                    reindex(indexes, &mut found).await?;
                }
                Ok(Some((stream::iter(found.into_iter().map(Ok)), (keys, unread, pager))))
            });
        reads.try_flatten()
    }

    async fn migrate_key(
        &self,
        Scanned { key, kind, record, .. }: Scanned,
        reach: Reach,
    ) -> Result<Fate> {
        let own = &self.store.context;
        let other = own.other_scope_of(&key);
        let is_rewritten = other.is_none() || reach == Reach::ScopesWithin;
        let mut fate = Fate::Passed;
        let plan = |planner: &mut Planner<'_>| {
            fate = Fate::Passed;
            if planner.record().is_absent() || !planner.admits::<T>(kind)? {
                return Ok(Plan::nothing());
            }
            let plan = if is_rewritten { planner.decide(renew::<T>)? } else { Plan::nothing() };
            fate = if plan.writes() { Fate::Rewritten } else { Fate::Current };
            Ok(plan)
        };
        EntityCall::begin(other.as_ref().unwrap_or(own), self.entity_type()?, "migrate", key)?
            .update_from(record?, plan)
            .await?;
        Ok(fate)
    }
}

/// Stores the entries of one round of entities afresh.
async fn reindex(indexes: &Indexes, round: &mut [Scanned]) -> Result<()> {
    let read =
        round.iter().filter_map(|it| Some((it.key.clone(), it.kind, it.record.clone().ok()?)));
    let mended = indexes.refresh(read.collect()).await?;
    round.iter_mut().take(1).for_each(|first| first.reindexed = mended.changed);
    for problem in mended.problems {
        if let Some(found) = round.iter_mut().find(|it| Some(&it.key) == problem.key()) {
            found.record = Err(problem);
        }
    }
    Ok(())
}
