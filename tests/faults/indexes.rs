//! Indexed entities that every store writes in every way, as a build that has their indexes, as one that
//! lacks them, and as one with a raised schema. Some are evicted. At quiet moments, and at the end, their
//! indexes must equal their records.

use std::collections::BTreeSet;
use std::time::Duration;

use cas_core::backend::{Commit, Operation, Write};
use cas_core::{
    Error, ErrorKind, Expiry, Result, RetryPolicy, StoreHandle, Stored, Upgrade, Versioned,
};
use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const MEMBERS: u64 = 12;
const EMAILS: u8 = 8;
const SCORES: i64 = 4;
const CALLS_PER_STORE: usize = 6;
const DEADLINE: Duration = Duration::from_secs(1);
const LONGEST_EXPIRY_MS: u64 = 100;
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(30);

/// Its hash tag is one of the workload's, whose slots move.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "{0}member")]
struct Member {
    id: u64,
    #[versioned(unique)]
    email: Option<u8>,
    #[versioned(index)]
    score: i64,
}

/// A [`Member`] in a build without indexes. It leaves the e-mail address alone, or it would make duplicates.
#[derive(Versioned, Clone)]
#[versioned(prefix = "{0}member")]
struct Slim {
    id: u64,
    score: i64,
}

/// A [`Member`] in a build with another schema and one more index. It can read what any build has written.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "{0}member", schema = 2, upgrade = unchanged)]
#[versioned(index(by_bit: u8 = |it| Vec::from_iter((0..2).filter(|bit| it.score >> bit & 1 == 1))))]
struct Raised {
    id: u64,
    #[versioned(unique)]
    email: Option<u8>,
    #[versioned(index)]
    score: i64,
}

fn unchanged(_: &mut Upgrade<'_>) -> Result<()> {
    Ok(())
}

pub struct Indexed {
    stop: CancellationToken,
    task: JoinHandle<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    written: usize,
    duplicates: usize,
    /// The quiet moments at which the indexes were compared.
    audits: usize,
}

impl Indexed {
    pub fn start(stores: &[StoreHandle], rng: &mut Rng) -> Self {
        let policy = RetryPolicy::default().deadline(DEADLINE);
        let stores = stores.iter().map(|store| store.with_retry_policy(policy)).collect();
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(write_until(stop.clone(), stores, rng.fork())), stop }
    }

    pub async fn stop(self) -> Tally {
        self.stop.cancel();
        self.task.await.expect("the indexes equal the records")
    }
}

impl Tally {
    /// Compares once more, now that no fault is left.
    pub async fn conclude(self, auditor: &StoreHandle) {
        while !audit(auditor).await.expect("the indexes can be read") {}
        println!("indexes: {self:?}");
        assert!(self.written > 0 && self.duplicates > 0 && self.audits > 0, "{self:?}");
    }
}

async fn write_until(stop: CancellationToken, stores: Vec<StoreHandle>, mut rng: Rng) -> Tally {
    let mut tally = Tally::default();
    for auditor in stores.iter().cycle().take_while(|_| !stop.is_cancelled()) {
        let callers = stores.iter().cycle().take(CALLS_PER_STORE * stores.len());
        let writes: Vec<_> = callers.map(|store| write(store, rng.fork())).collect();
        for outcome in join_all(writes).await {
            match outcome {
                Ok(()) => tally.written += 1,
                Err(error) if error.kind() == ErrorKind::Duplicate => tally.duplicates += 1,
                Err(error) if error.message().contains("a newer build") => {}
                Err(error) => excuse(&error),
            }
        }
        match audit(auditor).await {
            Ok(was_quiet) => tally.audits += usize::from(was_quiet),
            Err(error) => excuse(&error),
        }
        sleep(PAUSE).await;
    }
    tally
}

fn excuse(error: &Error) {
    use ErrorKind::*;
    let kinds = [NotFound, Rejected, Unavailable, Timeout, OutcomeUnknown, NotReplicated];
    assert!(kinds.contains(&error.kind()), "{error:?}");
}

