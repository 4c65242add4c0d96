//! Limits are enforced as they are passed. The tests on real servers do the same under a cap on memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use cas_core::{
    Change, Error, ErrorKind, MemoryStore, Outbox, Record, Result, Settings, Versioned,
};
use serde::{Deserialize, Serialize, Serializer};

const MIB: usize = 1 << 20;

#[derive(Versioned, Clone, Debug)]
struct Folder {
    id: u64,
}

/// Counts in `COUNTS[N]` how often it is serialized.
#[derive(Clone, Debug, Deserialize)]
struct Counted<const N: usize>(u8);

static COUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

impl<const N: usize> Serialize for Counted<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        COUNTS[N].fetch_add(1, Ordering::Relaxed);
        serializer.serialize_u8(self.0)
    }
}

#[tokio::test]
async fn the_message_that_passes_the_size_of_a_commit_is_refused() -> Result<()> {
    let (store, notes) = (MemoryStore::new(), Outbox::<String>::new("notes"));
    let record = Record::from_iter([("attachment", "x".repeat(MIB))]);
    (0..254)
        .for_each(|id| store.set_record(&format!("folder:{id}").as_str().into(), record.clone()));
    let transaction = store.transaction(async |tx| {
        tx.get_many::<Folder>(0..254).await?;
        tx.publish(&notes, &"x".repeat(MIB))?;
        let error = tx.publish(&notes, &"x".repeat(MIB)).expect_err("that is over the limit");
        assert!(error.kind() == ErrorKind::InvalidInput && error.message().contains("256 MiB"));
        // The refused message has left no trace.
        tx.publish(&notes, &"small".into())?;
        Ok::<_, Error>(())
    });
    transaction.await?;
    assert_eq!(store.take_messages(&notes)?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_change_encodes_no_message_beyond_those_of_one_commit() {
    let outbox = Outbox::new("counted");
    let publish = |count| {
        let change = (0..count).fold(Change::keep(), |it, _| it.publish(&outbox, &Counted::<0>(0)));
        (change, COUNTS[0].swap(0, Ordering::Relaxed))
    };
    let ((_, fitting), (change, encoded)) = (publish(4096), publish(20_000));
    assert_eq!(encoded, fitting);
    let folders = MemoryStore::new().repository::<Folder>();
    let error = folders.apply(&1, &mut |_| change.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[tokio::test]
async fn encoding_stops_soon_after_the_limit_and_not_before() -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    struct Samples {
        id: u64,
        values: Vec<Counted<1>>,
    }
    #[derive(Versioned, Clone, Debug)]
    struct Numbers {
        id: u64,
        values: Vec<u64>,
    }
    let store = MemoryStore::with_settings(Settings::default().max_entity_size(100_000))?;
    let samples = Samples { id: 1, values: vec![Counted(0); 2_000_000] };
    let error = store.repository().put(samples).await.map(drop).unwrap_err();
    assert!(error.message().contains("`values`") && error.message().contains("max_entity_size"));
    assert!(COUNTS[1].load(Ordering::Relaxed) < 200_000);

    // These take four times the limit in memory, but fit as they are stored.
    store.repository().put(Numbers { id: 1, values: vec![0; 49_000] }).await.map(drop)
}
