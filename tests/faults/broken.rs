//! The judge is put to the test itself, with stores that are broken on purpose.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::backend::{
    Action, Backend, Commit, CommitOutcome, Found, KeyPrefix, Lookup, Operation, ScanPage, Turn,
    TurnOutcome, TurnRequest, Write,
};
use cas_core::{Error, ErrorKind, Key, Record, Result, Settings, StoreHandle};
use parking_lot::Mutex;
use tokio::task::yield_now;

use crate::run::seeded;
use crate::verdict::{Breach, Judge};
use crate::workload::{Outsider, Workload};

/// A flaw shows in one of so many commits that write.
const FLAWED_EVERY: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    SkipsTheCheck,
    ComparesOnlyVersions,
    /// After a lost reply, applies the commit again just after the next write to its key.
    AppliesTwice,
    /// After a lost reply, resends the commit and takes its own version for a conflict.
    ConflictsWithItself,
    /// After a lost reply, says that nothing was written.
    DeniesItsWrite,
    LosesMessages,
}

#[derive(Default)]
struct Data {
    records: HashMap<Key, Record>,
    streams: HashMap<Key, Vec<Vec<u8>>>,
    /// Records that are to be written a second time.
    repeats: HashMap<Key, Record>,
    writes: usize,
}

/// The least that the workload needs: no expiry, no turns and no additions.
struct Toy {
    data: Arc<Mutex<Data>>,
    flaw: Option<Flaw>,
}

impl Data {
    fn record(&self, key: &Key) -> Record {
        self.records.get(key).cloned().unwrap_or_default()
    }

    fn judge(&self, commit: &Commit) -> CommitOutcome {
        let records: Vec<_> = commit.steps.iter().map(|step| self.record(&step.key)).collect();
        let mut turns = vec![Turn::default(); records.len()];
        commit.judge(&records, Vec::new(), &mut turns, 0)
    }

    fn has_the_versions_of(&self, commit: &Commit) -> bool {
        commit
            .steps
            .iter()
            .all(|step| self.record(&step.key).version() == step.expected.record.version())
    }

    fn write(&mut self, commit: &Commit) {
        for step in &commit.steps {
            if let Action::Update(_) | Action::Delete = step.action {
                self.records.insert(step.key.clone(), step.apply_to(&self.record(&step.key)));
                self.records.extend(self.repeats.remove_entry(&step.key));
            }
        }
    }

    fn repeat_later(&mut self, commit: &Commit) {
        for step in commit.steps.iter().filter(|step| step.action.writes()) {
            self.repeats.insert(step.key.clone(), self.record(&step.key));
        }
    }

    fn publish(&mut self, commit: &Commit) {
        for Write { key, operation } in &commit.writes {
            let Operation::Append { fields, .. } = operation else { unreachable!("{operation:?}") };
            self.streams.entry(key.clone()).or_default().push(fields[0].1.clone());
        }
    }
}

impl Toy {
    /// Applies `commit` if it should be, and gives the flaw that shows in it, if any.
    fn apply(&self, commit: &Commit) -> (CommitOutcome, Option<Flaw>) {
        let mut data = self.data.lock();
        data.writes += usize::from(commit.changes_anything());
        let flaw = self
            .flaw
            .filter(|_| commit.changes_anything() && data.writes.is_multiple_of(FLAWED_EVERY));
        let outcome = match (data.judge(commit), flaw) {
            (CommitOutcome::Conflict(_), Some(Flaw::SkipsTheCheck)) => CommitOutcome::Committed,
            (CommitOutcome::Conflict(_), _)
                if self.flaw == Some(Flaw::ComparesOnlyVersions)
                    && data.has_the_versions_of(commit) =>
            {
                CommitOutcome::Committed
            }
            (outcome, _) if outcome.is_applied() => outcome,
            (outcome, _) => return (outcome, None),
        };
        data.write(commit);
        if flaw == Some(Flaw::AppliesTwice) {
            data.repeat_later(commit);
        }
        if flaw != Some(Flaw::LosesMessages) {
            data.publish(commit);
        }
        (outcome, flaw)
    }
}

#[async_trait]
impl Backend for Toy {
    async fn read(&self, keys: &[Key]) -> Vec<Result<Record>> {
        let data = self.data.lock();
        keys.iter().map(|key| Ok(data.record(key))).collect()
    }

