//! The task that keeps queues moving. It runs only while some call waits in one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::kernel::Kernel;

const SWEEP_EVERY: Duration = Duration::from_millis(20);

struct Sweeper(Weak<Kernel>);

impl Kernel {
    pub(in crate::kernel) fn start_sweeper(self: &Arc<Self>, home: Option<&Handle>) {
        let sweeper = Sweeper(Arc::downgrade(self));
        if let Some(runtime) = home.cloned().or_else(|| Handle::try_current().ok()) {
            runtime.spawn(sweeper.run());
        }
    }
}

impl Sweeper {
    async fn run(self) {
        loop {
            sleep(SWEEP_EVERY).await;
            let Some(kernel) = self.0.upgrade() else { return };
            if !kernel.with(|state| state.keys.queues.sweep(Instant::now())) {
                return;
            }
        }
    }
}

/// Starts no successor itself: if its runtime is shutting down, that one would be dropped too.
impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Some(kernel) = self.0.upgrade() {
            let mut state = kernel.state.lock();
            state.keys.queues.dismiss_sweeper();
            let _wakeups = state.keys.take_wakeups();
            drop(state);
        }
    }
}
