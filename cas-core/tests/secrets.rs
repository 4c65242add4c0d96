//! Ids are often tokens, so a long one is cut short wherever the library shows it.

use std::fmt::Debug;

use cas_core::{Error, MemoryStore, Outbox, Record, Result, Settings, Versioned};
use futures_util::StreamExt;

const COOKIE: &str = "q3Zr8LmP0vXk27TbWy5NcA1d";

#[derive(Versioned, Clone, Debug)]
struct PasswordResetRequest {
    id: String,
    #[versioned(index)]
    tries: u32,
}

#[derive(Versioned, Clone, Debug)]
struct Grant {
    #[versioned(id, hash_tag)]
    token: String,
    #[versioned(id)]
    number: u64,
}

#[derive(Versioned, Clone, Debug)]
#[versioned(key = "PHPREDIS_SESSION_<id>_data")]
struct Legacy {
    id: String,
}

/// The error of a call that failed, once it is known to show no more than the start of the cookie.
#[track_caller]
fn discreet<T: Debug>(result: Result<T>) -> Error {
    let error = result.unwrap_err();
    let shown = format!("{error} {error:?} {} {:?}", error.message(), error.key());
    assert!(shown.contains("q3Zr8L…") && !shown.contains(&COOKIE[6..10]), "{shown}");
    error
}

/// How the error for a missing entity shows its key.
async fn shown<T: Versioned + Debug>(store: &MemoryStore, id: &T::Id<'_>) -> String {
    let error = store.repository::<T>().modify(id, |_| ()).await.unwrap_err().to_string();
    error.split_once(": ").expect("it names the key").0.into()
}

#[tokio::test]
async fn only_a_long_id_that_is_no_integer_is_cut_short() -> Result<()> {
    let store = &MemoryStore::with_settings(Settings::default().namespace("Shop-EU-Production-7"))?;
    for (id, expected) in [
        (COOKIE, "q3Zr8L…"),
        ("correct-horse-battery-staple", "correc…"),
        ("9f86d081884c7d65", "9f86…"),
        ("ada@example.org", "ada@example.org"),
        ("2001:db8::7", "2001%3Adb8%3A%3A7"),
        ("18446744073709551615", "18446744073709551615"),
    ] {
        let expected = format!("Shop-EU-Production-7:password_reset_request:{expected}");
        assert_eq!(shown::<PasswordResetRequest>(store, id).await, expected);
    }

    let store = &MemoryStore::new();
    assert_eq!(shown::<Grant>(store, &(COOKIE, 7)).await, "grant:{q3Zr8L…}:7");
    for (id, expected) in
        [(COOKIE, "q3Zr8L…"), ("ab:cd:ef:gh:ij:kl:mn:op:qr", "ab:cd:…"), ("7", "7")]
    {
        assert_eq!(shown::<Legacy>(store, id).await, format!("PHPREDIS_SESSION_{expected}_data"));
    }
    Ok(())
}

#[tokio::test]
async fn the_key_of_an_error_is_whole() {
    let requests = MemoryStore::new().repository::<PasswordResetRequest>();
    let error = discreet(requests.modify(COOKIE, |_| ()).await);
    assert_eq!(error.key().unwrap().to_string(), format!("password_reset_request:{COOKIE}"));
}

#[tokio::test]
async fn a_key_that_a_scan_or_a_query_found_is_cut_short() -> Result<()> {
    let store = MemoryStore::new();
    let requests = store.repository();
    requests.create(PasswordResetRequest { id: COOKIE.into(), tries: 0 }).await?;
    let found = requests.inspect(COOKIE).await?.unwrap();
    assert!(!format!("{found:?}").contains(COOKIE));

    store.set_record(&found.key, Record::from_iter([("tries", "many")]));
    discreet(requests.scan().next().await.unwrap());
    discreet(requests.find(PasswordResetRequest::INDEXES.tries.eq(0)).first().await);
    discreet::<()>(Err(requests.migrate().await?.errors.remove(0)));
    Ok(())
}

#[tokio::test]
async fn other_keys_request_keys_scopes_and_outboxes_are_cut_short() -> Result<()> {
    let store = MemoryStore::with_settings(Settings::default().partitions(4))?;
    let apart = store.transaction(async |tx| {
        tx.get::<Grant>(&(COOKIE, 1)).await?;
        tx.get::<Grant>(&("other", 1)).await
    });
    discreet(apart.await);

    store.transaction_once(COOKIE, async |_| Ok::<_, Error>(1)).await?;
    discreet(store.transaction_once(COOKIE, async |_| Ok(String::new())).await);

    let tenant = store.scoped(COOKIE)?;
    discreet(tenant.repository::<Legacy>().modify("7", |_| ()).await);
    let outbox = Outbox::<f64>::named(format!("inbox:{COOKIE}"));
    discreet(store.transaction(async |tx| tx.publish(&outbox, &f64::INFINITY)).await);
    assert!(!format!("{tenant:?} {outbox:?}").contains(COOKIE));
    Ok(())
}
