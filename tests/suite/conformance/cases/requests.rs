//! Transactions under a request key. On a Cluster, each bank is in another slot than the key's home.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use futures_util::future::OptionFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::*;
use cas_core::{Outbox, StoreHandle, Transaction};

/// Adds 1 to wallet 0 of `bank`, which need not exist, and gives the bank and the new balance.
async fn credit(tx: Transaction, bank: &str) -> Result<(String, i64)> {
    let add = |old: Option<Wallet>| {
        let balance = old.map_or(0, |old| old.balance) + 1;
        Change::write(Wallet { bank: bank.into(), id: 0, balance })
    };
    let wallet = tx.apply(&(bank, 0), add).await?.expect("it was written").value;
    Ok((wallet.bank, wallet.balance))
}

async fn credit_once(store: &StoreHandle, request: &str, bank: &str) -> Result<(String, i64)> {
    store.transaction_once(request, |tx| credit(tx, bank)).await
}

/// The sum of the wallets in `banks`.
async fn total(scene: &Scene, banks: impl IntoIterator<Item: AsRef<str>>) -> Result<i64> {
    let mut total = 0;
    for bank in Vec::from_iter(banks.into_iter().map(|bank| bank.as_ref().to_owned())) {
        total += scene.theirs.wallets.get(&(&bank, 0)).await?.map_or(0, |it| it.value.balance);
    }
    Ok(total)
}

/// A store that knows of no request, and so takes each for new.
async fn newcomer(scene: &Scene) -> Client {
    scene.open(|settings| settings).await
}

pub async fn a_repeat_gets_the_first_result_and_changes_nothing(scene: &Scene) -> Result<()> {
    let events = Outbox::new("events:{acme}");
    for store in [&scene.ours, &scene.ours, &scene.theirs, &scene.theirs] {
        let pay = store.transaction_once("pay", async |tx| {
            tx.publish(&events, &1)?;
            credit(tx, BANK).await
        });
        assert_eq!(pay.await?.1, 1);
    }
    assert_eq!(credit_once(&scene.ours, "another", BANK).await?.1, 2);
    assert_eq!(scene.fixture.messages(&scene.key(events.name())).await.len(), 1);
    Ok(())
}

pub async fn a_repeat_gets_it_whatever_its_closure_would_do_now(scene: &Scene) -> Result<()> {
    let first = credit_once(&scene.ours, "pay", BANK).await?;
    for way in 0..6 {
        let store = newcomer(scene).await;
        let repeat = store.transaction_once("pay", async |tx| match way {
            0 => Err(refusal()),
            1 => credit(tx, BANK).await.and(Err(refusal())),
            2 => credit(tx, "zenith").await.and(Err(refusal())),
            3 => credit(tx, "zenith").await,
            4 => tx.publish(&Outbox::new("events"), &1).map(|()| Default::default()),
            _ => Ok(Default::default()),
        });
        assert_eq!(repeat.await?, first, "{way}");
    }
    assert_eq!(total(scene, [BANK, "zenith"]).await?, 1);
    assert!(scene.fixture.messages(&scene.key("events")).await.is_empty());
    Ok(())
}

pub async fn a_result_is_kept_though_nothing_else_was_written(scene: &Scene) -> Result<()> {
    let nothing = (String::new(), 0);
    scene.ours.transaction_once("pay", async |_| Result::Ok(nothing.clone())).await?;
    assert_eq!(credit_once(&scene.theirs, "pay", BANK).await?, nothing);
    assert_eq!(total(scene, [BANK]).await?, 0);
    Ok(())
}

pub async fn a_refusal_is_not_remembered(scene: &Scene) -> Result<()> {
    let refused = scene
        .ours
        .transaction_once("pay", async |tx| credit(tx, BANK).await.and(Err::<(), _>(refusal())));
    assert_fails(refused.await, REFUSED);
    assert_eq!(credit_once(&scene.ours, "pay", "zenith").await?, ("zenith".into(), 1));
    assert_eq!(total(scene, [BANK, "zenith"]).await?, 1);
    Ok(())
}

