//! The task of one follower: track the key, read it, publish, and wait for a reason to do so again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, pending, select};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::reading::{ReadResult, is_no_news, polling_pause};
use crate::backend::Tracking;
use crate::kernel::Kernel;
use crate::model::{Error, ErrorKind, Key};

/// Reading a key without pause, when it changes faster still, would only take time from its writers.
const HOT_KEY_PAUSE: Duration = Duration::from_millis(2);

/// Asks a follower for a read that begins later than this, and is told when that has been published.
pub(super) type Refresh = oneshot::Sender<()>;

pub(super) struct Follow {
    pub kernel: Arc<Kernel>,
    pub key: Key,
    pub topic: usize,
    pub requests: mpsc::UnboundedReceiver<Refresh>,
    pub readings: watch::Sender<ReadResult>,
    pub on_end: Box<dyn Fn() + Send + Sync>,
}

impl Follow {
    pub async fn run(mut self) {
        let (mut refreshes, mut changed_at) = (Vec::new(), Instant::now());
        loop {
            // Tracking comes first, so that a change is either in the read or given notice of.
            let tracking = self.track().await;
            refreshes.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
            let was_open = !self.kernel.closed.initialized();
            let reading = self.read().await;
            let tracking = tracking.filter(|_| reading.is_ok());
            let is_hot = has_skipped(&self.readings.borrow(), &reading);
            if self.publish(reading) {
                changed_at = Instant::now();
            }
            refreshes.drain(..).for_each(|refresh: Refresh| _ = refresh.send(()));

            let due = async {
                if is_hot {
                    sleep(HOT_KEY_PAUSE).await;
                }
                match tracking {
                    Some(tracking) => tracking.notice().await,
                    None => sleep(polling_pause(changed_at.elapsed())).await,
                }
            };
            // One more read tells the watchers that the store is closed.
            let closed = async {
                if was_open { _ = self.kernel.closed.wait().await } else { pending().await }
            };
            match select(pin!(self.requests.recv()), select(pin!(due), pin!(closed))).await {
                Either::Left((None, _)) => return,
                Either::Left((Some(refresh), _)) => refreshes.push(refresh),
                Either::Right(_) => {}
            }
        }
    }

    async fn track(&self) -> Option<Tracking> {
        self.kernel.while_open(|_| ()).ok()?;
        self.kernel.backend.track(&self.key).await
    }

    async fn read(&self) -> ReadResult {
        let key = &self.key;
        let record = self.kernel.while_open(|state| {
            state.meet_caller();
            self.kernel.read(state, key.clone(), self.topic)
        });
        let cut_short = |_| Err(Error::at(key, ErrorKind::Unavailable, "the read was cut short"));
        record?.await.unwrap_or_else(cut_short)
    }

    /// Wakes the watchers only if it is news, and says whether it was.
    fn publish(&self, reading: ReadResult) -> bool {
        self.readings.send_if_modified(|latest| {
            let is_news = !is_no_news(latest, &reading);
            *latest = reading;
            is_news
        })
    }
}

impl Drop for Follow {
    fn drop(&mut self) {
        self.requests.close();
        (self.on_end)();
    }
}

/// Whether the key had a state between two readings.
fn has_skipped(earlier: &ReadResult, later: &ReadResult) -> bool {
    let number = |reading: &ReadResult| Some(reading.as_ref().ok()?.version()?.number());
    number(earlier).zip(number(later)).is_some_and(|(from, to)| to.saturating_sub(from) > 1)
}
