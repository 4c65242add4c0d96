//! Listing scopes, and erasing one.
//!
//! A scope's own keys share a prefix. The rest of it is in helper keys that all scopes share, and each
//! layer removes its own part of those.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::backend::{Action, Commit, Expected, Operation, Step, Write};
use crate::entity::codec;
use crate::index::Survivors;
use crate::kernel::Topic;
use crate::model::{Error, ErrorKind, HELPER_PREFIX, Key, KeyPrefix, Result, SCOPE_PREFIX, Scope};
use crate::store::{StoreHandle, Upkeep, pages_from};
use crate::{index, request};

/// One commit deletes so many keys, which takes the server about a millisecond.
const KEYS_IN_A_COMMIT: usize = 256;

/// What these requests are counted under.
struct TenantTopic(Arc<Topic>);

impl StoreHandle {
    /// The name of each [scope](Self::scoped) directly within this handle that has any key, once and in
    /// no order. It scans the whole server, and remembers the names that it has given.
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// use futures_util::TryStreamExt;
    /// # #[derive(Versioned, Clone)]
    /// # struct Account { id: u64 }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let store = MemoryStore::new();
    /// store.scoped("acme")?.repository().create(Account { id: 7 }).await?;
    /// assert_eq!(store.scopes().try_collect::<Vec<_>>().await?, ["acme"]);
    ///
    /// store.scoped("acme")?.purge().await?;
    /// assert_eq!(store.scopes().try_next().await?, None);
    /// # Ok(()) }
    /// ```
    pub fn scopes(&self) -> BoxStream<'static, Result<String>> {
        let (namespace, mut given) = (self.context.namespace().clone(), HashSet::default());
        let prefix = namespace.keys_from(&format!("{SCOPE_PREFIX}:"));
        let new_names = move |keys: Vec<Key>| {
            let names =
                keys.iter().filter_map(|key| codec::outermost_scope(namespace.name_of(key)));
            let names = Vec::from_iter(names.filter(|name| given.insert(name.clone())));
            stream::iter(names).map(Ok)
        };
        let pages = pages_from(self.context.clone(), self.tenant_topic(), prefix);
        pages.map_ok(new_names).try_flatten().boxed()
    }

    /// Erases this [scope](Self::scoped) and those within it: their entities, index entries, streams,
    /// delayed messages, dead letters and request keys. It needs to know none of their types, and runs
    /// no `on_write` function.
    ///
    /// It scans the whole server three times, in constant memory, and has no deadline of its own. If it fails or
    /// is cancelled, call it again: [`scopes`](Self::scopes) lists the scope until its entities and their index
    /// entries are gone. It works on a server that is full, except in `WATCH` mode.
    ///
    /// Stop the scope's writers and consumers first. An entity that is written meanwhile is either erased,
    /// or stays with its index entries. A message may be erased without the entity that published it, and
    /// a running consumer creates its empty stream again. Another purge removes all of that.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) on a handle that is in no scope.
    pub async fn purge(&self) -> Result<()> {
        let (context, topic) = (&self.context, self.tenant_topic());
        let namespace = context.namespace();
        if namespace.scope().is_empty() {
            let message = "only a scope can be purged, and not the whole store: use `scoped(name)`";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let upkeep = Upkeep { context, topic: &topic, operation: "purge" };
        let pages = |prefix| pages_from(context.clone(), Arc::clone(&topic), prefix);

        let containing = format!("{HELPER_PREFIX}:");
        let shared = KeyPrefix { containing, ..namespace.root().into() };

        // Indexed entities go with their entries, so that a crash leaves none that `scopes` would miss.
        let mut sites = pin!(pages(shared.clone()));
        while let Some(keys) = sites.try_next().await? {
            for key in &keys {
                index::purge_site(upkeep, key, Survivors::Erase).await?;
            }
        }
        let mut own = pin!(pages(namespace.keys_from("")));
        while let Some(keys) = own.try_next().await? {
            delete(upkeep, keys).await?;
        }
        // An entity that was written meanwhile may have left entries, or may stay and need them.
        let mut shared = pin!(pages(shared));
        while let Some(keys) = shared.try_next().await? {
            for key in &keys {
                index::purge_site(upkeep, key, Survivors::Keep).await?;
            }
            forget_requests(upkeep, &keys).await?;
        }
        Ok(())
    }

    fn tenant_topic(&self) -> Arc<Topic> {
        let topic = || TenantTopic(Arc::new(self.context.new_topic(0, "_tenant")));
        Arc::clone(&self.context.state(topic).0)
    }
}

async fn delete(upkeep: Upkeep<'_>, mut keys: Vec<Key>) -> Result<()> {
    let slot_of = |key: &Key| upkeep.context.kernel.backend.slot_of(key);
    keys.sort_by_cached_key(slot_of);
    let slots = keys.chunk_by(|left, right| slot_of(left) == slot_of(right));
    let chunks = Vec::from_iter(slots.flat_map(|keys| keys.chunks(KEYS_IN_A_COMMIT)));
    let Some(first) = keys.first() else { return Ok(()) };
    let fill = |keys: &&[Key], commit: &mut Commit| {
        for key in *keys {
            commit.writes.push(Write { key: key.clone(), operation: Operation::Delete });
            commit.writes.extend(request::unlisting(upkeep.context, key));
        }
    };
    upkeep.commit(first, &chunks, fill).await.map(drop)
}

/// Removes what recent requests have left of the scope among `keys`, though that would expire in minutes.
/// A receipt can quote an index entry, and a turn has the key of its entity.
async fn forget_requests(upkeep: Upkeep<'_>, keys: &[Key]) -> Result<()> {
    let namespace = upkeep.context.namespace();
    let helper = |key: &Key| {
        let name = key.as_str().strip_prefix(namespace.root())?.strip_prefix(HELPER_PREFIX)?;
        match name.split(':').nth(1)? {
            "receipt" => Some(key.clone().for_string()),
            "turns" => Some(key.clone()),
            _ => None,
        }
    };
    let keys = Vec::from_iter(keys.iter().filter_map(helper));
    let (records, scope) = (upkeep.read(&keys).await?, namespace.scope());
    let is_own = |field: &&[u8]| {
        let field = String::from_utf8_lossy(field);
        field.find(SCOPE_PREFIX).is_some_and(|at| field[at..].starts_with(scope))
    };
    let mut traces = Vec::from_iter(keys.iter().zip(records));
    traces.retain(|(_, record)| match record.as_string() {
        Some(receipt) => String::from_utf8_lossy(receipt).contains(scope),
        None => record.fields().any(|(field, _)| is_own(&field)),
    });
    let Some(&(first, _)) = traces.first() else { return Ok(()) };
    let removals = upkeep.commit(first, &traces, |&(key, ref record), commit| {
        if record.is_string() {
            let expected = Expected { record: record.clone(), scope: Scope::WHOLE };
            return commit.steps.push(Step::new(key.clone(), expected, Action::Delete));
        }
        let fields = record.fields().map(|(field, _)| field).filter(is_own);
        let operations = fields.map(|field| Operation::RemoveField(field.into()));
        commit.writes.extend(operations.map(|operation| Write { key: key.clone(), operation }));
    });
    removals.await.map(drop)
}
