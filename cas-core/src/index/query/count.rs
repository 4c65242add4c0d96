//! Counting the entries of entities that have not expired.

use std::time::Duration;

use tokio::time::Instant;

use super::reading::{Ask, IndexReading};
use super::spans::Spans;
use super::walk::Walk;
use crate::index::entry::Entries;
use crate::index::lookup::IndexAnswer;
use crate::index::unread::PORTION;
use crate::index::upkeep::Suspect;
use crate::model::{Key, Result};

/// The expired owners that one round takes from each partition.
const EXPIRED_AT_ONCE: usize = 256;
/// Removing the entries of an expired entity costs about as much as looking for so many entities.
const LOOKS_PER_REMOVAL: u64 = 8;

impl IndexReading {
    /// How many entries `spans` have, apart from any of the entities under `except`.
    ///
    /// The backend counts in no time, but it includes entities that have expired. So those are removed
    /// first, for as long as that is cheaper than looking for the entity of each entry.
    pub async fn count(mut self, spans: Spans, except: &[Key]) -> Result<u64> {
        let (began, mut removed) = (Instant::now(), 0);
        let roots = self.indexes.roots()?;
        let asks = Vec::from_iter(roots.iter().enumerate().map(|(site, root)| {
            let notes =
                except.iter().filter(|key| self.indexes.root_of(key) == &**root).map(Ask::NoteOf);
            let counts = spans.as_slice().iter().map(Ask::Count);
            (site, [Ask::Expired(EXPIRED_AT_ONCE)].into_iter().chain(counts).chain(notes).collect())
        }));
        loop {
            // Entities that expire meanwhile are not waited for, or a busy type would never be counted.
            let elapsed = began.elapsed();
            let answers = self.ask(&asks).await?;
            let count: u64 = answers.iter().map(|it| self.count_in(it, &spans)).sum();
            let expired = Vec::from_iter(answers.iter().flat_map(|it| expired(it, elapsed)));
            if expired.is_empty() || count == 0 {
                return Ok(count);
            }
            removed += expired.len() as u64;
            let are_many = removed >= EXPIRED_AT_ONCE as u64 && removed * LOOKS_PER_REMOVAL > count;
            // A reader may not be allowed to write.
            if are_many || !matches!(self.indexes.mend_absent(expired).await, Ok(1..)) {
                break;
            }
        }
        Box::pin(self.count_one_by_one(spans, except)).await
    }

    fn count_in(&self, IndexAnswer { view, found, .. }: &IndexAnswer, spans: &Spans) -> u64 {
        let notes = found.iter().flat_map(|it| &it.values).map(|it| Entries::from_bytes(it));
        let notes = Vec::from_iter(notes);
        let is_counted = |mut entry: Vec<u8>| {
            self.exchange_id(&mut entry, self.stored_id(view), self.spec().id)
                && spans.contains(&entry)
        };
        let noted = notes.iter().flat_map(Entries::iter);
        let excepted = noted.filter(|entry| is_counted(entry.0.to_vec())).count();
        found.iter().map(|it| it.count).sum::<u64>().saturating_sub(excepted as u64)
    }

    async fn count_one_by_one(self, spans: Spans, except: &[Key]) -> Result<u64> {
        let (mut walk, mut count) = (Walk::new(self, spans, false), 0);
        while !walk.is_over() {
            let hits = walk.advance(PORTION).await?;
            let keys = hits.iter().map(|(key, _)| key).filter(|key| !except.contains(key));
            let exist = walk.reading.indexes.exist(&Vec::from_iter(keys)).await?;
            count += exist.into_iter().map(u64::from).sum::<u64>();
        }
        Ok(count)
    }
}

/// The entities that were due to expire at least `ago` ago. The backend counts whole milliseconds.
fn expired(answer: &IndexAnswer, ago: Duration) -> impl Iterator<Item = Suspect> {
    let due =
        answer.found[0].due.iter().filter(move |(_, it)| it.as_millis() + 1 >= ago.as_millis());
    due.map(|(owner, _)| Suspect::absent(answer.view.key_of(owner), None))
}
