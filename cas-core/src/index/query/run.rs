//! A query, and the ways to run it.

use std::borrow::Borrow;
use std::sync::Arc;
use std::{fmt, slice};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cursor::{self, Cursor};
use super::matches::{Match, Matches, Selected};
use super::page::Page;
use super::reading::IndexReading;
use super::selection::Selection;
use super::spans::Spans;
use crate::entity::{Versioned, codec};
use crate::index::indexes::Indexes;
use crate::index::unread::PORTION;
use crate::kernel::Topic;
use crate::model::{Error, ErrorKind, Key, Result, Stored};
use crate::store::{Context, StoreHandle};

/// A query that [`Repo::find`](crate::Repo::find) has begun.
///
/// Entities come in the order of the index, and those with equal values in the order of their keys.
/// Each one matches the query as it is returned. One that matches throughout, and whose indexed values
/// do not change, comes exactly once, in a stream and across pages. If it has several keys that match,
/// it comes at the first. No result is a snapshot.
///
/// ```
/// use cas_core::{MemoryStore, Versioned};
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
/// [`Timeout`](ErrorKind::Timeout) if the index is still being built at the deadline, which
/// [`prepare`](crate::Repo::prepare) avoids, and [`InvalidInput`](ErrorKind::InvalidInput) for a
/// cursor that is not of this query.
#[derive(Clone)]
#[must_use]
pub struct Query<T> {
    store: Result<StoreHandle>,
    selection: Selection<T>,
    descending: bool,
    after: Option<Cursor>,
    after_entity: Option<Arc<T>>,
    on_unreadable: Option<Arc<dyn Fn(Error) + Send + Sync>>,
}

/// A query that is about to run.
struct Resolved {
    reading: IndexReading,
    selected: Selected,
    /// What is selected and comes after the start.
    spans: Spans,
    /// The entities that are left out, wherever they have moved.
    except: Vec<Key>,
}

impl<T: Versioned> Query<T> {
    /// The most entities in a page.
    pub const MAX_PAGE: usize = 10_000;

    pub(crate) fn new(store: Result<StoreHandle>, selection: Selection<T>) -> Self {
        Self {
            store,
            selection,
            descending: false,
            after: None,
            after_entity: None,
            on_unreadable: None,
        }
    }

    /// Gives the highest values first.
    pub fn descending(self) -> Self {
        Self { descending: true, ..self }
    }

    /// Leaves out the entities up to `cursor`, which is the `next` of a page. `None` leaves out none.
    pub fn after(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { after: cursor.into(), ..self }
    }

    /// Leaves out the entities up to where `entity` belongs, going by the values that it has here. It can be
    /// a `T` or a [`Stored`] one, and must match the query. That entity never comes itself, even if it has
    /// moved since.
    pub fn after_entity(self, entity: &impl Borrow<T>) -> Self {
        Self { after_entity: Some(Arc::new(entity.borrow().clone())), ..self }
    }

    /// Leaves out the records that cannot be read, and gives the error of each to `report`. Without this,
    /// such a record fails its page.
    pub fn on_unreadable(self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self { on_unreadable: Some(Arc::new(report)), ..self }
    }

