//! Finding entities by an index.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cursor::{self, Cursor};
use super::matches::{LARGEST_ROUND, Match, Matches};
use super::walk::Round;
use super::{Indexes, Selection};
use crate::backend::Span;
use crate::entity::Versioned;
use crate::kernel::Topic;
use crate::model::{Error, ErrorKind, Result, Stored};
use crate::store::{Context, StoreHandle};

/// A page that falls short asks for spare entries, this many times more in each round. Beyond
/// [`FEW_SPARE`] of them, it reads no more than is safe to read ahead.
const GROWTH: usize = 4;
const FEW_SPARE: usize = 16;

/// A query that [`Repository::find`](crate::Repository::find) has begun.
///
/// Entities come in the order of the index, and those with equal values in the order of their keys.
/// Each one matches the query as it is returned. One that matches throughout, and whose indexed values
/// do not change, comes exactly once, in a stream and across pages. No result is a snapshot.
///
/// ```
/// use cas_core::{MemoryStore, Repository, Versioned};
///
/// #[derive(Versioned, Clone)]
/// struct Order { id: u64, #[versioned(index)] cents: i64 }
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// let orders = MemoryStore::new().repository::<Order>();
/// orders.put_many((1..=5).map(|id| Order { id, cents: 100 * id as i64 })).await;
///
/// let dear = || orders.find(Order::INDEXES.cents.range(300..)).descending();
/// assert_eq!(dear().count().await?, 3);
/// let first = dear().page(2).await?;
/// let second = dear().after(first.next).page(2).await?;
/// assert_eq!((second.items[0].value.cents, second.next), (300, None));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Configuration`](ErrorKind::Configuration) if the index is not built, which
/// [`migrate`](crate::Repository::migrate) does, and [`InvalidInput`](ErrorKind::InvalidInput) for a
/// cursor that is not of this query.
#[derive(Clone)]
#[must_use]
pub struct Query<T> {
    store: Result<StoreHandle>,
    selection: Selection<T>,
    descending: bool,
    after: Option<Cursor>,
}

/// Some results of a [`Query`].
///
/// With serde it is `{"items": [..], "next": ..}`, so a handler can return it as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    /// As many as were asked for, unless they are the last.
    pub items: Vec<Stored<T>>,
    /// Where the next page begins, unless nothing follows.
    pub next: Option<Cursor>,
}

impl<T: Versioned> Query<T> {
    /// The most entities in a page.
    pub const MAX_PAGE: usize = 10_000;

    pub(crate) fn new(store: Result<StoreHandle>, selection: Selection<T>) -> Self {
        Self { store, selection, descending: false, after: None }
    }

    /// Gives the highest values first.
    pub fn descending(self) -> Self {
        Self { descending: true, ..self }
    }

    /// Leaves out the entities up to `cursor`, which is the `next` of a page. `None` leaves out none.
    pub fn after(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { after: cursor.into(), ..self }
    }

