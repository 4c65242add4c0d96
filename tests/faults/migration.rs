//! Migrations beside the workload: old records are stored and migrated, one scope after another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cas_core::{ErrorKind, Result, RetryPolicy, StoreHandle, Upgrade, Versioned};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const PRICES: u64 = 10;
const DEADLINE: Duration = Duration::from_secs(1);
/// Leaves the processor to the workload.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Versioned, Clone)]
#[versioned(prefix = "price")]
struct Dollars {
    id: u64,
    amount: u64,
}

#[derive(Versioned, Clone)]
#[versioned(prefix = "price", schema = 2, upgrade = to_cents)]
struct Cents {
    id: u64,
    amount: u64,
}

fn to_cents(record: &mut Upgrade) -> Result<()> {
    record.set("amount", &(record.get::<u64>("amount")? * 100))
}

pub struct Migrations {
    stop: Arc<AtomicBool>,
    /// Gives the number of scopes that it has finished.
    task: JoinHandle<usize>,
}

impl Migrations {
    pub fn start(stores: &[StoreHandle]) -> Self {
        let (stores, stop) = (stores.to_vec(), Arc::new(AtomicBool::new(false)));
        let is_stopped = Arc::clone(&stop);
        let task = tokio::spawn(async move {
            let mut finished = 0;
            for store in stores.iter().cycle() {
                if finished > 0 && is_stopped.load(Ordering::Relaxed) {
                    break;
                }
                finished += usize::from(seed_and_migrate(&scope(store, finished)).await.is_ok());
                sleep(PAUSE).await;
            }
            finished
        });
        Self { stop, task }
    }

    /// Gives the number of scopes that were migrated.
    pub async fn stop(self) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        self.task.await.expect("no migration meets a record that it cannot read")
    }
}

fn scope(store: &StoreHandle, number: usize) -> StoreHandle {
    let store = store.with_retry_policy(RetryPolicy::default().deadline(DEADLINE));
    store.scoped(&number.to_string()).expect("a number is a name")
}

/// After an error, the next store goes on with the same scope.
async fn seed_and_migrate(scope: &StoreHandle) -> Result<()> {
    let prices = (1..=PRICES).map(|id| Dollars { id, amount: id });
    for created in scope.repository().create_many(prices).await {
        match created {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    let report = scope.repository::<Cents>().migrate().await?;
    assert!(report.errors.iter().all(|it| it.kind() == ErrorKind::Conflict), "{report:?}");
    report.errors.into_iter().next().map_or(Ok(()), Err)
}

/// Each price was converted once. If a failover `may_have_lost` writes, it was at most once.
pub async fn audit(store: &StoreHandle, scopes: usize, may_have_lost: bool) {
    for number in 0..scopes {
        let prices = store.scoped(&number.to_string()).unwrap().repository::<Cents>();
        for (id, price) in (1..).zip(prices.get_many(1..=PRICES).await) {
            let found = price.unwrap().map(|it| (it.value.amount, it.version.number()));
            let is_undone = found.is_none_or(|found| found == (id * 100, 1));
            assert!(
                found == Some((id * 100, 2)) || may_have_lost && is_undone,
                "price {id} of scope {number} is {found:?}"
            );
        }
    }
    println!("{scopes} scopes were migrated");
}
