//! Two builds side by side in a rolling deploy. The old one has [`Account`].

use super::*;
use cas_core::Upgrade;

/// Renames `owner`, drops `email`, and adds two fields.
#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "account")]
struct Extended {
    id: u64,
    #[versioned(alias = "owner")]
    holder: String,
    balance: i64,
    tags: Vec<String>,
    #[versioned(default)]
    visits: u32,
    phone: Option<String>,
}

pub async fn neither_build_loses_the_fields_of_the_other(scene: &Scene) -> Result<()> {
    let (old, new) = (&scene.theirs.accounts, scene.ours.repository::<Extended>());
    let email = Some("ada@example.com".to_owned());
    old.create(Account { email: email.clone(), ..Account::new(ID, 0) }).await?;
    let (edited, ()) = new
        .modify(&ID, |it| {
            assert_eq!((&*it.holder, it.visits, &it.phone), ("Ada", 0, &None));
            (it.holder, it.visits, it.phone) = ("Grace".into(), 1, Some("555".into()));
        })
        .await?;

    let seen_by_old = scene.theirs.deposit(1).await?.value;
    assert_eq!(seen_by_old, Account { owner: "Grace".into(), email, ..Account::new(ID, 1) });
    old.put(seen_by_old.plus(1)).await?;
    assert_eq!(
        new.get(&ID).await?.map(|it| it.value),
        Some(Extended { balance: 2, ..edited.value })
    );
    assert_eq!(text(&scene.inspect().await?, "holder"), None);
    Ok(())
}

pub async fn racing_builds_lose_no_update(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let tasks = scene.race(40, async |client, task| {
        let visit = |it: &mut Extended| (it.balance, it.visits) = (it.balance + 1, it.visits + 1);
        match task % 4 {
            0 | 1 => client.deposit(1).await.map(drop),
            _ => client.repository().modify(&ID, visit).await.map(drop),
        }
    });
    tasks.await?;
    assert_eq!(
        (scene.state().await?, text(&scene.inspect().await?, "visits")),
        ((40, 41), Some("20"))
    );
    Ok(())
}

pub async fn members_of_packed_json_survive_a_build_without_them(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "profile", json)]
    struct Old {
        id: u64,
        name: String,
    }
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "profile", json)]
    struct New {
        id: u64,
        name: String,
        score: u128,
    }
    let new = scene.theirs.repository::<New>();
    new.create(New { id: 1, name: "Ada".into(), score: u128::MAX }).await?;
    scene.ours.repository::<Old>().modify(&1, |old| old.name.push('!')).await?;
    let New { name, score, .. } = new.get(&1).await?.expect("it exists").value;
    assert_eq!((&*name, score), ("Ada!", u128::MAX));
    Ok(())
}

/// Keeps the name `balance`, and changes its meaning.
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "account", schema = 2, upgrade = to_cents)]
struct InCents {
    id: u64,
    balance: i64,
    owner: String,
}

fn to_cents(record: &mut Upgrade) -> Result<()> {
    let dollars: i64 = record.get("balance")?;
    record.set("balance", &(dollars * 100))?;
    record.remove("tags")
}

pub async fn an_upgrade_runs_on_read_and_is_stored_by_the_next_write(scene: &Scene) -> Result<()> {
    let (new, seeded) = (scene.ours.repository::<InCents>(), scene.seed(5).await?);
    let read = new.get(&ID).await?.expect("it exists");
    assert_eq!((read.value.balance, read.version), (500, seeded.version));
    assert_eq!(scene.stored().await?, Some(seeded));

    new.modify(&ID, |account| account.owner.push('!')).await?;
    let found = scene.inspect().await?;
    let fields = ["balance", "_schema", "tags"].map(|name| text(&found, name));
    assert_eq!(fields, [Some("500"), Some("2"), None]);
    assert_eq!(new.get(&ID).await?.map(|it| it.value.balance), Some(500));
    Ok(())
}

pub async fn an_increment_upgrades_first(scene: &Scene) -> Result<()> {
    scene.seed(5).await?;
    let new = scene.ours.repository::<InCents>();
    for expected in [501, 502] {
        assert_eq!(new.increment(&ID, InCents::FIELDS.balance.plus(1)).await?.value, expected);
    }
    Ok(())
}

pub async fn an_old_build_refuses_a_newer_schema(scene: &Scene) -> Result<()> {
    let (old, new) = (&scene.ours.accounts, scene.theirs.repository::<InCents>());
    scene.seed(5).await?;
    let overtaken = scene.ours.stall(scene.ours.deposit(1)).await;
    new.modify(&ID, |account| account.balance += 1).await?;
    assert_fails_naming(overtaken.resume().await, Unreadable, &["schema 2"]);
    assert_fails(old.get(&ID).await, Unreadable);
    assert_fails(old.increment(&ID, Account::FIELDS.balance.plus(1)).await, Unreadable);
    assert_fails_naming(old.put(Account::new(ID, 5)).await, Unreadable, &["schema 2"]);
    assert_fails(old.create(Account::new(ID, 5)).await, AlreadyExists);
    assert_eq!(new.get(&ID).await?.map(|it| it.value.balance), Some(501));
    assert!(old.delete(&ID).await?);
    Ok(())
}