    async fn commit(&self, commits: &[Commit], _replicas: u32) -> Vec<Result<CommitOutcome>> {
        let mut outcomes = Vec::new();
        for commit in commits {
            let (outcome, flaw) = self.apply(commit);
            // The reply is on its way, and other stores go on.
            yield_now().await;
            outcomes.push(match flaw {
                Some(Flaw::ConflictsWithItself) => Ok(self.data.lock().judge(commit)),
                Some(Flaw::DeniesItsWrite) => Err(Error::new(ErrorKind::Timeout, "no reply")),
                _ => Ok(outcome),
            });
        }
        outcomes
    }

    async fn turn(&self, requests: &[TurnRequest]) -> Vec<Result<TurnOutcome>> {
        requests
            .iter()
            .map(|_| Ok(TurnOutcome::Granted { behind: 0, records: Vec::new() }))
            .collect()
    }

    async fn look_up(&self, _: &[Lookup<'_>]) -> Vec<Result<Found>> {
        unreachable!("the workload has no indexes")
    }

    async fn time_to_live(&self, _key: &Key) -> Result<Option<Duration>> {
        Ok(None)
    }

    async fn scan(&self, _prefix: &KeyPrefix, _cursor: Option<&str>) -> Result<ScanPage> {
        Err(Error::new(ErrorKind::Rejected, "the workload does not scan"))
    }

    async fn check_health(&self, _replicas: u32) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Outsider for Toy {
    async fn edit(&self, _track: usize, key: &Key, value: i64) -> Result<bool> {
        let mut data = self.data.lock();
        let Some(version) = data.record(key).version() else { return Ok(false) };
        let fields = [("value", value.to_string()), ("_version", version.to_string())];
        data.records.insert(key.clone(), fields.into_iter().collect());
        Ok(true)
    }
}

/// What the judge finds in the workload of three stores with `flaw`, one round at a time.
async fn breaches(flaw: Option<Flaw>) -> impl Iterator<Item = Breach> {
    let data = Arc::<Mutex<Data>>::default();
    let toy = || Toy { data: Arc::clone(&data), flaw };
    let store = |_| StoreHandle::new(toy(), Settings::default());
    let stores: Vec<_> = (0..3).map(store).collect::<Result<_>>().unwrap();
    let workload = Workload::start(&stores, Box::new(toy()), &mut seeded("toy"));
    workload.reach(5_000).await;
    let stream = async |key: &Key| data.lock().streams.get(key).cloned().unwrap_or_default();
    let finished = workload.stop().await;
    for store in &stores {
        store.close().await;
    }
    let histories = finished.audit(&store(0).unwrap(), stream).await;
    histories.into_iter().flat_map(|history| {
        Judge::default().violations(&history).map(|found| found.breach).collect::<Vec<_>>()
    })
}

async fn assert_caught(flaw: Flaw, breach: Breach) {
    assert!(breaches(Some(flaw)).await.any(|found| found == breach), "no {breach:?} was found");
}

#[tokio::test]
async fn the_same_store_without_a_flaw_is_accepted() {
    assert_eq!(breaches(None).await.next(), None);
}

#[tokio::test]
async fn a_store_that_skips_the_check_is_rejected() {
    assert_caught(Flaw::SkipsTheCheck, Breach::NotLinearizable).await;
}

#[tokio::test]
async fn a_store_that_compares_only_versions_is_rejected() {
    assert_caught(Flaw::ComparesOnlyVersions, Breach::NotLinearizable).await;
}

#[tokio::test]
async fn a_store_that_applies_a_commit_twice_is_rejected() {
    assert_caught(Flaw::AppliesTwice, Breach::NotLinearizable).await;
}

#[tokio::test]
async fn a_store_that_takes_its_own_write_for_a_conflict_is_rejected() {
    assert_caught(Flaw::ConflictsWithItself, Breach::NotLinearizable).await;
}

#[tokio::test]
async fn a_store_that_denies_a_write_is_rejected() {
    assert_caught(Flaw::DeniesItsWrite, Breach::NotLinearizable).await;
}

#[tokio::test]
async fn a_store_that_loses_messages_is_rejected() {
    assert_caught(Flaw::LosesMessages, Breach::OutboxMismatch).await;
}
