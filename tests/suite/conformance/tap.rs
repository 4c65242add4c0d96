//! Stops a store's requests at a chosen point, so that a case can force a race on any backend.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use cas_core::backend::{
    Backend, Commit, CommitOutcome, Found, IncrementOutcome, IncrementRequest, KeyPrefix, Lookup,
    ScanPage, Streams, Tracking, TurnOutcome, TurnRequest,
};
use cas_core::{Key, Record, Result, StoreHandle};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// A commit that writes is about to be sent.
    BeforeWrite,
    /// A read has been answered, and the kernel is about to learn the answer.
    AfterRead,
}

/// A request that waits until this is dropped.
type Stop = oneshot::Sender<()>;

type Trap = (Point, mpsc::UnboundedSender<Stop>);

/// The backend of another handle, with a place to stop its requests.
#[derive(Clone)]
pub struct Tap {
    inner: StoreHandle,
    trap: Arc<Mutex<Option<Trap>>>,
    drops_turns: Arc<AtomicBool>,
}

/// A call that nobody polls, and whose request is stopped.
pub struct Stalled<F> {
    call: Pin<Box<F>>,
    _stop: Stop,
}

impl<F> Stalled<F> {
    /// Lets the request go on, and gives back the call.
    pub fn resume(self) -> Pin<Box<F>> {
        self.call
    }
}

impl Tap {
    pub fn new(inner: StoreHandle) -> Self {
        Self { inner, trap: Arc::default(), drops_turns: Arc::default() }
    }

    /// From now on, no claim or release reaches the backend.
    pub fn silence_turns(&self) {
        self.drops_turns.store(true, Ordering::SeqCst);
    }

    /// Runs `call` until a request reaches `point`. Later requests pass.
    pub async fn stall<F: Future>(&self, point: Point, call: F) -> Stalled<F> {
        let mut stops = self.stop_at(point);
        match select(Box::pin(call), pin!(stops.recv())).await {
            Either::Right((Some(stop), call)) => Stalled { call, _stop: stop },
            _ => panic!("the call ended before it could be stalled"),
        }
    }

    /// Runs `call` to its end while requests stop at `point`, and says whether any did.
    pub async fn stop_throughout<T>(
        &self,
        point: Point,
        call: impl Future<Output = T>,
    ) -> (bool, T) {
        let mut stops = self.stop_at(point);
        let output = call.await;
        (stops.try_recv().is_ok(), output)
    }

    /// Runs `call`, and `interfere` just before each of its writes.
    pub async fn before_each_write<T, F: Future>(
        &self,
        mut interfere: impl FnMut() -> F,
        call: impl Future<Output = T>,
    ) -> T {
        let mut stops = self.stop_at(Point::BeforeWrite);
        let mut call = pin!(call);
        loop {
            match select(&mut call, pin!(stops.recv())).await {
                Either::Left((output, _)) => return output,
                Either::Right((_stop, _)) => drop(interfere().await),
            }
        }
    }

    /// Requests stop at `point` for as long as the receiver lives.
    fn stop_at(&self, point: Point) -> mpsc::UnboundedReceiver<Stop> {
        let (sender, stops) = mpsc::unbounded_channel();
        *self.trap.lock() = Some((point, sender));
        stops
    }

    async fn pass(&self, point: Point) {
        let (stop, dropped) = oneshot::channel();
        let trap = self.trap.lock().clone().filter(|(at, _)| *at == point);
        if trap.is_some_and(|(_, stops)| stops.send(stop).is_ok()) {
            let _ = dropped.await;
        }
    }

    fn backend(&self) -> &dyn Backend {
        self.inner.backend()
    }
}

#[async_trait]
impl Backend for Tap {
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>> {
        let records = self.backend().read(keys).await;
        self.pass(Point::AfterRead).await;
        records
    }

    async fn read_first(&self, keys: &[Key], bytes: usize) -> Vec<Result<Record>> {
        self.backend().read_first(keys, bytes).await
    }

    async fn commit(&self, commits: &[Commit], replicas: u32) -> Vec<Result<CommitOutcome>> {
        if commits.iter().any(Commit::changes_anything) {
            self.pass(Point::BeforeWrite).await;
        }
        self.backend().commit(commits, replicas).await
    }

    async fn increment(&self, requests: &[IncrementRequest]) -> Vec<Result<IncrementOutcome>> {
        self.pass(Point::BeforeWrite).await;
        self.backend().increment(requests).await
    }

    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>> {
        match self.drops_turns.load(Ordering::SeqCst) {
            true => Vec::new(),
            false => self.backend().turn(requests).await,
        }
    }

    async fn look_up(&self, lookups: &[Lookup<'_>]) -> Vec<Result<Found>> {
        self.backend().look_up(lookups).await
    }

    async fn process_of(&self, key: &Key) -> Result<Option<String>> {
        self.backend().process_of(key).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        self.backend().time_to_live(key).await
    }

    async fn track(&self, key: &Key) -> Option<Tracking> {
        self.backend().track(key).await
    }

    async fn scan(&self, prefix: &KeyPrefix, cursor: Option<&str>) -> Result<ScanPage> {
        self.backend().scan(prefix, cursor).await
    }

    async fn check_health(&self, replicas: u32) -> Result<()> {
        self.backend().check_health(replicas).await
    }

    fn streams(&self) -> Option<&dyn Streams> {
        self.backend().streams()
    }

    fn may_evict(&self) -> bool {
        self.backend().may_evict()
    }

    async fn close(&self) {
        self.backend().close().await;
    }

    fn slot_of(&self, key: &Key) -> u16 {
        self.backend().slot_of(key)
    }

    fn shard_of(&self, key: &Key) -> u16 {
        self.backend().shard_of(key)
    }
}
