//! Code that is generic over the repository, the entity or the shape of its ids. Most of what is
//! checked here is that it compiles, and can be spawned.

use std::borrow::Borrow;
use std::sync::Arc;

use cas_core::{
    Change, Error, Expiry, MemoryStore, Repository, Result, StoreHandle, Stored, Versioned,
};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

#[derive(Versioned, Clone, Debug, Default)]
struct User {
    id: String,
    visits: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Tenant(String);

#[derive(Versioned, Clone, Debug, Default)]
struct Seat {
    #[versioned(id)]
    hall: String,
    #[versioned(id)]
    number: u32,
    visits: u32,
}

#[derive(Versioned, Clone, Debug, Default)]
struct Member {
    #[versioned(id)]
    tenant: Tenant,
    #[versioned(id)]
    number: u32,
    visits: u32,
}

/// A function that calls every verb on any repository of `$type`, and a test that spawns it.
macro_rules! every_verb {
    ($test:ident, $type:ident, $id:expr) => {
        #[tokio::test]
        async fn $test() -> Result<()> {
            async fn call<R: Repository<$type>>(all: &R) -> Result<u32> {
                let visit = |old: $type| $type { visits: old.visits + 1, ..old };
                let first = all.create($type::default()).await?;
                all.compare_and_swap(&first.version, visit(first.value)).await?;
                all.update_with($id, visit).await?;
                all.try_update_with($id, |old| Ok::<_, Error>(visit(old))).await?;
                all.upsert_with($id, |old| visit(old.unwrap_or_default())).await?;
                all.modify($id, |it| it.visits += 1).await?;
                all.try_modify($id, |it| Ok::<_, Error>(it.visits += 1)).await?;
                all.apply($id, &mut |old| Change::write(visit(old.unwrap()))).await?;
                all.try_apply($id, |old| Ok::<_, Error>(Change::write(visit(old.unwrap()))))
                    .await?;
                all.update_async($id, async |old| Ok::<_, Error>(visit(old))).await?;
                all.update_locked($id, async |old| Ok::<_, Error>(visit(old))).await?;
                all.increment($id, $type::FIELDS.visits.plus(1)).await?;
                all.update_many([$id], visit).await.remove(0)?;
                all.set_expiry($id, Expiry::Never).await?;
                all.inspect($id).await?;
                all.get($id).await?;
                all.watch($id).next().await.transpose()?;
                all.scan().next().await.transpose()?;
                let last = all.get_many([$id]).await.remove(0)?.unwrap();
                all.delete_if($id, &last.version).await?;
                all.create_many([$type::default()]).await.remove(0)?;
                all.delete($id).await?;
                all.put($type::default()).await?;
                all.put_many([$type::default()]).await.remove(0)?;
                all.delete_many([$id]).await.remove(0)?;
                Ok(last.value.visits)
            }
            fn spawn<R: Repository<$type> + 'static>(
                all: R,
            ) -> tokio::task::JoinHandle<Result<u32>> {
                tokio::spawn(async move { call(&all).await })
            }
            let all = MemoryStore::new().repository::<$type>();
            let shared: Arc<dyn Repository<$type>> = Arc::new(all.clone());
            assert_eq!((spawn(all).await.unwrap()?, spawn(shared).await.unwrap()?), (12, 12));
            Ok(())
        }
    };
}

every_verb!(a_string_id_can_be_spawned_with_every_verb, User, "");
every_verb!(a_composite_id_can_be_spawned_with_every_verb, Seat, &("", 0));
every_verb!(a_newtype_in_an_id_can_be_spawned_with_every_verb, Member, &(Tenant::default(), 0));

#[tokio::test]
async fn code_that_is_generic_over_the_entity_can_be_spawned() -> Result<()> {
    async fn touch<T: Versioned>(
        all: impl Repository<T>,
        store: StoreHandle,
        value: T,
    ) -> Result<()> {
        all.put(value.clone()).await?;
        all.modify(value.id().borrow(), |_| ()).await?;
        all.watch(value.id().borrow()).next().await.transpose()?;
        store.transaction(async |tx| tx.put(value.clone()).await).await
    }
    let store = MemoryStore::new();
    tokio::spawn(touch(store.repository(), store.into(), Seat::default())).await.unwrap()
}

#[tokio::test]
async fn bulk_calls_take_ids_as_programs_have_them() -> Result<()> {
    fn found<T>(results: Vec<Result<Option<Stored<T>>>>) -> usize {
        results.into_iter().flatten().flatten().count()
    }
    let store = MemoryStore::new();
    let calls = tokio::spawn(async move {
        let (users, seats) = (store.repository::<User>(), store.repository::<Seat>());
        users.create(User { id: "ada".into(), visits: 0 }).await?;
        seats.create(Seat { hall: "main".into(), number: 1, visits: 0 }).await?;
        let (names, hall) = (vec![String::from("ada"), "grace".into()], String::from("main"));
        let pairs = [(hall.clone(), 1), (hall.clone(), 2)];
        let in_transaction = store.transaction(async |tx| {
            let users = tx.get_many::<User>(&names).await?;
            let seats =
                tx.get_many::<Seat>(pairs.iter().map(|(hall, n)| (hall.as_str(), *n))).await?;
            Ok::<_, Error>(users.iter().flatten().count() * seats.iter().flatten().count())
        });
        Ok::<_, Error>([
            in_transaction.await?,
            found(users.get_many(&names).await),
            found(users.get_many(&["ada", "grace"]).await),
            found(users.get_many(names.iter().map(String::as_str)).await),
            found(users.get_many(names.clone()).await),
            found(seats.get_many((0..9).map(|number| (hall.as_str(), number))).await),
            found(
                seats.get_many(pairs.iter().map(|(hall, number)| (hall.as_str(), *number))).await,
            ),
        ])
    });
    assert_eq!(calls.await.unwrap()?, [1; 7]);
    Ok(())
}
