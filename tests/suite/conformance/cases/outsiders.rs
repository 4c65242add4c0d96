//! Writers that know nothing of `_version`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use tokio::sync::Notify;

use super::*;

/// Every way to add 1 to the account with a closure, which tells `saw` what it saw.
async fn deposit_by(client: &Client, way: u8, saw: &(impl Fn(&Account) + Sync)) -> Result<Version> {
    let add = |old: Account| (saw(&old), old.plus(1)).1;
    let change = |old: Option<Account>| Change::write(add(old.expect("it exists")));
    let stored = match way {
        0 => client.accounts.update_with(&ID, add).await?,
        1 => client.accounts.update_async(&ID, async |old| Ok::<_, Error>(add(old))).await?,
        _ => client.transaction(async |tx| tx.apply(&ID, change).await).await?.expect("it exists"),
    };
    Ok(stored.version)
}

pub async fn an_edit_to_a_remembered_entity_is_not_lost(scene: &Scene) -> Result<()> {
    scene.ours.accounts.create(Account::new(ID, 0)).await?;
    for way in 0..3 {
        scene.set_fields("account:7", &[("balance", "100")]).await;
        deposit_by(&scene.ours, way, &|_| ()).await?;
        assert_eq!(scene.state().await?.0, 101);
    }
    Ok(())
}

pub async fn an_edit_to_a_field_that_was_only_read_runs_the_closure_again(
    scene: &Scene,
) -> Result<()> {
    for (way, field) in [0, 1, 2].into_iter().flat_map(|way| [(way, "owner"), (way, "email")]) {
        scene.theirs.accounts.put(Account::new(ID, 0)).await?;
        let knew = AtomicU32::new(0);
        let saw = |old: &Account| {
            knew.store((old.owner == "frozen" || old.email.is_some()).into(), SeqCst);
        };
        let ours = scene.open(|settings| settings).await;
        let deposit = ours.stall(deposit_by(&ours, way, &saw)).await;
        scene.set_fields("account:7", &[(field, "frozen")]).await;
        deposit.resume().await?;
        assert_eq!((knew.load(SeqCst), scene.state().await?.0), (1, 1), "{way} {field}");
    }
    Ok(())
}

pub async fn an_edit_fails_every_call_that_was_merged(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let first = scene.ours.stall(scene.ours.deposit(1)).await;
    let behind = join_all((0..5).map(|_| begin(scene.ours.deposit(1))).collect::<Vec<_>>());
    scene.set_fields("account:7", &[("balance", "100")]).await;
    let (first, behind) = join(first.resume(), behind).await;
    assert!(behind.into_iter().chain([first]).all(|it| it.is_ok_and(|it| it.value.balance > 100)));
    assert_eq!(scene.state().await?, (106, 7));
    Ok(())
}

pub async fn an_edit_does_not_hold_up_a_delete_but_fails_a_call_merged_with_it(
    scene: &Scene,
) -> Result<()> {
    let accounts = &scene.ours.accounts;
    accounts.create(Account::new(ID, 0)).await?;
    scene.set_fields("account:7", &[("balance", "100")]).await;
    assert!(accounts.delete(&ID).await?);
    assert_eq!((scene.stored().await?, accounts.stats().retries), (None, 0));

    accounts.create(Account::new(ID, 0)).await?;
    scene.set_fields("account:7", &[("balance", "100")]).await;
    let (deposited, deleted) = join(scene.ours.deposit(1), accounts.delete(&ID)).await;
    // Either may be first to run again.
    let deposited = deposited.map(|it| it.value.balance).map_err(|error| error.kind());
    assert!(matches!(deposited, Ok(101) | Err(ErrorKind::NotFound)), "{deposited:?}");
    assert_eq!((deleted?, scene.stored().await?), (true, None));
    Ok(())
}

pub async fn a_refusal_does_not_rest_on_what_was_remembered(scene: &Scene) -> Result<()> {
    scene.ours.accounts.create(Account::new(ID, 0)).await?;
    scene.set_fields("account:7", &[("balance", "5")]).await;
    assert_eq!(scene.ours.withdraw(5).await?.value.balance, 0);
    Ok(())
}

pub async fn an_edit_under_a_lease_fails_it_only_if_the_closure_saw_that_field(
    scene: &Scene,
) -> Result<()> {
    scene.seed(0).await?;
    let edit_meanwhile = |field| {
        scene.ours.accounts.update_locked(&ID, async move |old| {
            scene.set_fields("account:7", &[(field, "7")]).await;
            Ok::<_, Error>(old.plus(1))
        })
    };
    let saved = edit_meanwhile("note").await?;
    assert_eq!(scene.stored().await?, Some(saved));
    assert_fails(edit_meanwhile("balance").await, Conflict);
    assert_eq!(scene.state().await?.0, 7);
    Ok(())
}

pub async fn steady_writes_to_an_unmapped_field_starve_nobody(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let edits = AtomicU32::new(0);
    let edit = || async {
        scene.set_fields("account:7", &[("hits", &edits.fetch_add(1, SeqCst).to_string())]).await;
    };
    for way in 0..3 {
        scene.ours.tap.before_each_write(edit, deposit_by(&scene.ours, way, &|_| ())).await?;
    }
    let last = (edits.load(SeqCst) - 1).to_string();
    assert_eq!((scene.state().await?.0, text(&scene.inspect().await?, "hits")), (3, Some(&*last)));
    assert!(scene.ours.tap.before_each_write(edit, scene.ours.accounts.delete(&ID)).await?);
    assert!(edits.into_inner() <= 6);
    Ok(())
}

