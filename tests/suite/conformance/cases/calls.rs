//! What each method does when nothing else is going on.

use super::*;

pub async fn create_stores_version_one_and_refuses_a_duplicate(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    let created = accounts.create(Account::new(ID, 5)).await?;
    assert_eq!((&created.value, created.version.number()), (&Account::new(ID, 5), 1));
    assert_fails_naming(accounts.create(Account::new(ID, 6)).await, AlreadyExists, &["account:7"]);
    assert_fails(scene.seed(5).await, AlreadyExists);
    assert_eq!(scene.stored().await?, Some(created));
    Ok(())
}

pub async fn an_absent_entity_runs_no_closure(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    let never = |_| -> Account { unreachable!() };
    assert_fails_naming(accounts.update_with(&ID, never).await, NotFound, &["account:7"]);
    assert_fails(accounts.try_update_with(&ID, |old| Ok(never(old))).await, NotFound);
    assert_fails(accounts.modify(&ID, |old| never(old.clone())).await, NotFound);
    assert_fails(accounts.update_async(&ID, async |old| Ok(never(old))).await, NotFound);
    assert_fails(accounts.update_locked(&ID, async |old| Ok(never(old))).await, NotFound);
    assert_eq!(accounts.get(&ID).await?, None);
    assert!(accounts.inspect(&ID).await?.is_none());
    Ok(())
}

pub async fn each_change_adds_one_to_the_version_number(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    let upsert = |old: Option<Account>| old.unwrap_or(Account::new(ID, 0)).plus(1);
    let changes = [
        accounts.upsert_with(&ID, upsert).await?,
        accounts.upsert_with(&ID, upsert).await?,
        accounts.update_with(&ID, |old| old.plus(1)).await?,
        accounts.try_update_with(&ID, |old| old.minus(-1)).await?,
        accounts.modify(&ID, |account| account.balance += 1).await?.0,
        accounts.put(Account::new(ID, 6)).await?,
    ];
    for (number, Stored { value, version }) in (1..).zip(&changes) {
        assert_eq!((value.balance, version.number()), (number as i64, number));
    }
    assert_eq!(scene.stored().await?.as_ref(), changes.last());
    Ok(())
}

pub async fn a_no_op_keeps_the_version(scene: &Scene) -> Result<()> {
    let (accounts, seeded) = (&scene.ours.accounts, scene.seed(5).await?);
    assert_eq!(accounts.update_with(&ID, |old| old).await?, seeded);
    assert_eq!(accounts.update_async(&ID, async |old| old.minus(0)).await?, seeded);
    assert_eq!(accounts.put(seeded.value.clone()).await?, seeded);
    assert_eq!(accounts.compare_and_swap(&seeded.version, seeded.value.clone()).await?, seeded);
    assert_eq!(scene.stored().await?, Some(seeded));
    Ok(())
}

pub async fn a_refusal_reaches_its_caller_and_writes_nothing(scene: &Scene) -> Result<()> {
    type Failure = Box<dyn std::error::Error + Send + Sync>;
    let seeded = scene.seed(5).await?;
    let empty_then_refuse = |account: &mut Account| {
        account.balance = 0;
        Err::<(), Failure>("frozen".into())
    };
    let refused = scene.ours.accounts.try_modify(&ID, empty_then_refuse).await;
    assert_eq!(refused.unwrap_err().to_string(), "frozen");
    assert_fails(scene.ours.withdraw(6).await, REFUSED);
    assert_fails(scene.ours.accounts.try_apply(&ID, |_| Err(refusal())).await, REFUSED);
    let carries_on = scene.ours.transaction(async |tx| {
        Ok::<_, Error>(tx.try_modify(&ID, empty_then_refuse).await.is_err())
    });
    assert!(carries_on.await?);
    assert_eq!(scene.stored().await?, Some(seeded));
    Ok(())
}

