//! The API as an application meets it. Much of what is checked here is that it compiles.

use cas_core::{MemoryStore, Repository, Versioned};

#[derive(Versioned, Clone, Debug)]
#[versioned(prefix = "account")]
struct Account {
    #[versioned(id)]
    id: u64,
    owner: String,
    balance: i64,
    email: Option<String>,
    tags: Vec<String>,
}

fn ada() -> Account {
    Account { id: 7, owner: "Ada".into(), balance: 100, email: None, tags: Vec::new() }
}

#[tokio::test]
async fn the_basic_calls_need_three_imports() -> cas_core::Result<()> {
    let (account, prices) = (ada(), Vec::from([20]));
    let store = MemoryStore::new();
    let accounts = store.repository::<Account>();
    accounts.create(account).await?;
    let saved = accounts.update_with(&7, |old| Account { balance: old.balance + 1, ..old }).await?;
    let line = format!("{} at version {}", saved.value.balance, saved.version.number());
    assert_eq!(line, "101 at version 2");

    let shared: std::sync::Arc<dyn Repository<Account>> = std::sync::Arc::new(accounts);
    shared.update_with(&7, |old| Account { balance: old.balance + prices[0], ..old }).await?;
    assert_eq!(shared.get(&7).await?.map(|saved| saved.value.balance), Some(121));
    Ok(())
}

#[tokio::test]
async fn a_bare_trait_object_has_the_methods_that_are_not_generic() -> cas_core::Result<()> {
    let accounts = MemoryStore::new().repository::<Account>();
    let accounts: &dyn Repository<Account> = &accounts;
    accounts.create(ada()).await?;
    assert!(accounts.apply(&7, &mut |_| cas_core::Change::delete()).await?.is_none());
    assert!(!accounts.delete(&7).await?);
    Ok(())
}

#[tokio::test]
async fn state_that_names_no_backend_reaches_transactions_in_any_task() -> cas_core::Result<()> {
    #[derive(Clone, Debug)]
    struct App {
        store: cas_core::StoreHandle,
        accounts: cas_core::Repo<Account>,
    }
    let store = MemoryStore::new();
    let app = App { accounts: store.repository(), store: store.into() };
    let state = app.clone();
    let handler = tokio::spawn(async move {
        let account = ada();
        state.store.transaction(async |tx| tx.create(account.clone()).await).await
    });
    handler.await.unwrap()?;
    assert!(app.accounts.get(&7).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_version_serves_as_an_etag() -> Result<(), Box<dyn std::error::Error>> {
    let version = MemoryStore::new().repository().create(ada()).await?.version;
    let json = serde_json::to_string(&version)?;
    assert_eq!(json, format!("\"{version}\""));
    let forms = [version, serde_json::from_str(&json)?, version.to_string().parse()?];
    assert_eq!(std::collections::HashSet::from(forms).len(), 1);
    let error = "W/7".parse::<cas_core::Version>().unwrap_err();
    assert_eq!(error.kind(), cas_core::ErrorKind::InvalidInput);
    Ok(())
}

#[test]
fn impossible_settings_are_refused_when_the_store_is_made() {
    let default = cas_core::Settings::default;
    let namespaces = ["{", "}{", "{}", "{a}{b}"].map(|name| default().namespace(name));
    let limits = [default().max_entity_size(usize::MAX), default().max_waiting_calls(0)];
    for settings in namespaces.into_iter().chain(limits) {
        let error = MemoryStore::with_settings(settings).unwrap_err();
        assert_eq!(error.kind(), cas_core::ErrorKind::Configuration);
    }
    assert!(MemoryStore::with_settings(default().namespace("eu:{shop}")).is_ok());
}

#[tokio::test]
async fn nested_prefixes_are_refused_only_if_they_could_name_one_key() {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "user")]
    struct Attribute {
        #[versioned(id)]
        kind: String,
        #[versioned(id)]
        user: u64,
    }
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "user:profile")]
    struct Profile {
        id: u64,
    }
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "user:profile:photo")]
    struct Photo {
        id: u64,
    }
    let store = MemoryStore::new();
    assert!(store.repository::<Profile>().get(&7).await.is_ok());
    assert!(store.repository::<Photo>().get(&7).await.is_ok());
    let error = store.repository::<Attribute>().get(&("profile", 7)).await.unwrap_err();
    assert_eq!(error.kind(), cas_core::ErrorKind::Configuration);
}

#[test]
fn a_store_outlives_the_runtime_that_first_used_it() -> cas_core::Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let accounts = MemoryStore::new().repository::<Account>();
    runtime().block_on(async {
        accounts.create(ada()).await?;
        // Leaves a read that its runtime never gets to.
        let abandoned = accounts.update_with(&7, |old| old);
        assert!(futures_util::FutureExt::now_or_never(abandoned).is_none());
        Ok::<_, cas_core::Error>(())
    })?;
    let (saved, ()) = runtime().block_on(accounts.modify(&7, |account| account.balance += 1))?;
    assert_eq!(saved.value.balance, 101);
    Ok(())
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn an_entity_packed_in_bincode_is_updated_only_as_its_own_shape() -> cas_core::Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "tally", bincode)]
    struct Old {
        id: u64,
        count: u32,
    }
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "tally", bincode)]
    struct New {
        id: u64,
        count: i32,
    }
    let store = MemoryStore::new();
    let (old, new) = (store.repository::<Old>(), store.repository::<New>());
    old.create(Old { id: 1, count: 5 }).await?;
    let error = new.increment(&1, New::FIELDS.count.plus(1)).await.unwrap_err();
    assert_eq!(error.kind(), cas_core::ErrorKind::Unreadable);
    assert_eq!(old.increment(&1, Old::FIELDS.count.plus(1)).await?.value, 6);
    Ok(())
}

#[test]
fn a_decorator_can_see_what_a_change_does() {
    use cas_core::Change;
    let changes = [Change::keep(), Change::write(5), Change::delete()];
    let seen = changes.map(|change| (change.value().copied(), change.is_delete()));
    assert_eq!(seen, [(None, false), (Some(5), false), (None, true)]);
}

#[test]
fn a_stored_value_and_an_error_follow_the_usual_conventions() -> serde_json::Result<()> {
    let json = r#"{"value":5,"version":"42-9f3a6c01d27be845"}"#;
    let stored: cas_core::Stored<u8> = serde_json::from_str(json)?;
    assert_eq!((stored.version.number(), &*serde_json::to_string(&stored)?), (42, json));

    let cause = std::io::Error::from(std::io::ErrorKind::BrokenPipe);
    let error = cas_core::Error::new(cas_core::ErrorKind::Unavailable, "lost").caused_by(cause);
    assert!(std::error::Error::source(&error).is_some_and(|it| it.is::<std::io::Error>()));
    Ok(())
}

#[test]
fn an_error_can_cross_catch_unwind() {
    let error = cas_core::Error::new(cas_core::ErrorKind::Closed, "");
    assert_eq!(std::panic::catch_unwind(|| error.kind()).ok(), Some(cas_core::ErrorKind::Closed));
}
