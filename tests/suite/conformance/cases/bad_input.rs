//! Bad input and calls beyond a limit get a clear error, and harm no other call.

use std::panic::{AssertUnwindSafe, resume_unwind};

use serde_json::{Value, json};

use super::*;

/// Runs `call` between two deposits that share its commit, and checks that only they are stored.
async fn among_deposits<T>(scene: &Scene, ours: &Client, call: impl Future<Output = T>) -> T {
    scene.seed(0).await.expect("the account is created");
    let (before, (output, after)) = join(ours.deposit(1), join(call, ours.deposit(1))).await;
    assert_consecutive([before, after].map(|saved| saved.expect("it is unharmed").version), 2);
    let stored = scene.stored().await.expect("the account reads");
    assert_eq!(stored.map(|account| account.value), Some(Account::new(ID, 2)));
    output
}

pub async fn a_changed_id_fails_only_its_caller(scene: &Scene) -> Result<()> {
    let accounts = &scene.ours.accounts;
    let rename = accounts.update_with(&ID, |old| Account { id: 8, ..old.plus(100) });
    assert_fails_naming(among_deposits(scene, &scene.ours, rename).await, InvalidInput, &["`id`"]);
    assert_fails(accounts.upsert_with(&9, |_| Account::new(8, 0)).await, InvalidInput);
    assert_eq!((accounts.get(&8).await?, accounts.get(&9).await?), (None, None));
    Ok(())
}

pub async fn a_panic_stays_with_its_caller(scene: &Scene) -> Result<()> {
    let update = scene.ours.accounts.update_with(&ID, |_| resume_unwind(Box::new("ours")));
    let panic = among_deposits(scene, &scene.ours, AssertUnwindSafe(update).catch_unwind()).await;
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"ours"));
    Ok(())
}

/// Another view of an account, with fields that can hold what cannot be stored.
#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "account")]
struct Risky {
    id: u64,
    balance: i64,
    maybe: Option<Option<u8>>,
    rates: Option<Vec<f64>>,
    tree: Option<Value>,
}

fn nested(levels: usize) -> Option<Value> {
    Some((0..levels).fold(json!(1), |inner, _| json!([inner])))
}

pub async fn an_unstorable_value_fails_only_its_caller(scene: &Scene) -> Result<()> {
    let risky = scene.ours.repository::<Risky>();
    let spoil = |spoil: fn(&mut Risky)| {
        risky.modify(&ID, move |entity| {
            entity.balance += 100;
            spoil(entity);
        })
    };
    let calls = join_all([
        spoil(|entity| entity.maybe = Some(None)),
        spoil(|entity| entity.rates = Some(vec![f64::INFINITY])),
        spoil(|entity| entity.tree = nested(100)),
    ]);
    let results = among_deposits(scene, &scene.ours, calls).await;
    for (result, field) in results.into_iter().zip(["`maybe`", "`rates`", "`tree`"]) {
        assert_fails_naming(result, InvalidInput, &["account:7", field]);
    }
    Ok(())
}

pub async fn nesting_within_the_limit_reads_back(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    scene.ours.repository::<Risky>().modify(&ID, |entity| entity.tree = nested(60)).await?;
    let stored = scene.theirs.repository::<Risky>().get(&ID).await?;
    assert_eq!(stored.and_then(|entity| entity.value.tree), nested(60));
    Ok(())
}

pub async fn an_oversized_entity_fails_only_its_caller(scene: &Scene) -> Result<()> {
    let strict = scene.open(|settings| settings.max_entity_size(1000)).await;
    let grow = strict.accounts.modify(&ID, |account| account.owner = "x".repeat(1000));
    let grown = among_deposits(scene, &strict, grow).await;
    assert_fails_naming(grown, InvalidInput, &["max_entity_size"]);
    Ok(())
}

pub async fn an_entity_over_the_size_limit_can_shrink(scene: &Scene) -> Result<()> {
    let large = Account { owner: "x".repeat(1 << 20), ..Account::new(ID, 0) };
    scene.theirs.accounts.create(large).await?;
    let strict = scene.open(|settings| settings.max_entity_size(1000)).await;
    let (shrunk, ()) = strict.accounts.modify(&ID, |it| it.owner.truncate(1 << 19)).await?;
    assert_fails(strict.accounts.modify(&ID, |it| it.owner.push('x')).await, InvalidInput);
    assert!(scene.stored().await? == Some(shrunk));
    Ok(())
}

pub async fn calls_beyond_the_waiting_limit_are_refused_at_once(scene: &Scene) -> Result<()> {
    scene.seed(0).await?;
    let small = scene.open(|settings| settings.max_waiting_calls(2)).await;
    let first = small.stall(small.deposit(1)).await;
    let second = begin(small.deposit(1));
    let third = small.deposit(100).now_or_never().expect("it does not wait");
    assert_fails_naming(third, ErrorKind::Overloaded, &["max_waiting_calls"]);
    let (first, second) = join(first.resume(), second).await;
    assert_consecutive([first?.version, second?.version, small.deposit(1).await?.version], 2);
    Ok(())
}

pub async fn an_id_that_makes_no_key_is_refused(scene: &Scene) -> Result<()> {
    let wallets = &scene.ours.wallets;
    assert_fails_naming(wallets.get(&("", 1)).await, InvalidInput, &["`bank`"]);
    let long = Wallet { bank: "x".repeat(2000), ..Wallet::new(1, 0) };
    assert_fails(wallets.create(long).await, InvalidInput);
    Ok(())
}

pub async fn two_types_cannot_fall_to_one_prefix(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Wallet {
        id: u64,
    }
    let clash = ErrorKind::Configuration;
    let created = scene.ours.repository().create(Wallet { id: 1 }).await;
    assert_fails_naming(created, clash, &["entities::Wallet", "prefix"]);
    assert_fails(scene.ours.transaction(async |tx| tx.get::<Wallet>(&1).await).await, clash);
    scene.seed_wallets(&[1]).await
}
