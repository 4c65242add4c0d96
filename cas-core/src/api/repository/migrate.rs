//! A store's own migration: each key that a scan finds is read once, and written if it is behind.
//! The entries of an indexed type are stored afresh on the way.

use std::future::ready;
use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt, TryStreamExt};

use super::Repo;
use super::audit::audit;
use super::migration::{BYTES_UNDER_WAY, Fate, Migration, Progress, Tally, renew};
use super::shorthand::BULK_WINDOW;
use crate::attempt::index::Indexes;
use crate::attempt::{Call, Plan, Planner, keys_from};
use crate::entity::Versioned;
use crate::entity::codec::{self, KeyKind};
use crate::entity::index::Family;
use crate::model::{Error, ErrorKind, Key, Record, Result, Span};

/// A read asks for about this many bytes, going by the largest record of the read before.
const READ_BYTES: usize = 4 << 20;
/// The first read knows no sizes.
const FIRST_KEYS: usize = 16;

/// A key that a scan has found, and what was under it.
type Found = (Key, KeyKind, Result<Record>);

impl<T: Versioned> Repo<T> {
    pub(super) async fn migrate_all(&self, progress: Progress<'_>) -> Result<Migration> {
        let (context, family) = (&self.store.context, Family::of::<T>());
        let (indexes, mut tally) = (Indexes::of::<T>(context)?, Tally::new::<T>(progress));
        let own_keys =
            keys_from(context.clone(), self.topic()?, family, &codec::keys_begin::<T>(""));
        if family.indexes.is_empty() {
            self.migrate_keys(own_keys, &mut tally).await?;
            if indexes.had_any().await? {
                audit(&indexes, family, Span::all(), &mut tally).await?;
                indexes.forget().await?;
            }
            return Ok(tally.finish());
        }

        indexes.await_opening().await?;
        let (build, scope) = (indexes.begin_build().await?, context.namespace().scope());
        // An index serves every scope, so it is not built until it has them all.
        let span = if scope.is_empty() || !build.is_needless(&indexes) {
            self.migrate_keys(indexes.keys_in_every_scope(), &mut tally).await?;
            Span::all()
        } else {
            self.migrate_keys(own_keys, &mut tally).await?;
            Span::of_scope(scope)
        };
        audit(&indexes, family, span, &mut tally).await?;
        if !tally.has_gaps && !indexes.finish_build(&build).await? {
            let message = format!(
                "an index of `{}` was spoilt while it was being built, by a program that lacks it, by \
                 eviction or by a failover: run `migrate` again once every writer has it",
                family.name,
            );
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        Ok(tally.finish())
    }

    async fn migrate_keys(
        &self,
        keys: impl Stream<Item = Result<(Key, KeyKind)>> + Send,
        tally: &mut Tally<'_>,
    ) -> Result<()> {
        let (mut records, mut under_way) =
            (pin!(self.read_keys(keys).fuse()), FuturesUnordered::new());
        // This leaves room for live traffic.
        let most = (self.store.context.settings.max_waiting_calls / 2).clamp(1, BULK_WINDOW);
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
                    let size = found.2.as_ref().map_or(0, Record::size);
                    bytes += size;
                    under_way.push(async move { (self.migrate_key(found).await, size) });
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
    ) -> impl Stream<Item = Result<Found>> + Send {
        // An entity of another scope is only indexed.
        let is_wanted = |(key, _): &(Key, KeyKind)| {
            ready(!T::SCHEMA.indexes.is_empty() || self.store.context.other_scope_of(key).is_none())
        };
        let start = (Box::pin(keys.try_filter(is_wanted).fuse()), Vec::new(), FIRST_KEYS);
        let reads = stream::try_unfold(start, move |(mut keys, mut unread, count)| async move {
            while unread.len() < count
                && let Some(key) = keys.try_next().await?
            {
                unread.push(key);
            }
            let named = Vec::from_iter(unread.iter().take(count).map(|(key, _)| key.clone()));
            let Some(first) = named.first().cloned() else { return Result::Ok(None) };
            let records = self.begin("migrate", first)?.read_ahead(&named).await?;
            let largest = records.iter().flatten().map(Record::size).max().unwrap_or_default();
            let count = (READ_BYTES / largest.max(1)).clamp(1, BULK_WINDOW.min(4 * count));
            let read = unread.drain(..records.len()).zip(records);
            let found = Vec::from_iter(read.map(|((key, kind), record)| Ok((key, kind, record))));
            Ok(Some((stream::iter(found), (keys, unread, count))))
        });
        reads.try_flatten()
    }

    async fn migrate_key(&self, (key, key_kind, record): Found) -> Result<Fate> {
        let (own, is_indexed) = (&self.store.context, !T::SCHEMA.indexes.is_empty());
        let other = own.other_scope_of(&key);
        let (context, is_own) = (other.as_ref().unwrap_or(own), other.is_none());
        let mut fate = Fate::Passed;
        let plan = |planner: &mut Planner<'_>| {
            fate = Fate::Passed;
            if planner.record().is_absent() || !planner.admits::<T>(key_kind)? {
                return Ok(Plan::nothing());
            }
            let plan = if is_own { planner.decide(renew::<T>)? } else { Plan::nothing() };
            fate = if plan.writes() { Fate::Rewritten } else { Fate::Current };
            if is_indexed { planner.with_entries(plan) } else { Ok(plan) }
        };
        Call::begin(context, self.topic()?, "migrate", key)?.update_from(record?, plan).await?;
        Ok(fate)
    }
}
