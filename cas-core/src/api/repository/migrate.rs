//! A store's own migration: each key that a scan finds is read once, and written if it is behind.
//! The entries of an indexed type are stored afresh on the way.

use std::future::ready;
use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::stream::{self, FuturesUnordered, Stream, StreamExt, TryStreamExt};

use super::Repo;
use super::migration::{BYTES_UNDER_WAY, Fate, Migration, ProgressCallback, Tally, renew};
use super::shorthand::BULK_WINDOW;
use crate::entity::codec::{self, KeyKind};
use crate::entity::{Family, Versioned};
use crate::index::Indexes;
use crate::model::{Error, ErrorKind, Key, Record, Result};
use crate::store::{EntityCall, Pager, Plan, Planner, keys_from};

/// A key that a scan has found, and what was under it.
type Scanned = (Key, KeyKind, Result<Record>);

impl<T: Versioned> Repo<T> {
    pub(super) async fn migrate_all(&self, progress: ProgressCallback<'_>) -> Result<Migration> {
        let (context, family) = (&self.store.context, Family::of::<T>());
        let (indexes, mut tally) = (Indexes::of::<T>(&self.store)?, Tally::new::<T>(progress));
        let own_keys = keys_from(
            context.clone(),
            &self.entity_type()?.topic,
            family,
            &codec::keys_begin::<T>(""),
        );
        if family.indexes.is_empty() {
            self.migrate_keys(own_keys, &mut tally).await?;
            if indexes.had_any().await? {
                indexes.audit(None, |error, holder| tally.count_duplicate(error, holder)).await?;
                indexes.forget().await?;
            }
            return Ok(tally.finish());
        }

        indexes.await_opening().await?;
        let (build, scope) = (indexes.begin_build().await?, context.namespace().scope());
        // An index serves every scope, so it is not built until it has them all.
        let audited = if scope.is_empty() || !build.is_needless(&indexes) {
            self.migrate_keys(indexes.keys_in_every_scope(), &mut tally).await?;
            None
        } else {
            self.migrate_keys(own_keys, &mut tally).await?;
            Some(scope)
        };
        indexes.audit(audited, |error, holder| tally.count_duplicate(error, holder)).await?;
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
    ) -> impl Stream<Item = Result<Scanned>> + Send {
        // An entity of another scope is only indexed.
        let is_wanted = |(key, _): &(Key, KeyKind)| {
            ready(!T::SCHEMA.indexes.is_empty() || self.store.context.other_scope_of(key).is_none())
        };
        let start =
            (Box::pin(keys.try_filter(is_wanted).fuse()), Vec::new(), Pager::new(BULK_WINDOW));
        let reads =
            stream::try_unfold(start, move |(mut keys, mut unread, mut pager)| async move {
                let count = pager.next_round();
                while unread.len() < count
                    && let Some(key) = keys.try_next().await?
                {
                    unread.push(key);
                }
                let named = Vec::from_iter(unread.iter().take(count).map(|(key, _)| key.clone()));
                let Some(first) = named.first().cloned() else { return Result::Ok(None) };
                let records = self.begin("migrate", first)?.call.read_ahead(&named).await?;
                pager.note(records.iter().flatten());
                let read = unread.drain(..records.len()).zip(records);
                let found =
                    Vec::from_iter(read.map(|((key, kind), record)| Ok((key, kind, record))));
                Ok(Some((stream::iter(found), (keys, unread, pager))))
            });
        reads.try_flatten()
    }

    async fn migrate_key(&self, (key, key_kind, record): Scanned) -> Result<Fate> {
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
            if is_indexed { planner.refreshing(plan) } else { Ok(plan) }
        };
        EntityCall::begin(context, self.entity_type()?, "migrate", key)?
            .update_from(record?, plan)
            .await?;
        Ok(fate)
    }
}