    /// The first entity, if any matches.
    pub fn first(self) -> BoxFuture<'static, Result<Option<Stored<T>>>> {
        Box::pin(async { Ok(self.page(1).await?.items.pop()) })
    }

    /// The first `limit` entities, which is from 1 to [`MAX_PAGE`](Self::MAX_PAGE). It fails if the
    /// record of one cannot be read, unless the query has [`on_unreadable`](Self::on_unreadable).
    pub fn page(self, limit: usize) -> BoxFuture<'static, Result<Page<T>>> {
        Box::pin(async move { self.reported(self.read_page(limit)).await })
    }

    async fn read_page(&self, limit: usize) -> Result<Page<T>> {
        if !(1..=Self::MAX_PAGE).contains(&limit) {
            let message = format!("a page has from 1 to {} entities", Self::MAX_PAGE);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut matches = self.resolve()?.into_matches();
        let counts = |it: &Match<T>| it.entity.is_ok() || self.on_unreadable.is_none();
        let (found, has_more) = matches.first(limit, counts).await?;
        let query = self.hash(matches.selected())?;
        let next = found.last().filter(|_| has_more).map(|last| Cursor::new(&last.entry, query));
        let items = found.into_iter().filter_map(|it| self.item(it)).collect::<Result<_>>();
        let advise = |error: Error| {
            let message = format!("{}; `Query::on_unreadable` gives the rest", error.message());
            error.with_message(message)
        };
        Ok(Page { items: items.map_err(advise)?, next })
    }

    fn item(&self, found: Match<T>) -> Option<Result<Stored<T>>> {
        match (found.entity, &self.on_unreadable) {
            (Err(error), Some(report)) => {
                report(error);
                None
            }
            (entity, _) => Some(entity),
        }
    }

    /// How many entities match.
    ///
    /// It reads none of them, so it takes about as long for any number. The exception is a query in which
    /// one entity can match by several keys, such as `any_of` on tags: that reads every match.
    pub fn count(self) -> BoxFuture<'static, Result<u64>> {
        Box::pin(async move { self.reported(async { self.tally(self.resolve()?).await }).await })
    }

    /// How many entities come before the one with `id`, or `None` if the query does not give that one. It
    /// costs a read and a [`count`](Self::count).
    ///
    /// ```
    /// # use cas_core::{MemoryStore, Versioned};
    /// #[derive(Versioned, Clone)]
    /// struct Player { id: u64, #[versioned(index)] score: u64 }
    ///
    /// # #[tokio::main] async fn main() -> cas_core::Result<()> {
    /// let players = MemoryStore::new().repository::<Player>();
    /// players.put_many((1..=9).map(|id| Player { id, score: 10 * id })).await;
    /// assert_eq!(players.find(Player::INDEXES.score).descending().position_of(&7).await?, Some(2));
    /// # Ok(()) }
    /// ```
    pub fn position_of(self, id: &T::Id<'_>) -> BoxFuture<'static, Result<Option<u64>>> {
        let key = self.key_of(id);
        Box::pin(async move { self.reported(async { self.position(&key?).await }).await })
    }

    async fn position(&self, key: &Key) -> Result<Option<u64>> {
        let mut query = self.resolve()?;
        let Resolved { reading, selected, spans, except } = &mut query;
        if except.contains(key) {
            return Ok(None);
        }
        let record = reading.indexes.begin("find")?.read_all(slice::from_ref(key)).await?.remove(0);
        let Some(entity) = reading.entity_in::<T>(key, &record)? else { return Ok(None) };
        let entries = reading.entries_of(key, &entity.value);
        let Some(place) = selected.place_among(&entries).filter(|it| spans.contains(it.0)) else {
            return Ok(None);
        };
        spans.pass(place.0, !self.descending);
        // It may have moved since it was read, and must not count as coming before itself.
        except.push(key.clone());
        self.tally(query).await.map(Some)
    }

    async fn tally(&self, query: Resolved) -> Result<u64> {
        if !self.selection.may_repeat() {
            return query.reading.count(query.spans, &query.except).await;
        }
        let (mut matches, mut count) = (query.into_matches::<T>(), 0);
        while let Some(found) = matches.next(PORTION).await? {
            count += found.len() as u64;
        }
        Ok(count)
    }

    /// Every entity that matches, in constant memory. Up to 1,024 of them are as exact as one page.
    ///
    /// A record that cannot be read is an error item, and the stream goes on. Any other error ends it.
    pub fn stream(self) -> BoxStream<'static, Result<Stored<T>>> {
        let rounds =
            stream::try_unfold(self.resolve().map(Resolved::into_matches), async |matches| {
                let mut matches: Matches<T> = matches?;
                // Its consumer may take any time, so each round has a deadline of its own.
                let reading = &mut matches.walk.reading;
                reading.deadline = Instant::now() + reading.indexes.context.policy.deadline;
                Ok(matches.next(PORTION).await?.map(|found| (found, Ok(matches))))
            });
        let topic = self.topic();
        let items = move |round: Result<Vec<Match<T>>>| match round {
            Ok(found) => found.into_iter().filter_map(|it| self.item(it)).collect(),
            Err(error) => vec![Err(error)],
        };
        let items = rounds.map(items).flat_map(stream::iter);
        match topic {
            Ok((context, topic)) => items.map(move |item| context.counting(&topic, item)).boxed(),
            Err(_) => items.boxed(),
        }
    }

    /// Times `read`, and counts its error.
    async fn reported<R>(&self, read: impl Future<Output = Result<R>>) -> Result<R> {
        let (context, topic) = self.topic()?;
        context.reading(&topic, read).await
    }

    fn store(&self) -> Result<&StoreHandle> {
        self.store.as_ref().map_err(Error::clone)
    }

    fn topic(&self) -> Result<(Context, Arc<Topic>)> {
        let store = self.store()?;
        Ok((store.context.clone(), Arc::clone(&store.catalog.enter::<T>()?.topic)))
    }

    fn key_of(&self, id: &T::Id<'_>) -> Result<Key> {
        codec::key_in::<T>(self.store()?.context.namespace(), id)
    }

    fn resolve(&self) -> Result<Resolved> {
        let reading = IndexReading::new(Indexes::of::<T>(self.store()?)?, self.selection.place());
        reading.indexes.roots()?;
        let mut spans = self.selection.spans(reading.scope())?;
        let selected = Selected { spans: spans.clone(), descending: self.descending };
        let mut except = Vec::new();
        if let Some(entity) = &self.after_entity {
            let key = self.key_of(entity.id().borrow())?;
            let entries = reading.entries_of::<T>(&key, entity);
            let message = "the entity given to `after_entity` does not match the query";
            let unmatched = || Error::at(&key, ErrorKind::InvalidInput, message);
            spans.pass(selected.place_among(&entries).ok_or_else(unmatched)?.0, self.descending);
            except.push(key);
        }
        if let Some(cursor) = &self.after {
            // Anybody can work out the hash, so it is this that keeps a cursor within its query.
            let entry = cursor.entry(self.hash(&selected)?)?;
            let entry = selected.spans.contains(entry).then_some(entry);
            spans.pass(entry.ok_or_else(cursor::refused)?, self.descending);
        }
        Ok(Resolved { reading, selected, spans, except })
    }

    /// A hash of all that tells one query from another.
    fn hash(&self, Selected { spans, descending }: &Selected) -> Result<u64> {
        let names = [self.store()?.context.namespace().root(), T::SCHEMA.family].map(str::as_bytes);
        let ends = spans.as_slice().iter().flat_map(|span| [&span.from[..], &span.to[..]]);
        let parts = names.into_iter().chain(ends);
        Ok(parts.fold((*descending).into(), |hash, part| xxh3_64_with_seed(part, hash)))
    }
}

impl Resolved {
    fn into_matches<T: Versioned>(self) -> Matches<T> {
        Matches::new(self.reading, self.selected, self.spans, self.except)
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
    use crate::api::MemoryStore;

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
        let forged = Cursor::new(b"\0", query.hash(&query.resolve()?.selected)?);
        assert_eq!(query.after(forged).page(9).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    }
}