pub async fn a_refusal_stops_a_first_commit_that_is_still_on_its_way(scene: &Scene) -> Result<()> {
    let is_on_sale = AtomicBool::new(true);
    let pay = async |store: &StoreHandle, request: &str| {
        let pay =
            store.transaction_once(request, async |tx| match is_on_sale.load(Ordering::Relaxed) {
                true => credit(tx, BANK).await,
                false => Err(refusal()),
            });
        pay.await
    };
    // A rehearsal counts the writes. On a Cluster the pointer's comes before the commit.
    let (tap, writes_left) = (&scene.ours.tap, AtomicU32::new(0));
    let count = async || writes_left.fetch_add(1, Ordering::Relaxed);
    tap.before_each_write(count, pay(&scene.ours, "rehearsal")).await?;

    let overtake = async || {
        if writes_left.fetch_sub(1, Ordering::Relaxed) == 1 {
            is_on_sale.store(false, Ordering::Relaxed);
            assert_fails(pay(&scene.theirs, "pay").await, REFUSED);
        }
    };
    assert_fails(tap.before_each_write(overtake, pay(&scene.ours, "pay")).await, REFUSED);
    assert_eq!(total(scene, [BANK]).await?, 1);
    Ok(())
}

pub async fn racing_repeats_are_applied_once_in_any_slots(scene: &Scene) -> Result<()> {
    let banks = || (0..5).map(|bank| format!("bank-{bank}"));
    let results = scene.race(120, async |client, task| {
        // Each run goes to another slot, as one that makes a random id would.
        let (request, runs) = (format!("pay-{}", task / 12), AtomicU32::new(task as u32));
        let pay = client.transaction_once(request, async |tx| {
            credit(tx, &format!("bank-{}", runs.fetch_add(1, Ordering::Relaxed) % 5)).await
        });
        pay.await
    });
    for repeats in results.await?.chunks(12) {
        assert!(repeats.iter().all(|result| *result == repeats[0]), "{repeats:?}");
    }
    assert_eq!(total(scene, banks()).await?, 10);
    Ok(())
}

/// Runs `call`, and `pause` before the write of `store` with this number.
async fn pausing_at<T>(
    store: &Client,
    write: u32,
    pause: impl Future,
    call: impl Future<Output = T>,
) -> T {
    let (mut pause, mut writes) = (Some(pause), 0..);
    let interfere = move || OptionFuture::from(pause.take_if(|_| writes.next() == Some(write)));
    store.tap.before_each_write(interfere, call).await
}

pub async fn repeats_in_two_slots_agree_however_their_writes_interleave(
    scene: &Scene,
) -> Result<()> {
    // Ours stops before one of its writes, and goes on to its end before one of theirs.
    let stops = (0..2).flat_map(|ours| (0..6).map(move |theirs| (ours, theirs)));
    for (stop, bank) in stops.flat_map(|stop| [(stop, Some("zenith")), (stop, None)]) {
        let (request, before) =
            (&format!("{stop:?} {bank:?}"), total(scene, [BANK, "zenith"]).await?);
        let [stopped, released, ended] = &[(); 3].map(|()| Notify::new());
        let hand_over = async |to: &Notify, back: &Notify| {
            to.notify_one();
            back.notified().await;
        };
        let ours = async {
            let call = credit_once(&scene.ours, request, BANK);
            let result = pausing_at(&scene.ours, stop.0, hand_over(stopped, released), call).await;
            [stopped, ended].into_iter().for_each(Notify::notify_one);
            result
        };
        let theirs = async {
            stopped.notified().await;
            let call = scene.theirs.transaction_once(request, async |tx| match bank {
                Some(bank) => credit(tx, bank).await,
                None => Ok(Default::default()),
            });
            let result = pausing_at(&scene.theirs, stop.1, hand_over(released, ended), call).await;
            released.notify_one();
            result
        };
        let (ours, theirs) = join(ours, theirs).await;
        let (ours, added) = (ours?, total(scene, [BANK, "zenith"]).await? - before);
        assert_eq!((added, &theirs?), (i64::from(!ours.0.is_empty()), &ours), "{request}");
    }
    Ok(())
}

