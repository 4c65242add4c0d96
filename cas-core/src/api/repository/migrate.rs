//! A store's own migration: each key that a scan finds is read once, and written if it is behind.
//! The entries of an indexed type are stored afresh on the way.

use std::pin::pin;

use futures_util::future::{Either, select};
use futures_util::stream::{FuturesUnordered, Stream, StreamExt};

use super::Repo;
use super::audit::audit;
use super::migration::{Fate, Migration, Progress, Tally, renew};
use super::shorthand::BULK_WINDOW;
use crate::attempt::index::Indexes;
use crate::attempt::{Call, Plan, Planner, keys_from};
use crate::engine::Guess;
use crate::entity::codec::{self, KeyKind};
use crate::entity::index::Family;
use crate::entity::{Expiry, Versioned};
use crate::model::{Error, ErrorKind, Key, Result, Span};

/// The records under way take about this much, going by the largest of late.
const BYTES_UNDER_WAY: usize = 32 << 20;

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
        let (mut keys, mut under_way) = (pin!(keys.fuse()), FuturesUnordered::new());
        let mut window = Window::new(self.store.context.settings.max_waiting_calls);
        loop {
            let has_room = under_way.len() < window.len && !keys.is_done();
            let next = match (has_room, under_way.is_empty()) {
                (false, true) => return Ok(()),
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

    /// An entity of another scope is only indexed. This also gives the size of the record.
    async fn migrate_key(&self, (key, key_kind): (Key, KeyKind)) -> (Result<Fate>, usize) {
        let (own, is_indexed) = (&self.store.context, !T::SCHEMA.indexes.is_empty());
        let other = own.other_scope_of(&key);
        let (context, is_own) = (other.as_ref().unwrap_or(own), other.is_none());
        if !is_own && !is_indexed {
            return (Ok(Fate::Passed), 0);
        }
        let (mut fate, mut size) = (Fate::Passed, 0);
        let plan = |planner: &mut Planner<'_>| {
            (fate, size) = (Fate::Passed, planner.record().size());
            if planner.record().is_absent() || !planner.admits::<T>(key_kind)? {
                return Ok(Plan::nothing());
            }
            let plan = if is_own { planner.decide(renew::<T>)? } else { Plan::nothing() };
            fate = if plan.writes() { Fate::Rewritten } else { Fate::Current };
            if is_indexed { planner.with_entries(plan) } else { Ok(plan) }
        };
        let done = async {
            let mut call = Call::begin(context, self.topic()?, "migrate", key)?;
            call.update(Guess::Nothing, Expiry::Keep, plan).await
        };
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
