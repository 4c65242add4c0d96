//! The task of one follower: track the key, read it, publish, and wait for a reason to do so again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::{Place, Reading, Refresh, is_no_news, polling_pause};
use crate::backend::Tracking;
use crate::engine::Engine;
use crate::model::{Error, ErrorKind};

/// Reading a key without pause, when it changes faster still, would only take time from its writers.
const HOT_KEY_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Task {
    pub engine: Arc<Engine>,
    pub place: Place,
    pub topic: usize,
    pub requests: mpsc::UnboundedReceiver<Refresh>,
    pub readings: watch::Sender<Reading>,
}

impl Task {
    pub async fn run(mut self) {
        let (mut refreshes, mut changed_at) = (Vec::new(), Instant::now());
        loop {
            // Tracking comes first, so that a change is either in the read or given notice of.
            let tracking = self.track().await;
            refreshes.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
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
            match select(pin!(self.requests.recv()), pin!(due)).await {
                Either::Left((None, _)) => return,
                Either::Left((Some(refresh), _)) => refreshes.push(refresh),
                Either::Right(_) => {}
            }
        }
    }

    async fn track(&self) -> Option<Tracking> {
        self.engine.while_open(|_| ()).ok()?;
        self.engine.backend.track(&self.place.0).await
    }

    async fn read(&self) -> Reading {
        let key = &self.place.0;
        let record = self.engine.while_open(|state| {
            state.meet_caller();
            self.engine.read(state, key.clone(), self.topic)
        });
        let cut_short = |_| Err(Error::at(key, ErrorKind::Unavailable, "the read was cut short"));
        record?.await.unwrap_or_else(cut_short)
    }

    /// Wakes the watchers only if it is news, and says whether it was.
    fn publish(&self, reading: Reading) -> bool {
        self.readings.send_if_modified(|latest| {
            let is_news = !is_no_news(latest, &reading);
            *latest = reading;
            is_news
        })
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.requests.close();
        self.engine.followers.forget(&self.place);
    }
}

/// Whether the key had a state between two readings.
fn has_skipped(earlier: &Reading, later: &Reading) -> bool {
    let number = |reading: &Reading| Some(reading.as_ref().ok()?.version()?.number());
    number(earlier).zip(number(later)).is_some_and(|(from, to)| to.saturating_sub(from) > 1)
}
