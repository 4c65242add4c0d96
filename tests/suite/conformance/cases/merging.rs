//! Calls on one store that share a commit, or build on one that is under way.

use super::*;
use crate::conformance::tap::Point;

pub async fn merged_calls_get_a_version_each(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposits = join_all((0..200).map(|_| scene.ours.deposit(1))).await;
    let mut deposits = deposits.into_iter().collect::<Result<Vec<_>>>()?;
    assert_consecutive(deposits.iter().map(|saved| saved.version), 2);
    deposits.sort_by_key(|saved| saved.version.number());
    assert!(deposits.iter().map(|saved| saved.value.balance).eq(1..=200));
    assert_eq!(scene.stored().await?, deposits.pop());
    Ok(())
}

pub async fn an_intermediate_version_cannot_win_a_swap(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposits = join_all((0..10).map(|_| scene.ours.deposit(1))).await;
    for saved in deposits {
        let Stored { value, version } = saved?;
        if value.balance < 10 {
            assert_fails(scene.ours.accounts.compare_and_swap(&version, value).await, Conflict);
        }
    }
    assert_eq!(scene.state().await?, (10, 11));
    Ok(())
}

pub async fn calls_built_on_a_losing_commit_run_again(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let first = scene.ours.stall(scene.ours.deposit(1)).await;
    let second = begin(scene.ours.deposit(10));
    scene.theirs.deposit(100).await?;
    let (first, second) = join(first.resume(), second).await;
    assert_consecutive([first?.version, second?.version], 3);
    assert_eq!(scene.state().await?, (111, 4));
    Ok(())
}

pub async fn a_refusal_does_not_rest_on_an_uncommitted_change(scene: &Scene) -> Result<()> {
    scene.seed(1).await?;
    let first = scene.ours.stall(scene.ours.withdraw(1)).await;
    let second = begin(scene.ours.withdraw(1));
    // The balance of 0 that the second call has seen is never stored.
    scene.theirs.deposit(5).await?;
    let (first, second) = join(first.resume(), second).await;
    assert_consecutive([first?.version, second?.version], 3);
    Ok(())
}

pub async fn no_answer_rests_on_an_uncommitted_delete(scene: &Scene) -> Result<()> {
    let (accounts, version) = (&scene.ours.accounts, scene.seed(1).await?.version);
    let mut delete = |_| Change::delete().if_version(version);
    let delete = scene.ours.stall(accounts.apply(&ID, &mut delete)).await;
    let (no_op, get) = (begin(scene.ours.deposit(0)), begin(accounts.get(&ID)));
    let latest = scene.theirs.deposit(1).await?;
    let (delete, (no_op, get)) = join(delete.resume(), join(no_op, get)).await;
    assert_fails(delete, Conflict);
    assert_eq!(no_op?, latest);
    assert!(get?.is_some());
    Ok(())
}

pub async fn a_no_op_does_not_return_an_uncommitted_value(scene: &Scene) -> Result<()> {
    let (accounts, version) = (&scene.ours.accounts, scene.seed(1).await?.version);
    let swap = scene.ours.stall(accounts.compare_and_swap(&version, Account::new(ID, 9))).await;
    let no_op = begin(scene.ours.deposit(0));
    let latest = scene.theirs.deposit(1).await?;
    let (swap, no_op) = join(swap.resume(), no_op).await;
    assert_fails(swap, Conflict);
    assert_eq!(no_op?, latest);
    Ok(())
}

pub async fn no_answer_rests_on_a_read_older_than_the_call(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let early = scene.ours.tap.stall(Point::AfterRead, scene.ours.deposit(0)).await;
    scene.theirs.deposit(5).await?;
    let (late, get) = (begin(scene.ours.withdraw(1)), begin(scene.ours.accounts.get(&ID)));
    let (early, (late, get)) = join(early.resume(), join(late, get)).await;
    early?;
    assert_eq!(late?.value.balance, 4);
    assert!(get?.is_some_and(|account| account.value.balance >= 4));
    Ok(())
}

pub async fn a_field_that_is_set_and_cleared_in_one_commit_is_gone(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let toggle = || {
        scene.ours.accounts.modify(&ID, |account| {
            account.email = account.email.is_none().then(|| "ada@example.com".into());
        })
    };
    for toggled in join_all([toggle(), toggle(), toggle(), toggle()]).await {
        toggled?;
    }
    assert_eq!((text(&scene.inspect().await?, "email"), scene.state().await?), (None, (0, 5)));
    Ok(())
}

pub async fn recreating_within_one_commit_replaces_the_record(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    scene.theirs.accounts.with_expiry(Expiry::After(HOUR)).create(Account::new(ID, 1)).await?;
    scene.set_fields("account:7", &[("unknown", "x"), ("email", "ada@example.com")]).await;
    // Whichever of the two runs first deletes, and the other creates.
    let flip = async || {
        let mut decide = |old| match old {
            Some(_) => Change::delete(),
            None => Change::write(Account::new(ID, 2)),
        };
        accounts.apply(&ID, &mut decide).await
    };
    let (first, second) = join(flip(), flip()).await;
    assert_eq!(scene.stored().await?, first?.xor(second?));
    let found = scene.inspect().await?;
    assert_eq!((text(&found, "unknown"), hours_left(&found)), (None, None));
    assert_eq!(scene.state().await?, (2, 1));
    Ok(())
}
