//! What `watch` does with time, outages, decorators and runtimes. The conformance suite has the rest.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cas_core::{
    Change, ErrorKind, Expiry, Fault, Increment, Inspection, Locking, MemoryStore, Record, Repo,
    Repository, Result, Stored, Versioned,
};
use futures_util::future::{BoxFuture, join};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Versioned, Clone, Debug)]
struct Account {
    id: String,
    balance: i64,
}

fn ada(balance: i64) -> Account {
    Account { id: "ada".into(), balance }
}

async fn balance(
    states: &mut (impl Stream<Item = Result<Option<Stored<Account>>>> + Unpin),
) -> Result<Option<i64>> {
    Ok(states.next().await.expect("the stream goes on")?.map(|it| it.value.balance))
}

#[tokio::test(start_paused = true)]
async fn changes_and_expiry_are_given_at_their_very_instant() -> Result<()> {
    let (store, year) = (MemoryStore::new(), 365 * 86_400 * SECOND);
    let (mut states, began) = (store.repository::<Account>().watch("ada"), Instant::now());
    assert_eq!(balance(&mut states).await?, None);
    let theirs = store.independent().repository().with_expiry(Expiry::After(year));
    let create = async {
        sleep(year).await;
        theirs.create(ada(1)).await
    };
    assert_eq!((join(balance(&mut states), create).await.0?, began.elapsed()), (Some(1), year));
    assert_eq!((balance(&mut states).await?, began.elapsed()), (None, 2 * year));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_an_outage_that_outlasts_the_deadline_is_an_error_and_only_once() -> Result<()> {
    let store = MemoryStore::new();
    let theirs = store.independent().repository();
    let mut states = store.repository::<Account>().watch("ada");
    assert_eq!(balance(&mut states).await?, None);

    store.inject(Fault::Outage(5 * SECOND));
    theirs.put(ada(1)).await?;
    assert_eq!(balance(&mut states).await?, Some(1));

    let began = Instant::now();
    store.inject(Fault::Outage(60 * SECOND));
    theirs.set_expiry("ada", Expiry::Never).await?;
    theirs.set_expiry("ada", Expiry::After(3600 * SECOND)).await?;
    assert_eq!(balance(&mut states).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(began.elapsed().as_secs(), 10);
    // The state has not changed, but the watcher must learn that the outage is over.
    assert_eq!(balance(&mut states).await?, Some(1));
    assert_eq!(began.elapsed().as_secs(), 60);
    Ok(())
}

#[tokio::test]
async fn an_entity_under_the_key_that_other_clients_would_give_it_is_not_called_absent() {
    let store = MemoryStore::new();
    store.set_record(&"account:a:b".into(), Record::from_iter([("id", "a:b"), ("balance", "1")]));
    let accounts = store.repository::<Account>();
    let refusal = accounts.get("a:b").await.unwrap_err();
    let error = balance(&mut accounts.watch("a:b")).await.unwrap_err();
    assert_eq!(error.to_string(), refusal.to_string());
}

/// A decorator with only the required methods, which finds accounts by their names in any case.
struct Lenient(Repo<Account>);

type Id<'a> = <Account as Versioned>::Id<'a>;
type Found = Result<Option<Stored<Account>>>;

#[async_trait]
impl Repository<Account> for Lenient {
    async fn get(&self, id: &Id<'_>) -> Found {
        self.0.get(&id.to_lowercase()).await
    }

    async fn apply(
        &self,
        id: &Id<'_>,
        decide: &mut (dyn FnMut(Option<Account>) -> Change<Account> + Send),
    ) -> Found {
        self.0.apply(id, decide).await
    }

    async fn apply_async<'f>(
        &self,
        id: &Id<'_>,
        locking: Locking,
        decide: &mut (dyn FnMut(Option<Account>) -> BoxFuture<'f, Change<Account>> + Send),
    ) -> Found {
        self.0.apply_async(id, locking, decide).await
    }

    async fn apply_blind(&self, id: &Id<'_>, change: Change<Account>) -> Found {
        self.0.apply_blind(id, change).await
    }

    async fn apply_increment(&self, id: &Id<'_>, by: Increment<Account>) -> Result<Stored<i128>> {
        self.0.apply_increment(id, by).await
    }

    async fn inspect(&self, id: &Id<'_>) -> Result<Option<Inspection>> {
        self.0.inspect(id).await
    }

    fn scan(&self) -> BoxStream<'static, Result<Stored<Account>>> {
        self.0.scan()
    }
}

#[tokio::test(start_paused = true)]
async fn a_decorator_that_knows_nothing_of_watches_is_polled_through_its_get() -> Result<()> {
    let store = MemoryStore::new();
    let bare = Lenient(store.repository());
    let shared: Arc<dyn Repository<Account>> = Arc::new(Lenient(store.repository()));
    let mut both = [bare.watch(&"ada".to_uppercase()), shared.watch("Ada")];
    for states in &mut both {
        assert_eq!(balance(states).await?, None);
        let (began, change) = (Instant::now(), async {
            sleep(60 * SECOND).await;
            bare.put(ada(1)).await
        });
        assert_eq!(join(balance(states), change).await.0?, Some(1));
        assert!(began.elapsed() <= 61 * SECOND);
        bare.delete("ada").await?;
        assert_eq!(balance(states).await?, None);
    }
    store.close().await;
    for states in &mut both {
        assert_eq!(balance(states).await.unwrap_err().kind(), ErrorKind::Closed);
        assert!(states.next().await.is_none());
    }
    Ok(())
}

#[test]
fn a_stream_moves_on_from_a_runtime_that_stops_or_is_dropped() -> Result<()> {
    let accounts = MemoryStore::new().repository::<Account>();
    let (mut states, mut stopped) = (accounts.watch("ada"), Vec::new());
    for round in 0..4 {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(accounts.put(ada(round)))?;
        assert_eq!(runtime.block_on(balance(&mut states))?, Some(round));
        stopped.extend((round % 2 == 0).then_some(runtime));
    }
    Ok(())
}
