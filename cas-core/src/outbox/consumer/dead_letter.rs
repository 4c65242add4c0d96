//! The messages that a group has given up on.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::decode;
use super::group::ConsumerGroup;
use super::source::Source;
use super::trace::{FIRST_ID, OUTBOX_ID, Trace};
use crate::backend::Mark;
use crate::entity::codec::MESSAGE_FIELD;
use crate::model::{Entry, EntryFields, EntryId, Error, Result};
use crate::outbox::Outbox;
use crate::outbox::take::{Move, Take};

/// The fields that a dead letter has beside those of its message, and its `FIRST_ID`.
const DELIVERIES: &str = "_deliveries";
const REASON: &str = "_reason";

/// Another client may have written an entry with more fields than a script can append.
const MOST_FIELDS: usize = 500;
const PAGE: usize = 256;
/// How far the clock of a promoted replica may be behind, in milliseconds.
const CLOCK_SKEW: u64 = 1000;

/// A message that was delivered too often or that no member could decode, as
/// [`Consumer::dead_letters`](crate::Consumer::dead_letters) gives it. It is kept until it is replayed
/// or discarded.
///
/// ```
/// # use cas_core::{MemoryStore, Outbox};
/// use futures_util::TryStreamExt;
/// # static MAILS: Outbox<String> = Outbox::new("mails");
///
/// # #[tokio::main] async fn main() -> cas_core::Result<()> {
/// # let mails = MemoryStore::new().consumer(&MAILS, "mailer");
/// let mut letters = mails.dead_letters();
/// while let Some(letter) = letters.try_next().await? {
///     println!("{:?}: {}", letter.message, letter.reason);
///     letter.replay().await?;
/// }
/// # Ok(()) }
/// ```
pub struct DeadLetter<M> {
    /// The message, or why it does not decode.
    pub message: Result<M>,
    /// How often it was delivered.
    pub deliveries: u32,
    /// Why the group gave up on it. Under [`run`](crate::Consumer::run), that is the last job's error.
    pub reason: String,
    group: Arc<ConsumerGroup>,
    source: usize,
    entry: Entry,
}

impl<M> DeadLetter<M> {
    /// The message as it is stored, which is JSON if this library wrote it.
    pub fn body(&self) -> &[u8] {
        self.entry.get(MESSAGE_FIELD).unwrap_or_default()
    }

    /// Has the message delivered afresh, to this group only. It says whether this call did so, and
    /// not an earlier one or a [`discard`](Self::discard).
    pub async fn replay(&self) -> Result<bool> {
        let stream = self.group.sources[self.source].feed.replays().clone();
        let fields = without(&[DELIVERIES, REASON], self.entry.fields.clone());
        let replay = Move { take: self.removal(), to: Some((stream, fields.into())) };
        self.group.try_move("replay", vec![replay]).await
    }

    /// Deletes the message for good, and says whether it was still there.
    pub async fn discard(&self) -> Result<bool> {
        self.group.try_move("discard", vec![Move { take: self.removal(), to: None }]).await
    }

    fn removal(&self) -> Take {
        self.group.sources[self.source].removal(self.entry.id)
    }
}

impl ConsumerGroup {
    /// Makes a dead letter of a pending entry. If that fails, the entry comes again.
    pub(super) async fn bury(
        &self,
        source: &Source,
        entry: Entry,
        deliveries: u32,
        reason: String,
    ) {
        let (id, first_id) =
            (entry.id, parsed(&entry, FIRST_ID).unwrap_or_else(|| entry.id.to_string()));
        let notes =
            [(FIRST_ID, &*first_id), (DELIVERIES, &deliveries.to_string()), (REASON, &reason)];
        let mut fields = without(&notes.map(|(name, _)| name), entry.fields);
        if fields.len() > MOST_FIELDS {
            fields.sort_by_key(|(name, _)| name != MESSAGE_FIELD.as_bytes());
            fields.truncate(MOST_FIELDS);
        }
        fields.extend(notes.map(|(name, value)| (name.into(), value.into())));
        if !source.is_replay() && first_id != id.to_string() {
            fields.push((OUTBOX_ID.into(), id.to_string().into()));
        }
        let to = Some((source.feed.dead_letters().clone(), fields.into()));
        let burial = Move { take: source.acknowledgement(id), to };
        let (key, group) = (source.origin.abridged(), &*source.feed.group);
        match self.try_move("bury", vec![burial]).await {
            Ok(true) => {
                self.meters.dead_letters.increment(1);
                tracing::warn!(%key, group, id = first_id, reason, "a message became a dead letter");
            }
            Ok(false) => {}
            Err(error) => tracing::warn!(%key, group, %error, "a dead letter could not be stored"),
        }
    }

