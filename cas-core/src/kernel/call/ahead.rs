//! Reads of records that no caller has asked for yet, which are bounded in bytes.
//!
//! The sizes of earlier records only hint at those of the next. So the backend is told when to stop,
//! and whoever reads ahead must be ready to get fewer records than it named.

use futures_util::future::join_all;

use super::Call;
use crate::model::{ErrorKind, Key, Record, Result};

/// One read stops once its records have this many bytes.
const MOST_BYTES: usize = 12 << 20;

impl Call<'_> {
    /// What is under the first of `keys`, and under as many of the next as fit in one read.
    pub async fn read_ahead(&self, keys: &[Key]) -> Result<Vec<Result<Record>>> {
        let read = || async {
            let mut bytes = 0;
            let mut records = Vec::with_capacity(keys.len());
            for record in self.read_by_shard(keys).await {
                match record {
                    Some(Err(error)) if error.kind() == ErrorKind::Unavailable => {
                        return if records.is_empty() { Err(error) } else { Ok(records) };
                    }
                    Some(record) if bytes < MOST_BYTES => {
                        bytes += record.as_ref().map_or(0, Record::size);
                        records.push(record);
                    }
                    _ => break,
                }
            }
            Ok(records)
        };
        self.query(read).await
    }

    /// Each key's record, unless its shard has stopped before it.
    async fn read_by_shard(&self, keys: &[Key]) -> Vec<Option<Result<Record>>> {
        let backend = &self.client.kernel.backend;
        let mut places = Vec::from_iter(keys.iter().map(|key| backend.shard_of(key)).zip(0..));
        places.sort_unstable();
        let shards = Vec::from_iter(places.chunk_by(|left, right| left.0 == right.0));
        let keys_of = |shard: &&[(u16, usize)]| shard.iter().map(|it| keys[it.1].clone()).collect();
        let batches: Vec<Vec<Key>> = shards.iter().map(keys_of).collect();
        let share = MOST_BYTES / batches.len().max(1);
        let reads = Vec::from_iter(batches.iter().map(|keys| backend.read_first(keys, share)));
        let mut records = vec![None; keys.len()];
        for (shard, found) in shards.iter().zip(join_all(reads).await) {
            for (&(_, place), record) in shard.iter().zip(found) {
                records[place] = Some(record);
            }
        }
        records
    }
}
