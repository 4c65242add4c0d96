//! A scan: pages of keys from the store, read in rounds that are bounded in bytes.
//!
//! Nothing is under way between rounds, so a consumer may take as long as it likes.

use std::collections::VecDeque;

use futures_util::future::{try_join, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};

use super::Repo;
use crate::entity::codec::{self, KeyKind};
use crate::entity::{Family, KeyParts, Versioned};
use crate::model::{Key, Record, Result, Stored};
use crate::store::{KeyPage, Pager, entity_in};

const MOST_KEYS: usize = 2048;
/// A round is read in chunks, so that one is decoded while the server works on the next.
const CHUNKS: usize = 3;
const LEAST_CHUNK_KEYS: usize = 128;

struct Scan<T: Versioned> {
    repo: Repo<T>,
    /// Found, and not yet read.
    keys: VecDeque<Key>,
    next_page: NextPage,
    pager: Pager,
}

enum NextPage {
    First,
    At(String),
    None,
}

/// What came of reading some keys.
struct Chunk<T> {
    /// Without the entities that are gone by now.
    entities: Vec<Result<Stored<T>>>,
    unread: Vec<Key>,
    pager: Pager,
}

impl<T: Versioned> Repo<T> {
    /// What cannot be had by the deadline ends the stream with an error.
    pub(super) fn into_scan(self) -> BoxStream<'static, Result<Stored<T>>> {
        let (keys, next_page) = (VecDeque::new(), NextPage::First);
        let scan = Scan { repo: self, keys, next_page, pager: Pager::new(MOST_KEYS) };
        let rounds = stream::try_unfold(scan, async |mut scan| {
            if scan.keys.is_empty() && matches!(scan.next_page, NextPage::None) {
                return Ok(None);
            }
            Ok(Some((scan.round().await?, scan)))
        });
        rounds
            .flat_map(|round| stream::iter(round.unwrap_or_else(|error| vec![Err(error)])))
            .boxed()
    }

    async fn page(&self, cursor: Option<&str>) -> Result<KeyPage> {
        let context = &self.store.context;
        let prefix = context.namespace().keys_from(&codec::keys_begin::<T>(""));
        context.key_page(&self.entity_type()?.topic, Family::of::<T>(), &prefix, cursor).await
    }

    /// The entity in a record that the scan has found, unless that is something else.
    fn scanned(&self, key: &Key, record: &Record) -> Result<Option<Stored<T>>> {
        let namespace = self.store.context.prefix_of(key);
        let is_entity = codec::key_kind::<T>(namespace, key).admits::<T>(namespace, key, record)?;
        if is_entity { entity_in(namespace, key, record) } else { Ok(None) }
    }

    /// The records under the first of the `keys` that a scan has found.
    ///
    /// Another client's set or counter may have a key like an entity's, and counts as absent. Its JSON
    /// is an error, since passing over all of that would make the type seem to have no entities.
    pub(super) async fn read_found(
        &self,
        operation: &'static str,
        keys: &[Key],
    ) -> Result<Vec<Result<Record>>> {
        let call = self.begin(operation, keys[0].clone())?.call;
        let mut records = call.read_ahead(keys).await?;
        let mut others = Vec::new();
        for (place, (key, record)) in keys.iter().zip(&mut records).enumerate() {
            if record.as_ref().is_ok_and(Record::is_other_type) {
                let namespace =
                    KeyParts::of(key, self.store.context.namespace().root_of(key)).prefix;
                match codec::key_kind::<T>(namespace, key) {
                    KeyKind::Own if T::SCHEMA.is_string => continue,
                    KeyKind::Own => others.push((place, key.clone().for_string())),
                    _ => {}
                }
                *record = Ok(Record::default());
            }
        }
        while !others.is_empty() {
            let strings =
                call.read_ahead(&Vec::from_iter(others.iter().map(|it| it.1.clone()))).await?;
            for ((place, _), string) in others.drain(..strings.len()).zip(strings) {
                if let Some(error) =
                    string.ok().and_then(|it| codec::as_json_string(&keys[place], &it))
                {
                    records[place] = Err(error);
                }
            }
        }
        Ok(records)
    }

    /// Reads the first key, and as many of the others as come with it.
    async fn read_chunk(&self, keys: &[Key], mut pager: Pager) -> Result<Chunk<T>> {
        let records = self.read_found("scan", keys).await?;
        pager.note(records.iter().flatten());
        let (entities, unread) =
            (Vec::with_capacity(records.len()), keys[records.len()..].to_vec());
        let mut chunk = Chunk { entities, unread, pager };
        for (key, record) in keys.iter().zip(records) {
            chunk.entities.extend(record.and_then(|it| self.scanned(key, &it)).transpose());
        }
        Ok(chunk)
    }
}

impl<T: Versioned> Scan<T> {
    /// Reads the next keys, and meanwhile fetches another page if they are the last.
    async fn round(&mut self) -> Result<Vec<Result<Stored<T>>>> {
        let keys: Vec<Key> =
            self.keys.drain(..self.pager.next_round().min(self.keys.len())).collect();
        let chunks = keys.chunks(keys.len().div_ceil(CHUNKS).max(LEAST_CHUNK_KEYS));
        let chunks: Vec<_> = chunks.map(|chunk| self.repo.read_chunk(chunk, self.pager)).collect();
        let page = async {
            match &self.next_page {
                NextPage::First => self.repo.page(None).await.map(Some),
                NextPage::At(at) if self.keys.is_empty() => {
                    self.repo.page(Some(at)).await.map(Some)
                }
                NextPage::At(_) | NextPage::None => Ok(None),
            }
        };
        let (chunks, page) = try_join(try_join_all(chunks), page).await?;

        let mut entities = Vec::new();
        for chunk in chunks {
            self.pager.join(chunk.pager);
            chunk.unread.into_iter().rev().for_each(|key| self.keys.push_front(key));
            entities.extend(chunk.entities);
        }
        if let Some(KeyPage { keys, next }) = page {
            self.keys.extend(keys.into_iter().map(|(key, _)| key));
            self.next_page = next.map_or(NextPage::None, NextPage::At);
        }
        Ok(entities)
    }
}