    /// The ids of the dead letters that these messages have become. Only the latest letters are read.
    pub(super) async fn letters_of(
        &self,
        source: &Source,
        traces: &[Trace],
    ) -> Result<Vec<EntryId>> {
        let Some(after) = traces.iter().map(|trace| trace.after).min() else {
            return Ok(Vec::new());
        };
        let after = EntryId { millis: after.saturating_sub(CLOCK_SKEW), sequence: 0 };
        let mut mark = Mark { stream: source.feed.dead_letters().clone(), after };
        let (names, mut found) = (HashSet::from_iter(traces.iter().map(Trace::name)), Vec::new());
        loop {
            let page = self.streams().entries(&mark, PAGE).await?;
            let Some(last) = page.last() else { return Ok(found) };
            mark.after = last.id;
            let is_sought = |it: &&Entry| {
                parsed(it, FIRST_ID).is_some_and(|name: String| names.contains(&name))
            };
            found.extend(page.iter().filter(is_sought).map(|letter| letter.id));
        }
    }
}

/// The dead letters of every partition in turn.
pub(super) fn all<M: Serialize + DeserializeOwned + Send + 'static>(
    group: &Arc<ConsumerGroup>,
    outbox: &Outbox<M>,
) -> BoxStream<'static, Result<DeadLetter<M>>> {
    let places = (0..group.sources.len()).filter(|&place| !group.sources[place].is_replay());
    let (places, group, outbox) = (Vec::from_iter(places), Arc::clone(group), outbox.clone());
    let letters = stream::iter(places).flat_map(move |source| {
        let (group, outbox) = (Arc::clone(&group), outbox.clone());
        entries(Arc::clone(&group), source).map_ok(move |entry| DeadLetter {
            message: decode(&outbox.name().into(), &entry),
            deliveries: parsed(&entry, DELIVERIES).unwrap_or_default(),
            reason: parsed(&entry, REASON).unwrap_or_default(),
            group: Arc::clone(&group),
            source,
            entry,
        })
    });
    letters.boxed()
}

/// No more than there are at first, so a letter that dies again after its replay does not come twice.
fn entries(group: Arc<ConsumerGroup>, source: usize) -> BoxStream<'static, Result<Entry>> {
    let pages = stream::try_unfold((EntryId::default(), None), move |(after, left)| {
        let group = Arc::clone(&group);
        async move {
            let source = &group.sources[source];
            let left = match left {
                Some(left) => left,
                None => group.survey(source).await?.dead_letters() as usize,
            };
            if left == 0 {
                return Ok::<_, Error>(None);
            }
            let mark = Mark { stream: source.feed.dead_letters().clone(), after };
            let read = || group.streams().entries(&mark, left.min(PAGE));
            let page = group.ask(&mark.stream, read).await?;
            let rest = page.last().map(|last| (last.id, Some(left - page.len())));
            Ok(rest.map(|rest| (stream::iter(page).map(Ok), rest)))
        }
    });
    pages.try_flatten().boxed()
}

fn parsed<T: FromStr>(entry: &Entry, name: &str) -> Option<T> {
    str::from_utf8(entry.get(name)?).ok()?.parse().ok()
}

fn without(names: &[&str], mut fields: EntryFields) -> EntryFields {
    fields.retain(|(field, _)| names.iter().all(|name| name.as_bytes() != field));
    fields
}

impl<M: fmt::Debug> fmt::Debug for DeadLetter<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("message", &self.message)
            .field("deliveries", &self.deliveries)
            .field("reason", &self.reason)
            .finish_non_exhaustive()
    }
}