async fn write(store: &StoreHandle, mut rng: Rng) -> Result<()> {
    let (members, id, other) =
        (store.repository::<Member>(), rng.u64(..MEMBERS), rng.u64(..MEMBERS));
    let (email, score) = (rng.bool().then(|| rng.u8(..EMAILS)), rng.i64(0..SCORES));
    let brief = Expiry::After(Duration::from_millis(rng.u64(1..LONGEST_EXPIRY_MS)));
    match rng.u8(..14) {
        0 | 1 => members.put(Member { id, email, score }).await.map(drop),
        2 => members.modify(&id, |it| it.email = email).await.map(drop),
        3 | 4 => members.modify(&id, |it| it.score = (it.score + 1) % SCORES).await.map(drop),
        5 => members.delete(&id).await.map(drop),
        6 => members.set_expiry(&id, brief).await.map(drop),
        7 | 8 => store.repository::<Slim>().modify(&id, |it| it.score = score).await.map(drop),
        9 => store.repository::<Slim>().delete(&id).await.map(drop),
        10 => store.repository().put(Raised { id, email, score }).await.map(drop),
        11 => store.repository::<Slim>().set_expiry(&id, brief).await.map(drop),
        12 => evict(store, id).await,
        _ => {
            let swap = store.transaction(async |tx| {
                let ours = tx.modify(&id, |it: &mut Member| it.email.take()).await?;
                let theirs =
                    tx.modify(&other, |it: &mut Member| std::mem::replace(&mut it.email, ours));
                let theirs = theirs.await?;
                tx.modify(&id, |it: &mut Member| it.email = it.email.or(theirs)).await
            });
            swap.await
        }
    }
}

/// Removes a member and does nothing else.
async fn evict(store: &StoreHandle, id: u64) -> Result<()> {
    let key = store.namespace().key(&format!("{{0}}member:{id}"));
    let mut commit = Commit::new([], Instant::now() + DEADLINE);
    commit.writes.push(Write { key, operation: Operation::Delete });
    store.backend().commit(&[commit], 0).await.remove(0).map(drop)
}

async fn records(store: &StoreHandle) -> Result<Vec<Stored<Raised>>> {
    let found = store.repository::<Raised>().get_many(0..MEMBERS).await;
    found.into_iter().filter_map(Result::transpose).collect()
}

/// How many members have each score, then each e-mail address, and then each bit in their score.
async fn counts(store: &StoreHandle) -> Result<Vec<u64>> {
    let (members, raised) = (store.repository::<Member>(), store.repository::<Raised>());
    let mut counts = Vec::new();
    for score in 0..SCORES {
        counts.push(members.find(Member::INDEXES.score.eq(score)).count().await?);
    }
    for email in 0..EMAILS {
        counts.push(raised.find(Raised::INDEXES.email.eq(email)).count().await?);
    }
    for bit in 0..2 {
        counts.push(raised.find(Raised::INDEXES.by_bit.eq(bit)).count().await?);
    }
    Ok(counts)
}

/// Says whether the records stood still, so that they could be compared. Commits that were left in
/// doubt may still arrive, and entities expire.
async fn audit(store: &StoreHandle) -> Result<bool> {
    let (members, before) = (store.repository::<Raised>(), records(store).await?);
    let count =
        |has: &dyn Fn(&Raised) -> bool| before.iter().filter(|it| has(&it.value)).count() as u64;
    let by_score = (0..SCORES).map(|score| count(&|it| it.score == score));
    let by_email = (0..EMAILS).map(|email| count(&|it| it.email == Some(email)));
    let by_bit = (0..2).map(|bit| count(&|it| it.score >> bit & 1 == 1));
    let expected = Vec::from_iter(by_score.chain(by_email).chain(by_bit));
    // An evicted entity is counted until something meets it. A stream does, and mends only what it meets,
    // so a lacking entry shows in both.
    let mut streamed: Vec<_> = members.find(Raised::INDEXES.score).stream().try_collect().await?;
    let mut counted = counts(store).await?;
    if counted != expected {
        // A stream's own mending can fail unnoticed.
        members.find(Raised::INDEXES.score).stream().try_collect::<Vec<_>>().await?;
        counted = counts(store).await?;
    }
    if records(store).await? != before {
        return Ok(false);
    }
    streamed.sort_by_key(|it| it.value.id);
    assert_eq!(streamed, before);
    assert_eq!(counted, expected, "the counts are not those of {before:?}");
    let mut held = BTreeSet::new();
    assert!(before.iter().flat_map(|it| it.value.email).all(|it| held.insert(it)), "{before:?}");
    Ok(true)
}
