//! The streams that `watch` gives.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Repo, Repository};
use crate::attempt::entity_in;
use crate::engine::{Subscription, is_no_news, polling_pause};
use crate::entity::{Versioned, codec};
use crate::model::{Error, ErrorKind, Key, Record, Result, Stored};

type State<T> = Result<Option<Stored<T>>>;

impl<T: Versioned> Repo<T> {
    /// [`Repository::watch`], as a stream that borrows nothing.
    pub fn watch(&self, id: &T::Id<'_>) -> BoxStream<'static, Result<Option<Stored<T>>>> {
        let subscription = match self.subscribe(id) {
            Ok(subscription) => subscription,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let states = stream::unfold(Some((self.clone(), subscription)), async |watcher| {
            let (repo, mut subscription) = watcher?;
            let state = match subscription.next().await {
                Ok(record) => {
                    let state = repo.state_in(subscription.key(), &record).await;
                    state.inspect_err(|error| subscription.failed(error))
                }
                Err(error) => Err(error),
            };
            let state = repo.counting(state);
            let watcher = (!is_final(&state)).then_some((repo, subscription));
            Some((state, watcher))
        });
        states.fuse().boxed()
    }

    fn subscribe(&self, id: &T::Id<'_>) -> Result<Subscription> {
        let (context, topic) = (&self.store.context, self.topic.as_ref().map_err(Error::clone)?);
        let engine = Arc::clone(&context.engine);
        Ok(Subscription::new(engine, self.key(id)?, topic.index, context.policy.deadline))
    }

    /// What `get` would make of `record`.
    async fn state_in(&self, key: &Key, record: &Record) -> State<T> {
        let namespace = self.store.context.prefix_of(key);
        if record.is_absent() && codec::unescaped_key::<T>(namespace, key).is_some() {
            let call = self.begin("watch", key.clone())?;
            Box::pin(call.refuse_twin::<T>(record)).await?;
        }
        entity_in(namespace, key, record)
    }
}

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

/// Watches by `get`, which is all that a decorator has.
pub(super) fn poll_through<'r, T: Versioned>(
    repository: &'r (impl Repository<T> + ?Sized),
    id: &T::Id<'_>,
) -> BoxStream<'r, State<T>> {
    let states = stream::unfold(Some((T::__keep_id(id), None)), move |watcher| async move {
        let ((id, told), changed_at) = (watcher?, Instant::now());
        loop {
            let state = repository.get(T::__lend_id(&id).borrow()).await;
            let version = state.as_ref().map(|it| it.as_ref().map(|it| it.version));
            let version = version.map_err(Error::clone);
            if !told.as_ref().is_some_and(|told| is_no_news(told, &version)) {
                let watcher = (!is_final(&state)).then_some((id, Some(version)));
                return Some((state, watcher));
            }
            sleep(polling_pause(changed_at.elapsed())).await;
        }
    });
    states.fuse().boxed()
}

/// Whether nothing but the same error could follow.
fn is_final<T>(state: &State<T>) -> bool {
    state.as_ref().is_err_and(|it| matches!(it.kind(), ErrorKind::Closed | ErrorKind::InvalidInput))
}
