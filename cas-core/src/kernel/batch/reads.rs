//! Batches of reads.

use std::collections::VecDeque;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use tokio::sync::oneshot;

use super::kind::{Batch, FULL_AT_BYTES, FULL_AT_KEYS, JOBS_PER_KEY};
use super::sizes::Sizes;
use crate::backend::Backend;
use crate::kernel::merge::{KeyId, Merger, Tick};
use crate::kernel::queue::Keys;
use crate::model::{ErrorKind, Key, Record, Result};

/// A batch from a long lane stops here, if its records are far larger than those before them.
const CUT_AT_BYTES: usize = 8 * FULL_AT_BYTES;

type ReadSender = oneshot::Sender<Result<Record>>;

pub(super) enum ReadJob {
    /// Read a key for the merge rules.
    Load(KeyId),
    /// Read a key for one caller.
    Get { key: Key, topic: usize, reply: ReadSender },
}

pub(super) struct Reads {
    keys: Vec<Key>,
    readers: Vec<ReadRecipient>,
    is_large: bool,
}

enum ReadRecipient {
    Merger(KeyId),
    Callers { topic: usize, replies: SmallVec<[ReadSender; 1]> },
}

impl ReadRecipient {
    fn topic(&self) -> Option<usize> {
        if let Self::Callers { topic, .. } = self { Some(*topic) } else { None }
    }
}

impl Batch for Reads {
    type Job = ReadJob;
    type Outcome = Record;

    const CUT_SHORT: ErrorKind = ErrorKind::Unavailable;

    fn callers(job: &ReadJob, merger: &mut Merger) -> usize {
        usize::from(match job {
            ReadJob::Load(id) => merger.keep_read(*id),
            ReadJob::Get { reply, .. } => !reply.is_closed(),
        })
    }

    fn cut(jobs: &mut VecDeque<ReadJob>, full_at: usize, keys: &mut Keys, sizes: &Sizes) -> Self {
        let room = jobs.len().min(full_at);
        let mut batch = Self {
            keys: Vec::with_capacity(room),
            readers: Vec::with_capacity(room),
            is_large: false,
        };
        let (mut places, mut bytes) = (HashMap::<Key, usize>::default(), 0);
        for _ in 0..JOBS_PER_KEY * full_at {
            let Some(job) = jobs.pop_front_if(|_| batch.len() < full_at && bytes < FULL_AT_BYTES)
            else {
                break;
            };
            let (key, reader) = match job {
                _ if Self::callers(&job, &mut keys.merger) == 0 => continue,
                ReadJob::Load(id) => (keys.merger.name(id).0.clone(), ReadRecipient::Merger(id)),
                ReadJob::Get { key, topic, reply } => {
                    if room > 1 {
                        let place = *places.entry(key.clone()).or_insert(batch.len());
                        if let Some(ReadRecipient::Callers { replies, .. }) =
                            batch.readers.get_mut(place)
                        {
                            replies.push(reply);
                            continue;
                        }
                    }
                    (key, ReadRecipient::Callers { topic, replies: smallvec![reply] })
                }
            };
            bytes += sizes.expected(reader.topic());
            batch.is_large |= sizes.is_large(reader.topic());
            batch.keys.push(key);
            batch.readers.push(reader);
        }
        batch
    }

    fn len(&self) -> usize {
        self.keys.len()
    }

    async fn send(&self, backend: &dyn Backend, _replicas: u32) -> Vec<Result<Record>> {
        if self.is_large {
            return backend.read_large(&self.keys).await;
        }
        if self.len() <= *FULL_AT_KEYS.start() {
            return backend.read(&self.keys).await;
        }
        // The callers of the keys that are left unread ask again, and by then the sizes are known.
        let mut records = backend.read_first(&self.keys, CUT_AT_BYTES).await;
        if let Some(Err(outage)) = records.last().cloned()
            && outage.kind() == ErrorKind::Unavailable
        {
            records.resize(self.len(), Err(outage));
        }
        records
    }

    fn settle(&self, records: &[Result<Record>], sent: Tick, keys: &mut Keys) {
        for (reader, record) in self.readers.iter().zip(records) {
            if let ReadRecipient::Merger(id) = reader {
                keys.merger.settle_read(*id, record, sent);
            }
        }
    }

    fn measure(&self, records: &[Result<Record>], sizes: &mut Sizes) {
        for (reader, record) in self.readers.iter().zip(records) {
            record.iter().for_each(|record| sizes.learn(reader.topic(), record.size()));
        }
    }

    fn reply(self, records: Vec<Result<Record>>) {
        for (reader, record) in self.readers.into_iter().zip(records) {
            if let ReadRecipient::Callers { replies, .. } = reader {
                // A caller that has gone away needs no answer.
                replies.into_iter().for_each(|reply| drop(reply.send(record.clone())));
            }
        }
    }
}
