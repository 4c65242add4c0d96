//! Hashes that other clients wrote, and counters that they share.

use super::*;

/// Writes the account [`ID`] with neither a version nor an `id` field.
async fn unversioned(scene: &Scene, balance: &str) -> Result<Stored<Account>> {
    scene.set_fields("account:7", &[("owner", "Ada"), ("balance", balance), ("tags", "[]")]).await;
    Ok(scene.stored().await?.expect("the account exists"))
}

pub async fn an_unversioned_hash_has_a_version_that_follows_its_content(
    scene: &Scene,
) -> Result<()> {
    let (accounts, first) = (&scene.ours.accounts, unversioned(scene, "5").await?);
    assert_eq!((&first.value, first.version.number()), (&Account::new(ID, 5), 0));
    assert_eq!(scene.ours.deposit(0).await?, first);
    assert_fails(accounts.create(Account::new(ID, 0)).await, AlreadyExists);

    let second = unversioned(scene, "6").await?;
    assert_fails(accounts.compare_and_swap(&first.version, Account::new(ID, 9)).await, Conflict);
    accounts.compare_and_swap(&second.version, Account::new(ID, 9)).await?;
    assert_eq!(scene.state().await?, (9, 1));
    Ok(())
}

pub async fn only_one_of_two_stores_adopts(scene: &Scene) -> Result<()> {
    unversioned(scene, "0").await?;
    let ours = scene.ours.stall(scene.ours.deposit(1)).await;
    // This leaves every field that the stalled call has read as it was.
    scene.theirs.accounts.modify(&ID, |account| account.email = Some("a@b.c".into())).await?;
    assert!(ours.resume().await?.value.email.is_some());
    assert_eq!(scene.state().await?, (1, 2));
    Ok(())
}

pub async fn an_edit_during_adoption_is_not_lost(scene: &Scene) -> Result<()> {
    unversioned(scene, "0").await?;
    let ours = scene.ours.stall(scene.ours.deposit(1)).await;
    unversioned(scene, "10").await?;
    ours.resume().await?;
    assert_eq!(scene.state().await?, (11, 1));
    Ok(())
}

pub async fn a_hash_deleted_during_adoption_stays_deleted(scene: &Scene) -> Result<()> {
    unversioned(scene, "0").await?;
    let ours = scene.ours.stall(scene.ours.deposit(1)).await;
    assert!(scene.theirs.accounts.delete(&ID).await?);
    assert_fails(ours.resume().await, NotFound);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn a_hash_that_appears_during_a_create_is_kept(scene: &Scene) -> Result<()> {
    let ours = scene.ours.stall(scene.ours.accounts.create(Account::new(ID, 1))).await;
    let foreign = unversioned(scene, "5").await?;
    assert_fails(ours.resume().await, AlreadyExists);
    assert_eq!(scene.stored().await?, Some(foreign));
    Ok(())
}

pub async fn ordinary_spellings_read_and_are_left_as_they_are(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Switch {
        id: String,
        on: bool,
        uses: u8,
    }
    let switches = scene.ours.repository::<Switch>();
    for (spelling, on) in
        [("1", true), ("true", true), ("True", true), ("0", false), ("False", false)]
    {
        scene.set_fields(&format!("switch:{spelling}"), &[("on", spelling), ("uses", "0")]).await;
        assert_eq!(switches.modify(spelling, |it| it.uses += 1).await?.0.value.on, on);
        assert_eq!(
            text(&switches.inspect(spelling).await?.expect("it exists"), "on"),
            Some(spelling)
        );
    }
    scene.set_fields("switch:vague", &[("on", "2"), ("uses", "0")]).await;
    assert_fails_naming(switches.get("vague").await, Unreadable, &["switch:vague", "`on`"]);
    Ok(())
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(json, counter = "version")]
struct Shared {
    id: u64,
    total: i64,
}

/// What the classic script leaves behind: a new value and counter, and `_version` as it was.
async fn classic_write(scene: &Scene, total: i64, counter: &str) {
    let value = format!(r#"{{"id": 1, "total": {total}}}"#);
    scene.set_fields("shared:1", &[("value", &value), ("version", counter)]).await;
}

pub async fn a_counter_is_the_version_number_and_every_write_raises_it(
    scene: &Scene,
) -> Result<()> {
    let shared = scene.ours.repository::<Shared>();
    classic_write(scene, 0, "41").await;
    assert_eq!(shared.get(&1).await?.map(|it| it.version.number()), Some(41));
    for raised in join_all([1, 2].map(|_| shared.modify(&1, |it| it.total += 1))).await {
        raised?;
    }
    shared.increment(&1, Shared::FIELDS.total.plus(1)).await?;
    scene.ours.transaction(async |tx| tx.put(Shared { id: 1, total: 9 }).await).await?;
    let found = shared.inspect(&1).await?.expect("it exists");
    assert_eq!(
        (text(&found, "version"), found.version.map(|it| it.number())),
        (Some("45"), Some(45))
    );

    shared.create(Shared { id: 2, total: 0 }).await?;
    assert_eq!(text(&shared.inspect(&2).await?.expect("it exists"), "version"), Some("1"));
    Ok(())
}

pub async fn a_write_that_moves_only_the_counter_is_not_lost(scene: &Scene) -> Result<()> {
    let shared = scene.ours.repository::<Shared>();
    let created = shared.create(Shared { id: 1, total: 0 }).await?;
    let ours = scene.ours.stall(shared.modify(&1, |it| it.total += 1)).await;
    classic_write(scene, 10, "2").await;
    let (saved, ()) = ours.resume().await?;
    assert_eq!((saved.value.total, saved.version.number()), (11, 3));

    classic_write(scene, 20, "4").await;
    assert_fails(shared.compare_and_swap(&saved.version, created.value).await, Conflict);
    assert_fails(shared.delete_if(&1, &saved.version).await, Conflict);
    Ok(())
}
