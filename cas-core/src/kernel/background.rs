//! Tasks that work for a store outside any call, and that must finish before its backend closes.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::Kernel;
use crate::model::Result;

/// Has a store that is closing wait until this is dropped.
pub(crate) struct Background(watch::Receiver<bool>);

impl Background {
    /// Returns once the store has begun to close.
    pub async fn closing(&mut self) {
        let _ = self.0.wait_for(|&is_closing| is_closing).await;
    }
}

impl Kernel {
    /// Fails if the store is closed.
    pub fn background(&self) -> Result<Background> {
        let background = Background(self.closing.subscribe());
        self.state.lock().ensure_open().map(|()| background)
    }

    /// Gives up after `patience`, since a task's runtime may not be running.
    pub(super) async fn finish_background(&self, patience: Duration) {
        self.closing.send_replace(true);
        let _ = timeout(patience, self.closing.closed()).await;
    }
}