pub async fn a_swap_with_an_old_number_does_not_rest_on_unmapped_fields(
    scene: &Scene,
) -> Result<()> {
    let Stored { value, version } = scene.seed(0).await?;
    scene.ours.deposit(1).await?;
    let first = scene.ours.stall(scene.ours.deposit(1)).await;
    let swap = begin(scene.ours.accounts.compare_and_swap(&version, value));
    let neighbour = begin(scene.ours.deposit(1));
    let edits = AtomicU32::new(0);
    let edit = || async {
        scene.set_fields("account:7", &[("hits", &edits.fetch_add(1, SeqCst).to_string())]).await;
    };
    let calls = join(first.resume(), join(swap, neighbour));
    let (first, (swap, neighbour)) = scene.ours.tap.before_each_write(edit, calls).await;
    assert_fails(swap, Conflict);
    assert_eq!((first?.value.balance, neighbour?.value.balance), (2, 3));
    assert_eq!(scene.ours.stats().conflicts, 0);
    Ok(())
}

pub async fn a_transaction_sees_an_edit_to_a_key_that_a_slow_call_keeps_in_use(
    scene: &Scene,
) -> Result<()> {
    scene.seed(0).await?;
    let ours = &scene.ours;
    let (has_begun, is_over) = (Notify::new(), Notify::new());
    let slow = ours.accounts.update_async(&ID, async |old| {
        has_begun.notify_one();
        is_over.notified().await;
        Ok::<_, Error>(old)
    });
    let read = async {
        has_begun.notified().await;
        scene.set_fields("account:7", &[("hits", "1")]).await;
        let seen = ours.transaction(async |tx| tx.get::<Account>(&ID).await).await;
        is_over.notify_one();
        seen
    };
    let (slow, seen) = join(slow, read).await;
    assert_eq!(seen?, ours.accounts.get(&ID).await?);
    slow.map(drop)
}

pub async fn any_edit_makes_a_version_stale(scene: &Scene) -> Result<()> {
    let ours = &scene.ours;
    for field in ["balance", "email", "unmapped"] {
        let Stored { value, version } = ours.accounts.put(Account::new(ID, 0)).await?;
        scene.set_fields("account:7", &[(field, "9")]).await;
        assert_fails(ours.accounts.compare_and_swap(&version, value.clone()).await, Conflict);

        let version = ours.deposit(1).await?.version;
        scene.set_fields("account:7", &[(field, "8")]).await;
        assert_fails(ours.accounts.delete_if(&ID, &version).await, Conflict);

        let version = ours.deposit(1).await?.version;
        scene.set_fields("account:7", &[(field, "7")]).await;
        let compares_by_itself = ours.transaction(async |tx| {
            let is_current = tx.get::<Account>(&ID).await?.is_some_and(|it| it.version == version);
            if is_current { tx.put(value.clone()).await } else { Err(refusal()) }
        });
        assert_fails(compares_by_itself.await, REFUSED);
    }
    Ok(())
}

pub async fn an_old_version_that_is_saved_back_does_not_pass_again(scene: &Scene) -> Result<()> {
    let Stored { value, version } = scene.seed(0).await?;
    let loaded = scene.inspect().await?.record.version().expect("it has one").to_string();
    scene.ours.deposit(1).await?;
    scene.set_fields("account:7", &[("_version", &loaded), ("balance", "50")]).await;
    assert_fails(scene.ours.accounts.compare_and_swap(&version, value).await, Conflict);
    assert_eq!(scene.ours.deposit(1).await?.value.balance, 51);
    Ok(())
}

pub async fn the_version_that_a_write_gives_is_current(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    accounts.create(Account::new(ID, 0)).await?;
    for way in 0..7 {
        scene.set_fields("account:7", &[("unmapped", &way.to_string())]).await;
        let version = match way {
            0..3 => deposit_by(&scene.ours, way, &|_| ()).await?,
            3 => accounts.increment(&ID, Account::FIELDS.balance.plus(1)).await?.version,
            4 => accounts.put(Account::new(ID, 50)).await?.version,
            5 => accounts.set_expiry(&ID, Expiry::After(HOUR)).await?.version,
            _ => scene.ours.deposit(0).await?.version,
        };
        assert_eq!(Some(version), scene.inspect().await?.version, "{way}");
        // The store remembers the entity again.
        scene.ours.deposit(1).await?;
    }
    Ok(())
}

pub async fn types_that_map_other_fields_agree_on_versions(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "account")]
    struct Owner {
        id: u64,
        owner: String,
    }
    let (owners, seeded) = (scene.ours.repository::<Owner>(), scene.seed(0).await?);
    let renamed =
        owners.compare_and_swap(&seeded.version, Owner { id: ID, owner: "Grace".into() }).await?;
    assert_eq!(Some(renamed.version), scene.stored().await?.map(|it| it.version));

    // A commit that both types share checks the fields of both.
    let rename = scene.ours.stall(owners.modify(&ID, |it| it.owner.push('!'))).await;
    let behind =
        join(begin(owners.modify(&ID, |it| it.owner.push('?'))), begin(scene.ours.deposit(1)));
    scene.set_fields("account:7", &[("balance", "100")]).await;
    let (first, (second, deposit)) = join(rename.resume(), behind).await;
    first.and(second).and(deposit)?;
    assert_eq!(scene.state().await?, (101, 5));
    Ok(())
}