    /// The first entity, if any matches.
    pub fn first(self) -> BoxFuture<'static, Result<Option<Stored<T>>>> {
        Box::pin(async { Ok(self.page(1).await?.items.pop()) })
    }

    /// The first `limit` entities, which is from 1 to [`MAX_PAGE`](Self::MAX_PAGE). It fails if the
    /// record of one cannot be read.
    pub fn page(self, limit: usize) -> BoxFuture<'static, Result<Page<T>>> {
        Box::pin(async move { self.reported(self.read_page(limit)).await })
    }

    async fn read_page(&self, limit: usize) -> Result<Page<T>> {
        if !(1..=Self::MAX_PAGE).contains(&limit) {
            let message = format!("a page has from 1 to {} entities", Self::MAX_PAGE);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut matches = self.matches()?;
        let (mut found, mut spare) = (matches.round(Round::Asked(limit)).await?, 0);
        while found.len() < limit && !matches.is_over() {
            // Stale entries come in runs, as when many entities expire together.
            spare = (GROWTH * spare + 1).min(LARGEST_ROUND);
            let count = limit - found.len() + spare;
            let round = if spare > FEW_SPARE { Round::Ahead(count) } else { Round::Asked(count) };
            found.extend(matches.round(round).await?);
        }
        let has_more = found.len() > limit || !matches.is_over();
        found.truncate(limit);
        let query = self.hash()?;
        let next = found.last().filter(|_| has_more).map(|last| Cursor::new(&last.entry, query));
        Ok(Page { items: found.into_iter().map(|it| it.entity).collect::<Result<_>>()?, next })
    }

    /// How many entities match. It reads none of them, so it takes about as long for any number.
    pub fn count(self) -> BoxFuture<'static, Result<u64>> {
        Box::pin(async move {
            let count = async {
                let (store, span) = self.resolve()?;
                Indexes::of::<T>(store)?.count(Some(self.selection.index()), &span).await
            };
            self.reported(count).await
        })
    }

    /// Every entity that matches, in constant memory.
    ///
    /// A record that cannot be read is an error item, and the stream goes on. Any other error ends it.
    pub fn stream(self) -> BoxStream<'static, Result<Stored<T>>> {
        let rounds = stream::try_unfold(self.matches(), async |matches| {
            let mut matches: Matches<T> = matches?;
            if matches.is_over() {
                return Ok(None);
            }
            let count = matches.pager.next_round();
            Ok(Some((matches.round(Round::Ahead(count)).await?, Ok(matches))))
        });
        let items = |round: Result<Vec<Match<T>>>| match round {
            Ok(found) => found.into_iter().map(|it| it.entity).collect(),
            Err(error) => vec![Err(error)],
        };
        let items = rounds.map(items).flat_map(stream::iter);
        match self.topic() {
            Ok((context, topic)) => items.map(move |item| context.counting(&topic, item)).boxed(),
            Err(_) => items.boxed(),
        }
    }

    /// Times `read`, and counts its error.
    async fn reported<R>(&self, read: impl Future<Output = Result<R>>) -> Result<R> {
        let (context, topic) = self.topic()?;
        context.reading(&topic, read).await
    }

    fn topic(&self) -> Result<(Context, Arc<Topic>)> {
        let store = self.store.as_ref().map_err(Error::clone)?;
        Ok((store.context.clone(), Arc::clone(&store.catalog.enter::<T>()?.topic)))
    }

    fn matches(&self) -> Result<Matches<T>> {
        let (store, span) = self.resolve()?;
        Matches::new(store, self.selection.index(), span, self.descending)
    }

    /// The entries that are selected and come after the cursor.
    fn resolve(&self) -> Result<(&StoreHandle, Span)> {
        let store = self.store.as_ref().map_err(Error::clone)?;
        let mut span = self.selection.span(store.context.namespace().scope());
        if let Some(cursor) = &self.after {
            // Anybody can work out the hash, so it is this that keeps a cursor within its query.
            let entry = Some(cursor.entry(self.hash()?)?).filter(|&entry| span.contains(entry));
            span.pass(entry.ok_or_else(cursor::refused)?, self.descending);
        }
        Ok((store, span))
    }

    fn hash(&self) -> Result<u64> {
        let namespace = self.store.as_ref().map_err(Error::clone)?.context.namespace();
        let Span { from, to } = self.selection.span(namespace.scope());
        let parts = [namespace.root().as_bytes(), T::SCHEMA.family.as_bytes(), &from, &to];
        Ok(parts.iter().fold(self.descending.into(), |hash, part| xxh3_64_with_seed(part, hash)))
    }
}

impl<T: Versioned> fmt::Debug for Query<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query")
            .field("selection", &self.selection)
            .field("descending", &self.descending)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{MemoryStore, Repository};

    #[derive(Versioned, Clone, Debug)]
    struct Note {
        id: u64,
        #[versioned(index)]
        owner: u8,
    }

    #[tokio::test]
    async fn a_forged_cursor_cannot_leave_its_query() -> Result<()> {
        let notes = MemoryStore::new().repository::<Note>();
        notes.put_many([1, 2].map(|owner| Note { id: owner.into(), owner })).await;
        let query = notes.find(Note::INDEXES.owner.eq(2));
        let forged = Cursor::new(b"\0", query.hash()?);
        assert_eq!(query.after(forged).page(9).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    }
}
