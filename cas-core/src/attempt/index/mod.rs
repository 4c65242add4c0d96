//! Using and looking after the indexes of one type. They are the store's, and serve all its scopes.
//!
//! Entries are written by the commits of their entities, as [`plan`] has it. The other writes here
//! change no entity, so they go straight to the backend and wait for no lock or turn.

mod build;
mod mend;
mod objection;
mod plan;
mod walk;

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Call, Context, Topic};
use crate::backend::index::{Family, Found, IndexKeys, IndexSpec, Lookup};
use crate::backend::{Commit, CommitOutcome, Step};
use crate::entity::Versioned;
use crate::model::{Error, ErrorKind, Key, Record, Result};
pub(crate) use mend::{Mends, Suspect};
pub(super) use objection::refuse_shared_claims;
pub(crate) use walk::{Hit, Round, Walk};

/// A handle on the indexes of one type.
#[derive(Clone)]
pub(crate) struct Indexes {
    context: Context,
    topic: Arc<Topic>,
    family: &'static Family,
}

/// The indexes of a type in one partition.
pub(crate) struct Site {
    /// What the keys of the partition begin with.
    root: String,
    keys: IndexKeys,
}

/// What a store has under way for the indexes of one type.
#[derive(Default)]
pub(super) struct Upkeep {
    opening: Mutex<Option<build::Opening>>,
    /// When expired entries may next be swept. It is far off while they are.
    next_sweep: Mutex<Option<Instant>>,
}

impl Indexes {
    pub fn of<T: Versioned>(context: &Context) -> Result<Self> {
        let (topic, family) = (context.catalog.enter::<T>()?, Family::of::<T>());
        Ok(Self { context: context.clone(), topic, family })
    }

    /// For a type that has planned a write.
    pub(super) fn of_writer(context: &Context, family: &'static Family) -> Self {
        let topic = context.catalog.topic_of(family).expect("a type enters before it writes");
        Self { context: context.clone(), topic, family }
    }

    /// Fails if the indexes cannot be kept, where this store has put the entities.
    pub fn sites(&self) -> Result<Vec<Site>> {
        let namespace = self.context.namespace().outermost();
        let statuses = namespace.keys_everywhere(IndexKeys::status_key("", self.family).as_str());
        let site = |status| {
            let root = namespace.root_of(status);
            Site { root: root.into(), keys: IndexKeys::new(root, self.family) }
        };
        let sites: Vec<Site> = statuses.iter().map(site).collect();
        self.context.check_indexable(self.family, &sites[0].keys.entries)?;
        Ok(sites)
    }

    /// The record under each key.
    pub async fn read(&self, keys: &[Key]) -> Result<Vec<Record>> {
        self.begin("find")?.read_all(keys).await
    }

    /// The records under the first keys, as many as fit in one read.
    async fn read_ahead(&self, keys: &[Key]) -> Result<Vec<Record>> {
        self.begin("find")?.read_ahead(keys).await?.into_iter().collect()
    }

    /// A copy for work that serves every caller, and so follows the settings of none.
    fn for_upkeep(&self) -> Self {
        let mut context = self.context.outermost();
        (context.policy, context.replicas) = (context.settings.policy, context.settings.replicas);
        Self { context, ..self.clone() }
    }

    fn begin(&self, operation: &'static str) -> Result<Call<'_>> {
        Call::begin(&self.context, &self.topic, operation, self.family.name.into())
    }

    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Result<Vec<Found>> {
        self.begin("find")?.query(|| self.context.engine.backend.look_up(lookups)).await
    }

    /// Fails if `index` is given, and is not built wherever the lookups go.
    async fn look_up_in(
        &self,
        index: Option<&IndexSpec>,
        lookups: &[Lookup<'_>],
    ) -> Result<Vec<Found>> {
        let unbuilt = |found: &[Found]| {
            index.filter(|index| !found.iter().all(|it| it.status.has_built(index.id)))
        };
        let mut found = self.look_up(lookups).await?;
        if unbuilt(&found).is_some() {
            Box::pin(self.open()).await?;
            found = self.look_up(lookups).await?;
        }
        unbuilt(&found).map_or(Ok(found), |index| Err(self.not_built(index)))
    }

    /// Commits each step by itself. All are safe to repeat, so one in doubt counts as not sent.
    async fn commit(&self, steps: Vec<Step>, deadline: Instant) -> Vec<Result<CommitOutcome>> {
        let backend = &self.context.engine.backend;
        let mut steps: Vec<_> = steps
            .into_iter()
            .enumerate()
            .map(|(at, it)| (backend.shard_of(&it.key), at, it))
            .collect();
        steps.sort_by_key(|(shard, ..)| *shard);
        let (places, commits): (Vec<_>, Vec<_>) = steps
            .into_iter()
            .map(|(shard, at, it)| ((shard, at), Commit::new([it], deadline)))
            .unzip();
        let mut rest = &commits[..];
        let batches = places.chunk_by(|left, right| left.0 == right.0).map(|batch| {
            backend.commit(rest.split_off(..batch.len()).unwrap_or_default(), self.context.replicas)
        });
        let outcomes = join_all(Vec::from_iter(batches)).await.into_iter().flatten();
        let mut outcomes: Vec<_> = places.iter().map(|(_, at)| at).zip(outcomes).collect();
        outcomes.sort_by_key(|(at, _)| **at);
        let without_doubt = |error: Error| match error.may_have_written() {
            true => Error::new(ErrorKind::Unavailable, error.message()).caused_by(error),
            false => error,
        };
        outcomes.into_iter().map(|(_, outcome)| outcome.map_err(without_doubt)).collect()
    }

    fn not_built(&self, index: &IndexSpec) -> Error {
        let message = format!(
            "index `{}` of `{}` is not built, since it is new to these entities, a program without \
             it has written one, or it was evicted: run `migrate` once every writer has it",
            index.name, self.family.name,
        );
        Error::new(ErrorKind::Configuration, message)
    }
}

impl Context {
    /// Fails unless the indexes of `family` can commit with `key`, and can see every rival of a claim.
    fn check_indexable(&self, family: &Family, key: &Key) -> Result<()> {
        let (backend, name) = (&self.engine.backend, family.name);
        let status = IndexKeys::status_key(self.namespace().root_of(key), family);
        let is_spread = self.namespace().partitions().is_some_and(|count| count > 1);
        let is_untagged = |index: &&IndexSpec| index.is_unique && !index.is_within_tag;
        let untagged = || family.indexes.iter().find(is_untagged);
        let message = if is_spread && let Some(index) = untagged() {
            format!(
                "`{}` of `{name}` cannot be unique across partitions: put the `prefix` in braces, \
                 which keeps the type in one, or include a `hash_tag` field in the constraint",
                index.name,
            )
        } else if backend.slot_of(&status) == backend.slot_of(key) {
            return Ok(());
        } else if let Some(index) = untagged() {
            format!(
                "`{}` of `{name}` can be unique only in one Cluster slot: put the `prefix` or the \
                 namespace in braces, or use `Settings::partitions` and include a `hash_tag` field in \
                 the constraint",
                index.name,
            )
        } else {
            format!(
                "the indexes of `{name}` must be in the Cluster slot of its entities: use \
                 `Settings::partitions`, or put the `prefix` or the namespace in braces"
            )
        };
        Err(Error::new(ErrorKind::Configuration, message))
    }
}
