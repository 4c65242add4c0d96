//! Trait objects and decorators.

use std::borrow::Borrow;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;

use super::*;
use cas_core::{Increment, Locking, Repo};

#[derive(Versioned, Clone, Debug)]
struct Player {
    id: String,
    score: i64,
}

/// Calls every method in a spawned task, with closures that borrow from that task.
macro_rules! call_every_method {
    ($repository:expr, $type:ty, $id:expr, $value:expr, $field:ident) => {{
        let shared: Arc<dyn Repository<$type>> = Arc::new($repository);
        let task = tokio::spawn(async move {
            let prices = Vec::from([1, 10]);
            let raise = |mut entity: $type| {
                entity.$field += prices[0];
                entity
            };
            let first = shared.create($value).await?;
            shared.compare_and_swap(&first.version, raise(first.value)).await?;
            shared.update_with($id, raise).await?;
            shared.try_update_with($id, |old| Ok::<_, Error>(raise(old))).await?;
            shared.upsert_with($id, |old| raise(old.expect("it exists"))).await?;
            shared.modify($id, |entity| entity.$field += prices[0]).await?;
            shared.try_modify($id, |it| Ok::<_, Error>(*it = raise(it.clone()))).await?;
            shared.apply($id, &mut |old| Change::write(raise(old.expect("it exists")))).await?;
            shared.update_async($id, async |old| Ok::<_, Error>(raise(old))).await?;
            shared.update_locked($id, async |old| Ok::<_, Error>(raise(old))).await?;
            shared.increment($id, <$type>::FIELDS.$field.plus(prices[1])).await?;
            shared.update_many([$id], raise).await.remove(0)?;
            let last = shared.get_many([$id]).await.remove(0)?.expect("it exists");
            assert_eq!((last.value.$field, last.version.number()), (20, 12));

            assert_eq!(shared.scan().count().await, 1);
            shared.delete_if(last.value.id().borrow(), &last.version).await?;
            shared.put($value).await?;
            assert!(shared.delete($id).await?);
            shared.get($id).await
        });
        assert!(task.await.expect("the task does not panic")?.is_none());
        Ok(())
    }};
}

pub async fn a_trait_object_takes_a_number_as_id(scene: &Scene) -> Result<()> {
    call_every_method!(scene.ours.accounts.clone(), Account, &7, Account::new(7, 0), balance)
}

pub async fn a_trait_object_takes_a_string_as_id(scene: &Scene) -> Result<()> {
    let alice = || Player { id: "alice".into(), score: 0 };
    call_every_method!(scene.ours.repository::<Player>(), Player, "alice", alice(), score)
}

pub async fn a_trait_object_takes_a_tuple_as_id(scene: &Scene) -> Result<()> {
    call_every_method!(scene.ours.wallets.clone(), Wallet, &("acme", 7), Wallet::new(7, 0), balance)
}

/// Notes the entity that each call of `apply` leaves.
struct Audited<T> {
    inner: Repo<T>,
    log: Arc<Mutex<Vec<Option<T>>>>,
}

type Applied<T> = Result<Option<Stored<T>>>;

#[async_trait]
impl<T: Versioned> Repository<T> for Audited<T> {
    async fn apply(
        &self,
        id: &T::Id<'_>,
        decide: &mut (dyn FnMut(Option<T>) -> Change<T> + Send),
    ) -> Applied<T> {
        let after = self.inner.apply(id, decide).await?;
        self.log.lock().push(after.as_ref().map(|stored| stored.value.clone()));
        Ok(after)
    }

    async fn get(&self, id: &T::Id<'_>) -> Applied<T> {
        self.inner.get(id).await
    }

    async fn apply_async<'f>(
        &self,
        id: &T::Id<'_>,
        locking: Locking,
        decide: &mut (dyn FnMut(Option<T>) -> BoxFuture<'f, Change<T>> + Send),
    ) -> Applied<T> {
        // The first try is thrown away, as by a wrapper that retries.
        let mut rehearse = |old| decide(old).map(|_| Change::keep()).boxed();
        self.inner.apply_async(id, locking, &mut rehearse).await?;
        self.inner.apply_async(id, locking, decide).await
    }

    async fn apply_blind(&self, id: &T::Id<'_>, change: Change<T>) -> Applied<T> {
        self.inner.apply_blind(id, change).await
    }

    async fn apply_increment(&self, id: &T::Id<'_>, add: Increment<T>) -> Result<Stored<i128>> {
        self.inner.apply_increment(id, add).await
    }

    async fn inspect(&self, id: &T::Id<'_>) -> Result<Option<Inspection>> {
        self.inner.inspect(id).await
    }

    fn scan(&self) -> BoxStream<'static, Result<Stored<T>>> {
        self.inner.scan()
    }
}

pub async fn a_decorator_of_apply_sees_the_writes_of_provided_methods(scene: &Scene) -> Result<()> {
    let log = Arc::default();
    let audited = Audited { inner: scene.ours.accounts.clone(), log: Arc::clone(&log) };
    let accounts: Box<dyn Repository<Account>> = Box::new(audited);
    let created = accounts.create(Account::new(ID, 1)).await?;
    accounts.compare_and_swap(&created.version, Account::new(ID, 2)).await?;
    accounts.update_with(&ID, |old| old.plus(1)).await?;
    accounts.try_update_with(&ID, |old| old.minus(-1)).await?;
    accounts.modify(&ID, |account| account.balance += 1).await?;
    accounts.upsert_with(&ID, |_| Account::new(ID, 6)).await?;
    accounts.put_many([Account::new(ID, 7)]).await.remove(0)?;
    let last = accounts.set_expiry(&ID, Expiry::After(HOUR)).await?;
    accounts.delete_if(&ID, &last.version).await?;
    accounts.put(Account::new(ID, 8)).await?;
    accounts.delete(&ID).await?;
    let expected = [1, 2, 3, 4, 5, 6, 7, 7].map(Some).into_iter().chain([None, Some(8), None]);
    let expected = expected.map(|balance| Some(Account::new(ID, balance?)));
    assert_eq!(*log.lock(), Vec::from_iter(expected));
    Ok(())
}

pub async fn a_decorator_that_repeats_a_locked_closure_gets_an_error(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let repeating = Audited { inner: scene.ours.accounts.clone(), log: Arc::default() };
    let deposit = repeating.update_locked(&ID, async |old| old.minus(-1));
    assert_fails_naming(deposit.await, InvalidInput, &["update_locked", "again"]);
    assert_eq!(scene.state().await?, (0, 1));
    Ok(())
}
