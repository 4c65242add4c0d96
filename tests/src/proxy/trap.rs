//! Rules that pick faults, and the test's handle on each.

use tokio::sync::{Mutex, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Fault, Held, Request};
use crate::wait::patiently;

/// A rule in force. Dropping it is the same as [`Self::release`].
#[derive(Debug)]
#[must_use = "dropping a trap removes its rule"]
pub struct Trap {
    fired: watch::Receiver<u64>,
    held: Mutex<mpsc::UnboundedReceiver<Held>>,
    released: CancellationToken,
}

impl Trap {
    /// Waits until the fault has happened at least once.
    ///
    /// For a fault on the reply, and for a duplicate, the server has run the request by then. For
    /// any other, it has not seen it.
    pub async fn fired(&self) {
        let mut fired = self.fired.clone();
        let outcome = patiently("the fault fires", fired.wait_for(|&times| times > 0)).await;
        outcome.expect("the rule was removed before its fault fired");
    }

    /// How often the fault has happened.
    pub fn times_fired(&self) -> u64 {
        *self.fired.borrow()
    }

    /// Waits for the next request taken by [`Fault::Hold`].
    pub async fn held(&self) -> Held {
        let held = patiently("a request is held", async { self.held.lock().await.recv().await });
        held.await.expect("the rule was removed before it held a request")
    }

    /// Removes the rule, and lets through whatever it has stalled or frozen.
    pub fn release(&self) {
        self.released.cancel();
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.release();
    }
}

pub(super) type Choose = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

/// The proxy's end of a [`Trap`].
pub(super) struct Rule {
    choose: Choose,
    /// Whether all other traffic stops from the moment the rule picks a request.
    pub(super) freezes: bool,
    pub(super) reporter: Reporter,
}

impl Rule {
    pub(super) fn new(choose: Choose, freezes: bool) -> (Self, Trap) {
        let (fired, fired_receiver) = watch::channel(0);
        let (held, held_receiver) = mpsc::unbounded_channel();
        let released = CancellationToken::new();
        let reporter = Reporter { fired, held, released: released.clone() };
        let trap = Trap { fired: fired_receiver, held: Mutex::new(held_receiver), released };
        (Self { choose, freezes, reporter }, trap)
    }

    pub(super) fn pick(&mut self, request: &Request) -> Option<Strike> {
        Some(Strike { fault: (self.choose)(request)?, reporter: self.reporter.clone() })
    }
}

/// A fault that a connection has yet to carry out.
#[derive(Clone)]
pub(super) struct Strike {
    pub(super) fault: Fault,
    pub(super) reporter: Reporter,
}

/// How a connection keeps a [`Trap`] informed.
#[derive(Clone)]
pub(super) struct Reporter {
    fired: watch::Sender<u64>,
    held: mpsc::UnboundedSender<Held>,
    pub(super) released: CancellationToken,
}

impl Reporter {
    pub(super) fn fire(&self) {
        self.fired.send_modify(|times| *times += 1);
    }

    pub(super) fn hand_over(&self, held: Held) {
        // If the trap is gone, nobody wants the request.
        let _ = self.held.send(held);
    }

    /// Fires, then waits for as long as `fault` delays or stalls.
    pub(super) async fn fire_and_wait(&self, fault: Fault) {
        self.fire();
        match fault {
            Fault::DelayRequest(delay) | Fault::DelayReply(delay) => {
                tokio::time::sleep(delay).await
            }
            Fault::StallRequest | Fault::StallReply => self.released.cancelled().await,
            _ => {}
        }
    }
}
