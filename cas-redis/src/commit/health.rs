//! Proving that commits work, by making some on a helper key of each primary.

use std::sync::Arc;
use std::time::Duration;

use cas_core::backend::{
    Action, Claim, Commit, Expected, Scope, Sending, Step, Ttl, TurnAction, TurnId, TurnRequest,
    Update,
};
use cas_core::{Error, ErrorKind, Key, Record, Result};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::Committer;
use crate::client::read;
use crate::client::slot::{tag_for, tagged_slot};
use crate::client::topology::Topology;

/// In case the key cannot be deleted.
const LIFETIME: Duration = Duration::from_secs(60);

impl Committer {
    pub async fn prove(&self, topology: &Arc<Topology>, replicas: u32) -> Result<()> {
        // A slot may be moving, or its primary may have changed since the store last needed it.
        let first = self.prove_all(topology, replicas, false).await;
        if !first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            return first;
        }
        topology.refresh().await?;
        self.prove_all(topology, replicas, true).await
    }

    async fn prove_all(&self, topology: &Arc<Topology>, replicas: u32, again: bool) -> Result<()> {
        let slots = match tagged_slot(&topology.helper_prefix) {
            Some(slot) => vec![slot],
            None => topology.slot_of_each_shard(again),
        };
        let prove = async |&slot: &u16| {
            let (prefix, nonce) = (&topology.helper_prefix, rand::random::<u64>());
            let key = Key::from(&*format!("{prefix}probe:{{{}}}:{nonce:016x}", tag_for(slot)));
            let proof = self.prove_on(topology, &key, replicas).await;
            proof.map_err(|error| unfit(&topology.node(slot).address, error))
        };
        let proofs: Vec<_> = slots.iter().map(prove).collect();
        join_all(proofs).await.into_iter().collect()
    }

    /// Creates a record, takes and gives up its turn, reads it back and deletes it.
    async fn prove_on(&self, topology: &Arc<Topology>, key: &Key, replicas: u32) -> Result<()> {
        let deadline = Instant::now() + 2 * (topology.timeout() + self.replication_timeout);
        let commit = async |record: Record, action: Action, replicas: u32| {
            let step = Step::new(key.clone(), Expected { record, scope: Scope::WHOLE }, action);
            let commits = [Commit::new([step], deadline)];
            self.commit(topology, &commits, replicas).await.remove(0)
        };
        let read = async || read::records(topology, std::slice::from_ref(key)).await.remove(0);
        // Unlike a commit, a read does not wait for a server that is out of reach.
        read().await?;
        let version = format!("1-{:016x}", rand::random::<u64>());
        let fields = [(Record::VERSION_FIELD.as_bytes(), version.as_bytes()), (b"probe", b"1")];
        let record = Record::from_iter(fields);
        let update = Update { record: record.clone(), replace: false, ttl: Ttl::Set(LIFETIME) };
        commit(Record::default(), Action::Update(update), replicas).await?;

        let id = TurnId::new(1).expect("1 is an id");
        let claim = TurnAction::Claim(Claim { length: Duration::from_secs(1), ..Claim::default() });
        for action in [claim, TurnAction::Release] {
            let (keys, sending) = (vec![key.clone()], Sending::until(deadline));
            self.turn(topology, &[TurnRequest { keys, id, action, sending }]).await.remove(0)?;
        }
        if read().await? != record {
            let message = "what was committed cannot be read back: the server is evicting keys, or \
                           a proxy sends reads elsewhere";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        commit(record, Action::Delete, 0).await.map(drop)
    }
}

/// Nothing of the caller's was written, whatever became of the helper key.
fn unfit(address: &str, error: Error) -> Error {
    let (kind, remedy) = match error.kind() {
        ErrorKind::NotReplicated => (ErrorKind::Unavailable, "; add replicas, or lower `replicas`"),
        ErrorKind::OutcomeUnknown | ErrorKind::Timeout => (ErrorKind::Unavailable, ""),
        kind => (kind, ""),
    };
    let message = format!("cannot commit on {address}: {}{remedy}", error.message());
    Error::new(kind, message).caused_by(error)
}
