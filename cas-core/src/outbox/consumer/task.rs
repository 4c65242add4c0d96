//! The task that works for a consumer, from its first call for a message until it is closed.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{join, join_all, select};
use tokio::runtime::{self, Handle};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::decode::Decodes;
use super::group::ConsumerGroup;
use super::reader::{SourceReader, SourceReaders};
use crate::kernel::Background;
use crate::model::{Error, ErrorKind, Result};

pub(super) struct ConsumerTask {
    handle: JoinHandle<Result<()>>,
    runtime: runtime::Id,
}

impl ConsumerTask {
    /// Starts the task, or moves it to the caller's runtime, since its own may no longer be running.
    pub fn ensure_running(task: &mut Option<Self>, group: &Arc<ConsumerGroup>, decodes: Decodes) {
        let runtime = Handle::current();
        if task.as_ref().is_some_and(|it| it.runtime == runtime.id() && !it.handle.is_finished()) {
            return;
        }
        task.take().inspect(|old| old.handle.abort());
        let Ok(background) = group.context.kernel.background() else { return group.inbox.close() };
        let handle = runtime.spawn(Box::pin(run(Arc::clone(group), decodes, background)));
        *task = Some(Self { handle, runtime: runtime.id() });
    }

    /// Waits for the task of a group whose inbox is closed.
    pub async fn finish(self, group: &ConsumerGroup) -> Result<()> {
        if self.runtime == Handle::current().id() {
            return self.handle.await.unwrap_or(Ok(()));
        }
        self.handle.abort();
        tidy_up(group).await
    }
}

async fn run(
    group: Arc<ConsumerGroup>,
    decodes: Decodes,
    mut background: Background,
) -> Result<()> {
    let readers = SourceReaders::new(&group, decodes);
    let reading =
        join_all((0..group.sources.len()).map(|place| SourceReader::new(&readers, place).run()));
    let stopping = async {
        select(pin!(background.closing()), pin!(group.inbox.closed())).await;
        group.inbox.close();
        // What a read that is under way brings must be given back too.
        drop(readers.reading.write().await);
    };
    select(pin!(stopping), pin!(join(reading, group.inbox.let_go_in_time()))).await;
    tidy_up(&group).await
}

async fn tidy_up(group: &ConsumerGroup) -> Result<()> {
    let finish = async |source| {
        group.flush(source).await?;
        // A later survey by any consumer makes up for this.
        let _ = group.trim(source).await;
        Ok::<(), Error>(())
    };
    let tidying = async {
        group.inbox.let_go();
        // A message that is not given back comes again when it is overdue.
        join_all((0..group.sources.len()).map(|source| group.give_back(source))).await;
        group.report_failed_jobs(None).await;
        join_all(group.sources.iter().map(&finish)).await.into_iter().collect()
    };
    timeout(group.context.policy.deadline, tidying).await.unwrap_or_else(|_| {
        let message = "the deadline passed before the consumer had closed";
        Err(Error::at(&group.sources[0].origin, ErrorKind::OutcomeUnknown, message))
    })
}
