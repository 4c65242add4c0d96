//! Queries give what matches, in order, and pages fit together.

use std::ops::Bound;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};

use super::*;
use crate::conformance::orders::{Order, ids, ids_of, put_all};
use crate::conformance::tap::Point;
use cas_core::{Cursor, Indexable, Query, Selection};

/// The ids of each page.
async fn pages<T: Versioned>(
    query: Query<T>,
    limit: usize,
    id: fn(&T) -> u64,
) -> Result<Vec<Vec<u64>>> {
    let (mut pages, mut cursor) = (Vec::new(), None);
    loop {
        let page = query.clone().after(cursor).page(limit).await?;
        pages.push(page.items.iter().map(|it| id(&it.value)).collect());
        // As it would come back in a URL.
        cursor = page.next.map(|next| next.to_string().parse::<Cursor>()).transpose()?;
        if cursor.is_none() {
            return Ok(pages);
        }
    }
}

pub async fn equality_and_ranges_select_in_either_direction(scene: &Scene) -> Result<()> {
    let cents = [i64::MIN, -1, 0, 100, 500, i64::MAX];
    put_all(&scene.theirs, (0..).zip(cents).map(|(id, cents)| Order::new(id, cents))).await?;
    let others = [(6, "ad"), (7, "ada\0"), (8, "adam")];
    put_all(
        &scene.theirs,
        others.map(|(id, it)| Order { customer: it.into(), ..Order::new(id, 9) }),
    )
    .await?;

    let orders: Arc<dyn Repository<Order>> = Arc::new(scene.ours.orders());
    let (cents, customer) = (|| Order::INDEXES.cents, || Order::INDEXES.by_customer);
    let cases: [(Selection<Order>, &[u64]); 11] = [
        (cents().range(100..500), &[3]),
        (cents().range(100..=i64::MAX), &[3, 4, 5]),
        (cents().range(..0), &[0, 1]),
        (cents().range((Bound::Excluded(i64::MAX), Bound::Unbounded)), &[]),
        (cents().range((Bound::Included(500), Bound::Included(100))), &[]),
        (cents().eq(9).into(), &[6, 7, 8]),
        (customer().eq("ada").into(), &[0, 1, 2, 3, 4, 5]),
        (customer().eq("ada").range(4..), &[4, 5]),
        (customer().eq("ada").eq(2).into(), &[2]),
        (customer().range("ada\0"..), &[7, 8]),
        (Order::INDEXES.reference.into(), &[]),
    ];
    for (selection, expected) in cases {
        let query = orders.find(selection);
        assert_eq!(ids(query.clone()).await?, expected);
        assert!(ids(query.clone().descending()).await?.iter().eq(expected.iter().rev()));
        assert_eq!(query.first().await?.map(|it| it.value.id), expected.first().copied());
    }
    Ok(())
}

pub async fn pages_neither_repeat_nor_skip_while_others_are_written(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (10..20).map(|id| Order::new(id, 7))).await?;
    let query = scene.ours.orders().find(Order::INDEXES.cents);
    let all = pages(query.clone(), 5, |it| it.id).await?;
    assert_eq!(all, [[10, 11, 12, 13, 14], [15, 16, 17, 18, 19]]);

    let first = query.clone().page(4).await?;
    scene.theirs.orders().delete_many([10, 13, 14]).await;
    put_all(&scene.theirs, [Order::new(1, 0), Order::new(2, 0), Order::new(30, 8)]).await?;
    assert_eq!(ids(query.after(first.next)).await?, [15, 16, 17, 18, 19, 30]);
    Ok(())
}

