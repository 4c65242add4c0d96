//! Closures that take a lease first.

use std::panic::{AssertUnwindSafe, resume_unwind};

use super::*;
use cas_core::Repo;

fn leasing(client: &Client, lease: Duration) -> Repo<Account> {
    client.accounts.with_retry_policy(patient().lease(lease))
}

pub async fn contending_closures_each_run_once(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let seen = scene.race(12, async |client, _| {
        let (reply, seen) = tokio::sync::oneshot::channel();
        let deposit = async move |old: Account| {
            tokio::task::yield_now().await;
            reply.send(old.balance).map(|()| old.plus(1)).map_err(|_| refusal())
        };
        leasing(&client, HOUR).update_locked(&ID, deposit).await?;
        Ok(seen.await.expect("the closure ran"))
    });
    let mut seen = seen.await?;
    seen.sort_unstable();
    assert_eq!((seen, scene.state().await?), (Vec::from_iter(0..12), (12, 13)));
    Ok(())
}

pub async fn a_lease_stops_writes_to_its_entity_and_nothing_else(scene: &Scene) -> Result<()> {
    let (seeded, theirs) = (scene.seed(0).await?, &scene.theirs);
    let (accounts, inside) = (leasing(&scene.ours, HOUR), Breakpoint::default());
    let holder = inside.run_to(accounts.update_locked(&ID, |old| inside.deposit(old))).await;

    let once = theirs.with_retry_policy(patient().max_attempts(1));
    assert_fails(theirs.try_deposit(100).await, Conflict);
    assert_fails(once.repository::<Account>().delete(&ID).await, Conflict);
    assert_fails(once.transaction(async |tx| tx.delete::<Account>(&ID).await).await, Conflict);
    assert_eq!(scene.stored().await?, Some(seeded));
    assert_fails(theirs.withdraw(1).await, REFUSED);
    theirs.accounts.create(Account::new(8, 0)).await?;

    assert_eq!(holder.await?.value.balance, 1);
    Ok(())
}

pub async fn writers_that_meet_a_lease_go_after_its_holder(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let (accounts, inside) = (leasing(&scene.ours, HOUR), Breakpoint::default());
    let holder = inside.run_to(accounts.update_locked(&ID, |old| inside.deposit(old))).await;
    let increment = scene.theirs.accounts.increment(&ID, Account::FIELDS.balance.plus(100));
    let mut writers = Box::pin(join(scene.ours.deposit(10), increment));
    let too_early = tokio::time::timeout(Duration::from_millis(30), &mut writers).await;
    assert!(too_early.is_err(), "{too_early:?}");

    let (holder, (deposit, increment)) = join(holder, writers).await;
    assert_eq!(holder?.value.balance, 1);
    assert_consecutive([deposit?.version, increment?.version], 3);
    Ok(())
}

pub async fn a_lease_is_renewed_while_the_closure_runs(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    // A busy machine can make any one renewal late. Without renewals, every length fails.
    for lease in [40, 200, 1000, 5000].map(Duration::from_millis) {
        let outlast_lease = async |old: Account| {
            scene.fixture.elapse(2 * lease).await;
            match scene.theirs.try_deposit(100).await {
                Err(error) if error.kind() == Conflict => Ok(old.plus(1)),
                _ => Err(refusal()),
            }
        };
        match leasing(&scene.ours, lease).update_locked(&ID, outlast_lease).await {
            Err(error) if error.kind() == REFUSED => {}
            result => return result.map(drop),
        }
    }
    panic!("another store wrote during every lease");
}

pub async fn a_lease_ends_however_its_call_does(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let (accounts, inside) = (leasing(&scene.ours, HOUR), Breakpoint::default());
    assert_fails(accounts.update_locked(&ID, async |old| old.minus(1)).await, REFUSED);
    scene.theirs.deposit(10).await?;

    drop(inside.run_to(accounts.update_locked(&ID, |old| inside.deposit(old))).await);
    scene.theirs.deposit(10).await?;

    let panic = async |_| -> Result<Account> { resume_unwind(Box::new(())) };
    assert!(AssertUnwindSafe(accounts.update_locked(&ID, panic)).catch_unwind().await.is_err());
    scene.theirs.deposit(10).await?;
    assert_eq!(scene.state().await?, (30, 4));
    Ok(())
}

pub async fn a_stalled_holder_loses_its_lease_and_cannot_overwrite(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let accounts = leasing(&scene.ours, Duration::from_millis(30));
    for writer in [&scene.theirs, &scene.ours] {
        let inside = Breakpoint::default();
        let holder = inside.run_to(accounts.update_locked(&ID, |old| inside.deposit(old))).await;
        let later = writer.deposit(10).await?;
        assert_fails(holder.await, Conflict);
        assert_eq!(scene.stored().await?, Some(later));
    }
    Ok(())
}

pub async fn a_former_holder_cannot_release_its_successor(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let (brief, long) = (Duration::from_millis(30), leasing(&scene.theirs, HOUR));
    let (former, [first, second]) = (scene.open(|it| it).await, <[Breakpoint; 2]>::default());
    let accounts = leasing(&former, brief);
    let stalled = first.run_to(accounts.update_locked(&ID, |old| first.deposit(old))).await;
    let holder = second.run_to(long.update_locked(&ID, |old| second.deposit(old))).await;
    drop(stalled);
    // This waits until the release has been answered.
    former.close().await;
    assert_fails(scene.ours.try_deposit(100).await, Conflict);
    assert_eq!(holder.await?.value.balance, 1);
    Ok(())
}

pub async fn a_lease_changes_neither_record_nor_version(scene: &Scene) -> Result<()> {
    let version = scene.seed(0).await?.version;
    let before = scene.inspect().await?;
    let look = async |old| {
        let during = scene.inspect().await?;
        assert_eq!((&during.record, during.time_to_live), (&before.record, None));
        Ok::<_, Error>(old)
    };
    assert_eq!(scene.ours.accounts.update_locked(&ID, look).await?.version, version);
    scene.theirs.accounts.compare_and_swap(&version, Account::new(ID, 1)).await.map(drop)
}

pub async fn a_lease_is_over_by_the_time_its_call_returns(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    for amount in [-1, 0, 1000] {
        let ours = scene.open(|settings| settings).await;
        let _ = leasing(&ours, HOUR).update_locked(&ID, async |old| old.minus(amount)).await;
        // As if the process had exited, nothing more of it is heard.
        ours.tap.silence_turns();
        scene.theirs.try_deposit(1).await?;
    }
    Ok(())
}

pub async fn closing_a_store_ends_its_leases(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let (accounts, inside) = (leasing(&scene.ours, HOUR), Breakpoint::default());
    let holder = inside.run_to(accounts.update_locked(&ID, |old| inside.deposit(old))).await;
    scene.ours.close().await;
    scene.theirs.try_deposit(10).await?;
    assert_fails(holder.await, ErrorKind::Closed);
    assert_eq!(scene.state().await?, (10, 2));
    Ok(())
}
