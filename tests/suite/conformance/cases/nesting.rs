//! Calls inside the closures of other calls.

use tokio::sync::Barrier;
use tokio::time::Instant;

use super::*;

pub async fn writing_a_key_inside_the_attempt_that_holds_it_is_refused(
    scene: &Scene,
) -> Result<()> {
    scene.seed(0).await?;
    let (ours, accounts) = (&scene.ours, &scene.ours.accounts);
    let inner = async |way| match way {
        0 => ours.deposit(100).await.map(drop),
        1 => accounts.increment(&ID, Account::FIELDS.balance.plus(100)).await.map(drop),
        2 => accounts.update_locked(&ID, async |old| old.minus(-100)).await.map(drop),
        _ => ours.transaction(async |tx| tx.delete::<Account>(&ID).await).await.map(drop),
    };
    for way in 0..4 {
        let around = async |old: Account| inner(way).await.map(|()| old.plus(1));
        let transaction = ours.transaction(async |tx| {
            tx.modify(&ID, |account: &mut Account| account.balance += 1).await?;
            inner(way).await
        });
        assert_fails_naming(transaction.await, InvalidInput, &["account:7", "a transaction"]);
        assert_fails_naming(
            accounts.update_async(&ID, around).await,
            InvalidInput,
            &["update_async"],
        );
        assert_fails_naming(
            accounts.update_locked(&ID, around).await,
            InvalidInput,
            &["update_locked"],
        );
    }
    assert_eq!(scene.state().await?, (0, 1));
    Ok(())
}

pub async fn a_closure_can_read_its_own_key_and_write_others(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = &scene.ours.accounts;
    let copy = async |old: Account| {
        let read = scene.ours.transaction(async |tx| tx.get::<Account>(&ID).await).await?;
        assert_eq!(accounts.get(&ID).await?, read);
        accounts.put(Account::new(8, old.balance)).await?;
        accounts.update_locked(&8, async |other| other.minus(-10)).await?;
        Ok::<_, Error>(old.plus(1))
    };
    accounts.update_async(&ID, copy).await?;
    accounts.update_locked(&ID, copy).await?;
    assert_eq!(accounts.get(&8).await?.map(|it| it.value.balance), Some(11));
    Ok(())
}

/// Each of `clients` takes the lease on one account, and inside it writes the account that follows.
/// The last of those is `last`.
async fn nest(scene: &Scene, clients: &[&Client], last: u64) -> Vec<Result<Stored<Account>>> {
    let count = clients.len() as u64;
    scene.theirs.accounts.put_many((0..=count).map(|id| Account::new(id, 0))).await;
    let all_hold = &Barrier::new(clients.len());
    let calls = (0..).zip(clients).map(async |(id, client)| {
        let next = if id + 1 == count { last } else { id + 1 };
        let around = async |old: Account| {
            all_hold.wait().await;
            if next == count {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            match id % 2 {
                0 => client.accounts.update_locked(&next, async |it| it.minus(-1)).await?,
                _ => client.accounts.update_with(&next, |it| it.plus(1)).await?,
            };
            Ok(old.plus(1))
        };
        client.accounts.update_locked(&id, around).await
    });
    join_all(calls.collect::<Vec<_>>()).await
}

pub async fn leases_that_wait_in_a_circle_fail_one_of_them(scene: &Scene) -> Result<()> {
    let (ours, theirs) = (&scene.ours, &scene.theirs);
    for clients in [&[ours, ours][..], &[ours, theirs], &[ours, theirs, ours]] {
        let began = Instant::now();
        let mut results = nest(scene, clients, 0).await;
        results.retain(Result::is_err);
        assert_eq!(results.len(), 1, "{results:?}");
        assert_fails_naming(results.remove(0), InvalidInput, &["deadlock", "update_locked"]);
        assert!(began.elapsed() < Duration::from_secs(30));
    }
    Ok(())
}

pub async fn leases_that_wait_in_a_chain_all_succeed(scene: &Scene) -> Result<()> {
    let results = nest(scene, &[&scene.ours, &scene.theirs, &scene.ours], 3).await;
    results.into_iter().try_for_each(|result| result.map(drop))
}
