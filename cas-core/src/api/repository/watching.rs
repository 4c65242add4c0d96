//! Watching through a trait object.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

use super::Repository;
use crate::entity::Versioned;
use crate::model::{Result, Stored};

impl<T: Versioned> dyn Repository<T> {
    /// [`Repository::watch`] through an `Arc`, as a stream that borrows nothing.
    pub fn watch(
        self: &Arc<Self>,
        id: &T::Id<'_>,
    ) -> BoxStream<'static, Result<Option<Stored<T>>>> {
        let (repository, id) = (Arc::clone(self), T::__keep_id(id));
        let polled = Arc::new(Mutex::new(Poll::Pending));
        let result = Arc::clone(&polled);
        // Only a future can hold both the repository and a stream that borrows it. Each poll of this
        // one polls the stream once.
        let mut holder = Box::pin(async move {
            let mut states = Repository::watch(&*repository, T::__lend_id(&id).borrow());
            poll_fn(|context| {
                *polled.lock() = states.poll_next_unpin(context);
                Poll::<()>::Pending
            })
            .await;
        });
        let poll = stream::poll_fn(move |context| {
            let _ = holder.poll_unpin(context);
            mem::replace(&mut *result.lock(), Poll::Pending)
        });
        poll.boxed()
    }
}
