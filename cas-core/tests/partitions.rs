//! The settings that a `MemoryStore` with partitions refuses, as Redis would.

use cas_core::{ErrorKind, MemoryStore, Outbox, Result, Settings, Versioned};

#[derive(Versioned, Clone, Debug)]
struct User {
    id: String,
}

fn assert_refused(opened: Result<MemoryStore>, mention: &str) {
    let error = opened.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Configuration && error.message().contains(mention),
        "{error}"
    );
}

#[test]
fn a_count_must_be_sensible_and_have_the_braces_to_itself() {
    let with = |count| Settings::default().partitions(count);
    for count in [0, 1025, u32::MAX] {
        assert_refused(MemoryStore::with_settings(with(count)), "from 1 to 1,024");
    }
    assert_refused(MemoryStore::with_settings(with(4).namespace("{shop}")), "braces");
    let most = MemoryStore::with_settings(with(1024)).unwrap();
    assert_eq!(most.outbox_keys(&Outbox::<u8>::new("events")).len(), 1024);
}

#[tokio::test]
async fn a_namespace_opens_only_with_its_own_count() -> Result<()> {
    let shop = || Settings::default().namespace("shop");
    let store = MemoryStore::with_settings(shop().partitions(4))?.independent();
    assert_refused(store.independent_with(shop()), "partitions(4)");
    assert_refused(store.independent_with(shop().partitions(5)), "partitions(4)");

    let store = MemoryStore::with_settings(shop())?;
    store.repository().create(User { id: "ada".into() }).await?;
    assert_refused(store.independent_with(shop().partitions(4)), "none of these partitions");
    Ok(())
}

#[tokio::test]
async fn the_tag_counts_towards_the_longest_key() -> Result<()> {
    let users = MemoryStore::with_settings(Settings::default().partitions(1))?.repository::<User>();
    users.create(User { id: String::new() }).await?;
    let room = 1024 - users.inspect("").await?.unwrap().key.as_str().len();
    users.create(User { id: "x".repeat(room) }).await?;
    let error = users.create(User { id: "x".repeat(room + 1) }).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    Ok(())
}

#[test]
#[should_panic(expected = "use `outbox_keys`")]
fn no_one_stream_passes_for_a_whole_outbox() {
    let store = MemoryStore::with_settings(Settings::default().partitions(2)).unwrap();
    store.outbox_key(&Outbox::<u8>::new("events"));
}
