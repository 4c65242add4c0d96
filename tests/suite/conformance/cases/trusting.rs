//! Types whose commits compare only the version.

use super::*;

/// The same hashes as those of [`Account`].
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "account", trust_version)]
struct Trusting {
    id: u64,
    owner: String,
    balance: i64,
}

/// Every way to add 1 to the account.
async fn deposit_by(client: &Client, way: u64) -> Result<Version> {
    let accounts = client.repository::<Trusting>();
    let add = |old: Trusting| Trusting { balance: old.balance + 1, ..old };
    let change = |old: Option<Trusting>| Change::write(add(old.expect("it exists")));
    Ok(match way % 5 {
        0 => accounts.update_with(&ID, add).await?.version,
        1 => accounts.update_async(&ID, async |old| Ok::<_, Error>(add(old))).await?.version,
        2 => accounts.increment(&ID, Trusting::FIELDS.balance.plus(1)).await?.version,
        3 => {
            let applied = client.transaction(async |tx| tx.apply(&ID, change).await).await?;
            applied.expect("it exists").version
        }
        _ => loop {
            let Stored { value, version } = accounts.get(&ID).await?.expect("it exists");
            match accounts.compare_and_swap(&version, add(value)).await {
                Err(error) if error.kind() == Conflict => {}
                swapped => break swapped?.version,
            }
        },
    })
}

pub async fn racing_stores_lose_nothing(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let deposits = async |client: Client, task| {
        for way in task..task + 10 {
            deposit_by(&client, way).await?;
        }
        client.deposit(1).await
    };
    scene.race(8, deposits).await?;
    assert_eq!(scene.state().await?, (88, 89));
    Ok(())
}

pub async fn the_version_that_a_write_gives_is_current(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    for way in 0..5 {
        scene.theirs.deposit(1).await?;
        for _ in 0..2 {
            let version = deposit_by(&scene.ours, way).await?;
            assert_eq!(Some(version), scene.inspect().await?.version, "{way}");
        }
    }
    Ok(())
}

pub async fn no_field_is_compared_and_only_changed_ones_are_written(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    for way in [0, 1, 3] {
        let deposit = scene.ours.stall(deposit_by(&scene.ours, way)).await;
        scene.set_fields("account:7", &[("owner", &way.to_string())]).await;
        deposit.resume().await?;
        assert_eq!(scene.stored().await?.map(|it| it.value.owner), Some(way.to_string()));
    }
    assert_eq!((scene.state().await?, scene.ours.stats().retries), ((3, 4), 0));
    Ok(())
}

pub async fn an_edit_that_changes_the_version_is_not_lost(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    deposit_by(&scene.ours, 0).await?;
    scene.set_fields("account:7", &[("balance", "100"), ("_version", "3-00000000000000ab")]).await;
    deposit_by(&scene.ours, 0).await?;
    assert_eq!(scene.state().await?, (101, 4));
    Ok(())
}

pub async fn a_hash_without_a_version_has_its_fields_compared(scene: &Scene) -> Result<()> {
    let fields = [("id", "7"), ("owner", "Ada"), ("balance", "0"), ("tags", "[]")];
    scene.set_fields("account:7", &fields).await;
    let deposit = scene.ours.stall(deposit_by(&scene.ours, 0)).await;
    scene.set_fields("account:7", &[("balance", "100")]).await;
    deposit.resume().await?;
    assert_eq!(scene.state().await?, (101, 1));
    Ok(())
}

pub async fn a_commit_shared_with_another_type_compares_the_fields(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let trusting = scene.ours.repository::<Trusting>();
    let rename = || trusting.modify(&ID, |it| it.owner.push('!'));
    let first = scene.ours.stall(rename()).await;
    let behind = join(begin(rename()), begin(scene.ours.deposit(1)));
    scene.set_fields("account:7", &[("balance", "100")]).await;
    let (first, (second, deposit)) = join(first.resume(), behind).await;
    first.and(second).and(deposit)?;
    assert_eq!(scene.state().await?, (101, 4));
    Ok(())
}

pub async fn another_type_takes_no_trusted_state_for_real(scene: &Scene) -> Result<()> {
    let (ours, trusting) = (&scene.ours, scene.ours.repository::<Trusting>());
    scene.seed(0).await?;
    for (way, balance) in [(0, 100), (1, 200), (2, 300)] {
        deposit_by(ours, 0).await?;
        scene.set_fields("account:7", &[("balance", &balance.to_string())]).await;
        // The reader begins first, and looks only once the other commit has been answered.
        let renamed = Notify::new();
        let rename = async {
            trusting.modify(&ID, |it| it.owner.push('!')).await.inspect(|_| renamed.notify_one())
        };
        let read = async {
            let keep = async |old| Ok::<_, Error>(old);
            match way {
                0 => ours.accounts.update_async(&ID, keep).await,
                1 => ours.accounts.update_locked(&ID, keep).await,
                _ => {
                    let get = ours.transaction(async |tx| {
                        renamed.notified().await;
                        renamed.notify_one();
                        tx.get::<Account>(&ID).await
                    });
                    Ok(get.await?.expect("it exists"))
                }
            }
        };
        // A call that is not polled keeps the key in use.
        let _pin = begin(trusting.modify(&ID, |_| ()));
        let (renamed, read) = join(rename, read).await;
        assert_eq!(renamed.and(read)?.value.balance, balance, "{way}");
    }
    Ok(())
}

pub async fn a_swap_with_the_stored_version_passes_after_any_edit(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    deposit_by(&scene.ours, 0).await?;
    scene.set_fields("account:7", &[("unmapped", "1")]).await;
    let current = scene.theirs.repository::<Trusting>().get(&ID).await?.expect("it exists");
    let value = Trusting { balance: 9, ..current.value };
    scene.ours.repository().compare_and_swap(&current.version, value).await?;
    assert_eq!(scene.state().await?, (9, 3));
    Ok(())
}