pub async fn a_cursor_serves_only_its_own_query(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::new(id, 7))).await?;
    let (orders, cents) = (scene.ours.orders(), || Order::INDEXES.cents);
    let cursor = orders.find(cents()).page(1).await?.next.expect("two more follow");
    let text = cursor.to_string();
    assert!(text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it)), "{text}");

    let others = [
        orders.find(cents()).descending(),
        orders.find(cents().eq(7)),
        orders.find(Order::INDEXES.by_customer),
        scene.ours.scoped("acme")?.repository().find(cents()),
    ];
    for other in others {
        assert_fails_naming(other.after(cursor.clone()).page(1).await, InvalidInput, &["cursor"]);
    }
    let flipped = format!("{}{}", if text.starts_with('B') { 'C' } else { 'B' }, &text[1..]);
    for garbled in ["", "%%%", &text[4..], &flipped, &"A".repeat(1 << 20)] {
        let page = async { orders.find(cents()).after(garbled.parse::<Cursor>()?).page(1).await };
        assert_fails_naming(page.await, InvalidInput, &["cursor"]);
    }
    for limit in [0, Query::<Order>::MAX_PAGE + 1] {
        assert_fails(orders.find(cents()).page(limit).await, InvalidInput);
    }
    Ok(())
}

pub async fn an_entity_that_moves_during_a_query_is_placed_by_its_new_value(
    scene: &Scene,
) -> Result<()> {
    put_all(&scene.theirs, (1..=4).map(|id| Order::new(id, id as i64))).await?;
    scene.ours.orders().prepare().await?;
    // To a query this is the same as a write between its reads of the entries and of the records.
    scene.set_fields("{shop}order:1", &[("cents", "9")]).await;
    scene.set_fields("{shop}order:2", &[("cents", "1000")]).await;
    let cheap = scene.ours.orders().find(Order::INDEXES.cents.range(..10));
    assert_eq!(ids_of(&cheap.clone().page(9).await?.items), [3, 4, 1]);
    assert_eq!(scene.ours.ids_by_cents().await?, [3, 4, 1, 2]);

    scene.set_fields("{shop}order:3", &[("cents", "8")]).await;
    assert_eq!(pages(cheap.clone(), 1, |it| it.id).await?, [[4], [3], [1]]);

    let stalled = scene.ours.tap.stall(Point::AfterRead, cheap.first()).await;
    scene.theirs.orders().delete(&3).await?;
    assert_eq!(stalled.resume().await?.map(|it| it.value.id), Some(4));
    Ok(())
}

pub async fn a_page_can_go_on_past_an_unreadable_record(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (0..3).map(|id| Order::new(id, 7))).await?;
    scene.ours.orders().prepare().await?;
    scene.set_fields("{shop}order:1", &[("views", "many")]).await;
    let query = scene.ours.orders().find(Order::INDEXES.cents);
    assert_fails_naming(
        query.clone().page(3).await,
        Unreadable,
        &["order:1", "views", "on_unreadable"],
    );
    let (sender, reported) = std::sync::mpsc::channel();
    let lenient = query.clone().on_unreadable(move |error| _ = sender.send(error.kind()));
    assert_eq!(pages(lenient, 1, |it| it.id).await?, [[0], [2]]);
    assert_eq!(Vec::from_iter(reported.try_iter()), [Unreadable]);
    assert_eq!(query.stream().map(|it| it.is_ok()).collect::<Vec<_>>().await, [true, false, true]);
    Ok(())
}

pub async fn a_short_stream_is_as_exact_as_a_page(scene: &Scene) -> Result<()> {
    put_all(&scene.theirs, (100..400).map(|id| Order::new(id, id as i64))).await?;
    let mut stream = scene.ours.orders().find(Order::INDEXES.cents).stream();
    let mut found = Vec::new();
    while let Some(order) = stream.try_next().await? {
        found.push(order.value.id);
        if found.len() == 1 {
            scene
                .theirs
                .orders()
                .update_many(100..400, |it| Order { cents: -it.cents, ..it })
                .await;
        }
    }
    found.sort_unstable();
    assert!(found.into_iter().eq(100..400));
    Ok(())
}