pub async fn apply_keeps_writes_or_deletes(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    assert_eq!(accounts.apply(&ID, &mut |_| Change::keep()).await?, None);
    assert_eq!(accounts.apply(&ID, &mut |_| Change::delete()).await?, None);
    let written = accounts.apply(&ID, &mut |_| Change::write(Account::new(ID, 5))).await?;
    assert_eq!(scene.state().await?, (5, 1));
    assert_eq!(accounts.apply(&ID, &mut |_| Change::keep()).await?, written);
    assert_eq!(accounts.apply(&ID, &mut |_| Change::delete()).await?, None);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn compare_and_swap_needs_the_current_version(scene: &Scene) -> Result<()> {
    let (accounts, first) = (&scene.ours.accounts, scene.seed(5).await?.version);
    let etag: Version = first.to_string().parse()?;
    let second = accounts.compare_and_swap(&etag, Account::new(ID, 6)).await?.version;
    assert_fails(accounts.compare_and_swap(&first, Account::new(ID, 7)).await, Conflict);
    assert_fails(accounts.compare_and_swap(&first, Account::new(ID, 6)).await, Conflict);
    assert_eq!(scene.state().await?, (6, 2));

    scene.theirs.accounts.delete(&ID).await?;
    assert_fails(accounts.compare_and_swap(&second, Account::new(ID, 7)).await, Conflict);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn delete_says_whether_the_entity_existed(scene: &Scene) -> Result<()> {
    scene.seed(5).await?;
    assert!(scene.ours.accounts.delete(&ID).await?);
    assert!(!scene.ours.accounts.delete(&ID).await?);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn delete_if_needs_the_current_version(scene: &Scene) -> Result<()> {
    let (accounts, stale) = (&scene.ours.accounts, scene.seed(5).await?.version);
    let current = scene.theirs.deposit(1).await?.version;
    assert_fails(accounts.delete_if(&ID, &stale).await, Conflict);
    accounts.delete_if(&ID, &current).await?;
    assert_fails(accounts.delete_if(&ID, &current).await, Conflict);
    assert_eq!(scene.stored().await?, None);
    Ok(())
}

pub async fn fields_are_text_and_none_is_no_field(scene: &Scene) -> Result<()> {
    let (accounts, tags) = (&scene.ours.accounts, vec!["a".into(), "b".into()]);
    let account = Account { email: Some(String::new()), tags, ..Account::new(ID, -5) };
    let created = accounts.create(account).await?;
    let found = scene.inspect().await?;
    assert_eq!((&found.key, found.version), (&scene.key("account:7"), Some(created.version)));
    let fields = ["id", "owner", "balance", "email", "tags"].map(|name| text(&found, name));
    assert_eq!(fields, ["7", "Ada", "-5", "", r#"["a","b"]"#].map(Some));
    assert_eq!(found.record.fields().len(), fields.len());

    let cleared = accounts.update_with(&ID, |old| Account { email: None, ..old }).await?;
    assert_eq!(text(&scene.inspect().await?, "email"), None);
    assert_eq!(scene.stored().await?, Some(cleared));
    Ok(())
}

pub async fn any_id_and_any_bytes_read_back_equal(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct Blob {
        id: String,
        bytes: std::ffi::CString,
    }
    let bytes = std::ffi::CString::new(Vec::from_iter(1..=255)).expect("no byte is 0");
    let ids = ["", "a", "a:b", "a%3Ab", "{a}", "}{", "a b\r\n", "\0", "*", "żółć", "_cas:turns"];
    for id in ids {
        let blob = Blob { id: id.into(), bytes: bytes.clone() };
        let created = scene.ours.repository().create(blob).await?;
        assert_eq!(scene.theirs.repository::<Blob>().get(id).await?, Some(created));
    }
    Ok(())
}

pub async fn namespaces_share_nothing(scene: &Scene) -> Result<()> {
    scene.seed(5).await?;
    let namespace = format!("{}-other", scene.namespace);
    let other = scene.open(|settings| settings.namespace(&namespace)).await;
    assert_eq!(other.accounts.get(&ID).await?, None);
    other.accounts.create(Account::new(ID, 9)).await?;
    assert_eq!(scene.state().await?, (5, 1));
    Ok(())
}
