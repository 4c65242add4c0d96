//! A `MemoryStore` with slots notices the hash tags that a Cluster would.

use cas_core::{Change, ErrorKind, MemoryStore, Outbox, Result, Settings, Versioned};

#[derive(Versioned, Clone, Debug)]
struct Cart {
    #[versioned(id, hash_tag)]
    shop: String,
}

#[tokio::test]
async fn an_outbox_must_have_the_tag_of_its_entity() -> Result<()> {
    let store = MemoryStore::with_slots(Settings::default())?.independent();
    let tenant = store.scoped("{tenant}")?;
    let publish = async |outbox: &Outbox<u8>| {
        let mut open = |_| Change::write(Cart { shop: "org:42".into() }).publish(outbox, &1);
        tenant.repository().apply("org:42", &mut open).await
    };
    let tagged = Outbox::new("orders:{org:42}");
    for wrong in [Outbox::new("orders"), Outbox::new("orders:{org}"), tagged.clone().verbatim()] {
        assert_eq!(publish(&wrong).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    publish(&tagged).await?;
    assert!(store.take_messages(&tagged)?.is_empty());
    assert_eq!(store.take_messages_in(&tenant, &tagged)?, [1]);
    Ok(())
}