pub async fn scopes_see_only_their_own_entities(scene: &Scene) -> Result<()> {
    let acme = scene.ours.scoped("acme")?;
    let stores = [(*scene.ours).clone(), acme.scoped("east")?, scene.ours.scoped("acme:")?, acme];
    for (id, store) in (0..).zip(&stores) {
        store.repository().create(Order::called(id, "A-17")).await?;
    }
    for (id, store) in (0..).zip(&stores) {
        assert_eq!(ids(store.repository().find(Order::INDEXES.reference)).await?, [id]);
    }
    Ok(())
}

#[derive(Indexable, Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
enum Status {
    Open,
    Paid,
    Closed,
}

mod whole_seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(it: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(it.as_secs())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_secs)
    }
}

/// One entity for each item of a list, packed, and with no hash tag.
#[derive(Versioned, Clone, Debug)]
#[versioned(json, index(by_list = (list, item)))]
struct Item {
    #[versioned(id)]
    list: String,
    #[versioned(id)]
    item: u64,
    #[versioned(index)]
    status: Status,
    #[versioned(index, with = whole_seconds)]
    length: Duration,
}

pub async fn a_query_merges_the_partitions(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(5).await;
    let status = |item: u64| [Status::Closed, Status::Open, Status::Paid][item as usize % 3];
    let item =
        |list: &str, item| Item { list: list.into(), item, status: status(item), length: HOUR };
    put_all(&store, (0..300).map(|it| item("long", it)).chain([item("short", 1)])).await?;

    let items = store.repository::<Item>();
    let long = items.find(Item::INDEXES.by_list.eq("long"));
    assert!(pages(long.clone(), 70, |it| it.item).await?.concat().into_iter().eq(0..300));
    let backwards: Vec<_> =
        long.descending().stream().map_ok(|it| it.value.item).try_collect().await?;
    assert!(backwards.into_iter().eq((0..300).rev()));
    assert_eq!(items.find(Item::INDEXES.status.range(Status::Paid..)).count().await?, 200);

    // An entry has the value as it was stored.
    items.put(Item { length: Duration::from_millis(2500), ..item("short", 1) }).await?;
    assert_eq!(items.find(Item::INDEXES.length.eq(Duration::from_secs(2))).count().await?, 1);
    Ok(())
}

pub async fn a_page_is_whole_if_one_partition_has_all_of_it(scene: &Scene) -> Result<()> {
    let store = scene.partitioned(4).await;
    let (items, query) = (store.repository::<Item>(), Item::INDEXES.by_list.eq("a"));
    let item = |item| Item { list: "a".into(), item, status: Status::Open, length: HOUR };
    put_all(&store, (0..160).map(item)).await?;
    let mut partitions = Vec::new();
    for number in 0..160 {
        let key = items.inspect(&("a", number)).await?.expect("it was stored").key;
        partitions.push(key.as_str().split('}').next().map(str::to_owned));
    }
    let (kept, others): (Vec<u64>, Vec<u64>) =
        (0..160).partition(|&number| partitions[number as usize] == partitions[0]);
    items.delete_many(others.into_iter().map(|number| ("a", number))).await;

    assert!(kept.len() > 20);
    assert_eq!(pages(items.find(query), 20, |it| it.item).await?.concat(), kept);
    Ok(())
}

pub async fn an_index_that_cannot_commit_with_its_entities_is_refused(scene: &Scene) -> Result<()> {
    let items = scene.ours.repository::<Item>();
    let created =
        items.create(Item { list: "a".into(), item: 1, status: Status::Open, length: HOUR }).await;
    let counted = items.find(Item::INDEXES.status).count().await;
    let slot_of = |name| cas_core::backend::Backend::slot_of(&scene.ours.tap, &scene.key(name));
    if slot_of("a") == slot_of("b") || scene.ours.namespace().partitions().is_some() {
        assert_eq!((created?.version.number(), counted?), (1, 1));
    } else {
        assert_fails_naming(created, ErrorKind::Configuration, &["partitions", "braces"]);
        assert_fails_naming(counted, ErrorKind::Configuration, &["partitions", "braces"]);
    }
    Ok(())
}