pub async fn a_crowd_of_requests_on_one_key_loses_none(scene: &Scene) -> Result<()> {
    let pay =
        async |client: Client, task| credit_once(&client, &format!("{}", task % 67), BANK).await;
    let mut balances: Vec<_> = scene.race(201, pay).await?.into_iter().map(|it| it.1).collect();
    balances.sort_unstable();
    assert_eq!(balances, Vec::from_iter((1..=67).flat_map(|balance| [balance; 3])));
    Ok(())
}

pub async fn a_result_can_be_of_any_serde_type(scene: &Scene) -> Result<()> {
    async fn survives<R>(scene: &Scene, result: R) -> Result<()>
    where
        R: Serialize + DeserializeOwned + Clone + Debug + Send + Sync,
    {
        let request = format!("{} {result:?}", std::any::type_name::<R>());
        scene.ours.transaction_once(&request, async |_| Result::Ok(result.clone())).await?;
        let repeat: R = scene.theirs.transaction_once(&request, async |_| Err(refusal())).await?;
        assert_eq!(format!("{repeat:?}"), format!("{result:?}"));
        Ok(())
    }
    survives(scene, ()).await?;
    survives(scene, None::<u8>).await?;
    survives(scene, (String::new(), u128::MAX, Err::<u8, _>('x'))).await?;
    survives(scene, Stored { value: 1, version: "3-00000000000000ff".parse::<Version>().unwrap() })
        .await?;
    survives(scene, serde_json::json!({ "a": [1.5, null] })).await?;
    survives(scene, (Some(()), Some(None::<u8>), f64::INFINITY, f32::NAN)).await?;
    survives(scene, BTreeMap::from([((1, 2), 3)])).await?;
    Ok(())
}

pub async fn a_key_with_a_result_of_another_type_applies_nothing(scene: &Scene) -> Result<()> {
    scene.ours.transaction_once("pay", async |_| Result::Ok("secret".to_owned())).await?;
    for store in [&scene.ours, &scene.theirs] {
        let error = credit_once(store, "pay", BANK).await.unwrap_err();
        assert!(!error.to_string().contains("secret"));
        assert_fails_naming(Err::<(), _>(error), Unreadable, &["request:pay", "i64"]);
    }
    assert_eq!(total(scene, [BANK]).await?, 0);
    Ok(())
}

pub async fn what_cannot_be_stored_applies_nothing(scene: &Scene) -> Result<()> {
    for request in ["", &"x".repeat(1025)] {
        assert_fails(credit_once(&scene.ours, request, BANK).await, InvalidInput);
    }
    let strict = scene.open(|settings| settings.max_entity_size(100)).await;
    let wordy =
        strict.transaction_once("pay", async |tx| credit(tx, BANK).await.map(|_| "x".repeat(100)));
    assert_fails_naming(wordy.await, InvalidInput, &["max_entity_size"]);
    assert_eq!(credit_once(&strict, "pay", BANK).await?.1, 1);
    Ok(())
}

pub async fn keys_are_text_and_belong_to_their_scope(scene: &Scene) -> Result<()> {
    let requests = ["a", "A", "{a}", "%7Ba%7D", "a:b", "*", "\0", "é"];
    for store in [(*scene.ours).clone(), scene.ours.scoped("a")?] {
        for (balance, request) in (1..).zip(requests).chain((1..).zip(requests)) {
            assert_eq!(credit_once(&store, request, BANK).await?.1, balance);
        }
    }
    Ok(())
}

pub async fn a_key_is_new_again_after_its_lifetime(scene: &Scene) -> Result<()> {
    let lifetime = Duration::from_millis(1);
    let store = scene.open(|settings| settings.request_key_lifetime(lifetime)).await;
    for (bank, balance) in [(BANK, 1), (BANK, 2), ("zenith", 1)] {
        assert_eq!(credit_once(&store, "pay", bank).await?, (bank.into(), balance));
        scene.fixture.elapse(5 * lifetime).await;
    }
    Ok(())
}
