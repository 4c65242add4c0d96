//! Commits that are applied once, whatever happens to their replies.
//!
//! `script` and `watch` are the two ways to commit. Both leave a `receipt` on the server, from which
//! the outcome can be learned after a lost reply, and both fall back on `evidence` if it is gone.

mod capacity;
mod command;
mod delivery;
mod errors;
mod evidence;
mod health;
mod keyspace;
mod precheck;
mod protocol;
mod receipt;
mod refusal;
mod script;
mod time;
#[cfg(feature = "watch")]
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cas_core::backend::{
    Commit, CommitOutcome, IncrementOutcome, IncrementRequest, TurnOutcome, TurnRequest,
};
use cas_core::{Error, ErrorKind, Result};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::client::errors::Rejection;
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::Topology;
use capacity::Capacity;
use evidence::Deliverable;
use keyspace::Keyspace;
pub(crate) use protocol::Protocol;
use receipt::Receipts;
use time::millis;

pub(crate) struct Committer {
    pub protocol: Protocol,
    pub keyspace: Keyspace,
    capacity: Capacity,
    receipts: Receipts,
    replication_timeout: Duration,
    /// False once the server has refused what [`precheck`] needs.
    may_precheck: AtomicBool,
}

/// One batch on its way to the server.
struct RequestBatch<'a, R> {
    committer: &'a Committer,
    topology: &'a Arc<Topology>,
    requests: &'a [R],
    replicas: u32,
}

impl Committer {
    /// Fails if the address leads to a proxy that would lose writes.
    pub async fn new(
        protocol: Protocol,
        topology: &Arc<Topology>,
        replication_timeout: Duration,
    ) -> Result<Self> {
        let keyspace = Keyspace::examine(topology, protocol).await?;
        let receipts = Receipts::new(topology.helper_prefix.clone());
        let (capacity, may_precheck) = (Capacity::default(), true.into());
        Ok(Self { protocol, keyspace, capacity, receipts, replication_timeout, may_precheck })
    }

    pub async fn commit(
        &self,
        topology: &Arc<Topology>,
        requests: &[Commit],
        replicas: u32,
    ) -> Vec<Result<CommitOutcome>> {
        if let Err(error) = self.keyspace.admit_writes(topology).await {
            return vec![Err(error); requests.len()];
        }
        let mut steps = requests.iter().flat_map(|commit| &commit.steps);
        if steps.all(|step| self.capacity.keeps(step.action.ttl())) {
            return self.send(topology, requests, replicas).await;
        }
        // Each goes alone, since the server may be fit for some and not for others.
        let each = requests.iter().map(|commit| self.send_if_kept(topology, commit, replicas));
        join_all(each.collect::<Vec<_>>()).await
    }

    async fn send_if_kept(
        &self,
        topology: &Arc<Topology>,
        commit: &Commit,
        replicas: u32,
    ) -> Result<CommitOutcome> {
        for step in &commit.steps {
            self.capacity.admit_expiry(topology, &step.key, step.action.ttl()).await?;
        }
        self.send(topology, std::slice::from_ref(commit), replicas).await.remove(0)
    }

    async fn send(
        &self,
        topology: &Arc<Topology>,
        requests: &[Commit],
        replicas: u32,
    ) -> Vec<Result<CommitOutcome>> {
        let batch = RequestBatch { committer: self, topology, requests, replicas };
        match self.protocol {
            Protocol::Script => batch.deliver().await,
            #[cfg(feature = "watch")]
            Protocol::Watch => Box::pin(batch.commit_with_watch()).await,
        }
    }

    pub async fn increment(
        &self,
        topology: &Arc<Topology>,
        requests: &[IncrementRequest],
    ) -> Vec<Result<IncrementOutcome>> {
        if let Err(error) = self.keyspace.admit_writes(topology).await {
            return vec![Err(error); requests.len()];
        }
        // An expiry that the server is not known to keep is left to a commit, which tries it out.
        let is_kept = |request: &IncrementRequest| {
            self.capacity.keeps(request.ttl)
                && request.initial.iter().all(|(_, ttl)| self.capacity.keeps(*ttl))
        };
        if matches!(self.protocol, Protocol::Script) && requests.iter().all(is_kept) {
            return RequestBatch { committer: self, topology, requests, replicas: 0 }
                .deliver()
                .await;
        }
        requests.iter().map(|_| Ok(IncrementOutcome::Declined)).collect()
    }

    pub async fn turn(
        &self,
        topology: &Arc<Topology>,
        requests: &[TurnRequest],
    ) -> Vec<Result<TurnOutcome>> {
        if let Err(error) = self.keyspace.admit_writes(topology).await {
            return vec![Err(error); requests.len()];
        }
        let batch = RequestBatch { committer: self, topology, requests, replicas: 0 };
        match self.protocol {
            Protocol::Script => batch.deliver().await,
            #[cfg(feature = "watch")]
            Protocol::Watch => batch.turn_with_watch().await,
        }
    }
}

impl<R: Deliverable> RequestBatch<'_, R> {
    /// Ends `commands` with a `WAIT` if replicas are wanted, and says how long that may block.
    fn await_replicas(&self, commands: &mut Commands) -> Duration {
        if self.replicas == 0 {
            return Duration::ZERO;
        }
        // A caller should hear that its change is committed before its deadline makes that unknown.
        // But one that is about to give up must not cut short the wait of the others.
        let now = Instant::now();
        let left =
            self.requests.iter().filter_map(|it| it.sending().deadline.checked_duration_since(now));
        let wait = self.committer.replication_timeout.min(left.max().unwrap_or_default() / 2);
        // A timeout of 0 would wait for ever.
        commands.begin("WAIT", 2).number(self.replicas).number(millis(wait).max(1));
        wait
    }

    /// Says from the reply to that `WAIT` what fell short, if anything did.
    fn shortfall(&self, replies: &Replies) -> Option<String> {
        let wanted = Some(self.replicas).filter(|&wanted| wanted > 0)?;
        let shortfall = match replies.iter().last()? {
            Reply::Integer(confirmed) if confirmed >= wanted.into() => return None,
            Reply::Integer(confirmed) => {
                format!("{confirmed} of {wanted} replicas confirmed the write")
            }
            reply => match Rejection::of(reply) {
                Some(rejection) => format!("WAIT failed: {}", rejection.describe().1),
                None => "WAIT gave no count".to_owned(),
            },
        };
        // The replicas may have a new primary.
        self.topology.doubt();
        Some(shortfall)
    }
}

/// Turns the success of a commit that wrote into an error if its replication fell short.
fn replicated<R: Deliverable>(
    request: &R,
    outcome: Result<R::Outcome>,
    shortfall: Option<&str>,
) -> Result<R::Outcome> {
    match (outcome, shortfall) {
        (Ok(outcome), Some(shortfall)) if request.needs_replicas(&outcome) => {
            Err(Error::at(request.key(), ErrorKind::NotReplicated, shortfall))
        }
        (outcome, _) => outcome,
    }
}
