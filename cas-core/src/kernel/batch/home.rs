//! The runtime on which batches run.
//!
//! A batch carries the work of many callers, and ends or stalls with its runtime. That harms nobody
//! while all callers are on that one. Once two runtimes use a store at the same time, its batches run
//! on a thread of its own.

use std::thread;

use tokio::runtime::{self, Builder, Handle};
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct Home {
    id: Option<runtime::Id>,
    own: Option<OwnThread>,
}

struct OwnThread {
    runtime: Handle,
    /// The thread ends when this is dropped.
    _alive: oneshot::Sender<()>,
}

impl Home {
    /// Whether a task on the current runtime may cut batches, as far as is known without moving.
    #[inline]
    pub fn is_here(&self) -> bool {
        Handle::try_current().map_or(true, |here| self.id == Some(here.id()))
    }

    /// Moves to the current runtime, or to a thread of its own if another `is_in_use`.
    pub fn relocate(&mut self, is_in_use: bool) {
        if self.own.is_none() {
            self.own = is_in_use.then(OwnThread::start).flatten();
            self.id = self.own().or_else(|| Handle::try_current().ok()).map(|home| home.id());
        }
    }

    /// The runtime of the store's own thread, if it has one.
    #[inline]
    pub fn own(&self) -> Option<Handle> {
        self.own.as_ref().map(|own| own.runtime.clone())
    }

    #[inline]
    pub fn is_final(&self) -> bool {
        self.own.is_some()
    }
}

impl OwnThread {
    fn start() -> Option<Self> {
        let (alive, dropped) = oneshot::channel();
        let (built, runtime) = std::sync::mpsc::channel();
        // The runtime is built on its thread, since dropping it within another one would panic.
        let run = move || {
            let Ok(runtime) = Builder::new_current_thread().enable_all().build() else { return };
            let _ = built.send(runtime.handle().clone());
            let _ = runtime.block_on(dropped);
        };
        thread::Builder::new().name("cas".to_owned()).spawn(run).ok()?;
        Some(Self { runtime: runtime.recv().ok()?, _alive: alive })
    }
}
