//! A `WATCH` loop in two round trips: watch and read, then `MULTI`, write and `EXEC`.

use anyhow::Result;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::{Value, pipe};
use tokio::sync::Semaphore;

use super::link::Link;
use super::queue::Queues;
use super::{blob, key};
use crate::account::Account;
use crate::contender::Contender;
use crate::measure::Trial;
use crate::workload::Workload;

/// The most connections that a store opens.
const POOL_SIZE: usize = 256;

pub(crate) struct Watch {
    /// `WATCH` belongs to a connection, so every attempt needs one to itself.
    links: Vec<Link>,
    /// Indices into `links`. The one used last is reused first, while it is warm.
    idle: Mutex<Vec<usize>>,
    permits: Semaphore,
    queues: Queues,
    workload: Workload,
}

impl Watch {
    pub(crate) async fn connect(trial: &Trial<'_>) -> Result<Self> {
        let workload = *trial.workload;
        let size = workload.tasks.div_ceil(workload.stores).min(POOL_SIZE);
        Ok(Self {
            links: try_join_all((0..size).map(|_| Link::open(trial))).await?,
            idle: Mutex::new((0..size).collect()),
            permits: Semaphore::new(size),
            queues: Queues::new(&workload),
            workload,
        })
    }

    /// Adds an amount to the balance under each key, on a connection from the pool.
    async fn attempt(&self, changes: &[(String, i64)]) -> Result<bool> {
        let _permit = self.permits.acquire().await?;
        let index = self.idle.lock().pop().expect("there is a connection for every permit");
        let committed = transact(&self.links[index], changes).await;
        self.idle.lock().push(index);
        committed
    }
}

async fn transact(link: &Link, changes: &[(String, i64)]) -> Result<bool> {
    let keys: Vec<_> = changes.iter().map(|(key, _)| key).collect();
    let mut read = pipe();
    read.cmd("WATCH").arg(&keys).ignore().cmd("MGET").arg(&keys);
    let (values,): (Vec<Vec<u8>>,) = link.pipeline(&read).await?;

    let mut write = pipe();
    for ((key, amount), old) in changes.iter().zip(values) {
        write.set(key, blob::add(&old, *amount)?);
    }
    Ok(link.pipeline::<Value>(write.atomic()).await? != Value::Nil)
}

impl Contender for Watch {
    async fn create(&self, account: Account) -> Result<()> {
        blob::create(&self.links[0], account, &self.workload).await
    }

    async fn balance(&self, id: u64) -> Result<i64> {
        blob::fetch_balance(&self.links[0], id).await
    }

    async fn update(&self, id: u64) -> Result<()> {
        let changes = [(key(id), 1)];
        self.queues.retry(id, || self.attempt(&changes)).await
    }

    async fn transfer(&self, from: u64, to: u64) -> Result<()> {
        let changes = [(key(from), -1), (key(to), 1)];
        self.queues.retry_pair(from, to, || self.attempt(&changes)).await
    }
}
