//! A string is a layout and nothing more, and JSON in one stays as its other readers expect it.

use std::sync::Arc;

use cas_core::ErrorKind::{Duplicate, OutOfBounds};
use cas_core::{Field, Outbox, Upgrade};
use futures_util::{StreamExt, TryStreamExt};

use super::*;
use crate::conformance::orders::put_all;

static SOLD: Outbox<u64> = Outbox::new("{1}sold");

/// An entity in either form of string.
trait Stock: for<'a> Versioned<Id<'a> = u64> + Debug + PartialEq {
    const COUNT: Field<Self, i64>;

    fn new(id: u64, count: i64) -> Self;

    fn count(&mut self) -> &mut i64;

    fn by_count() -> cas_core::Selection<Self>;
}

macro_rules! stock {
    ($name:ident: $($options:tt)*) => {
        #[derive(Versioned, Clone, Debug, PartialEq)]
        #[versioned(prefix = "{1}stock", $($options)*)]
        struct $name {
            id: u64,
            count: i64,
            code: String,
        }
    };
}

macro_rules! forms {
    ($($name:ident $indexed:ident: [$($options:tt)*])*) => {$(
        stock!($name: $($options)*);
        stock!($indexed: $($options)*, index(count = count), unique(code = code));
        forms!(@ $name unreachable!("it has no index"));
        forms!(@ $indexed Self::INDEXES.count.into());
    )*};
    (@ $name:ident $by_count:expr) => {
        impl Stock for $name {
            const COUNT: Field<Self, i64> = Self::FIELDS.count;

            fn new(id: u64, count: i64) -> Self {
                Self { id, count, code: format!("code {}", id % 1000) }
            }

            fn count(&mut self) -> &mut i64 {
                &mut self.count
            }

            fn by_count() -> cas_core::Selection<Self> {
                $by_count
            }
        }
    };
}

forms!(Json IndexedJson: [string] Binary IndexedBinary: [string, bincode]);
stock!(Hash:);

/// Each form has a scope of its own.
fn in_scope(client: &Client, form: &str) -> cas_core::StoreHandle {
    client.scoped(form).expect("the name is valid")
}

macro_rules! in_both_forms {
    ($check:ident, $scene:ident, $json:ty, $binary:ty) => {{
        let stores = |form| [&$scene.ours, &$scene.theirs].map(|it| in_scope(it, form));
        $check::<$json>($scene, stores("json")).await?;
        $check::<$binary>($scene, stores("binary")).await
    }};
}

type Stores = [cas_core::StoreHandle; 2];

async fn counts<T: Stock>(store: &cas_core::StoreHandle, ids: u64) -> Result<Vec<Option<i64>>> {
    let found = store.repository::<T>().get_many(0..ids).await.into_iter();
    found.map(|it| Ok(it?.map(|mut it| *it.value.count()))).collect()
}

pub async fn racing_stores_lose_no_update(scene: &Scene) -> Result<()> {
    async fn check<T: Stock>(_: &Scene, stores: Stores) -> Result<()> {
        stores[1].repository().create_many((0..12).map(|id| T::new(id, 0))).await;
        let add = |task: usize| {
            let stock = stores[task % 2].repository::<T>();
            async move {
                let added = stock.update_many(0..12, |mut it| (*it.count() += 1, it).1).await;
                added.into_iter().try_for_each(|it| it.map(drop))?;
                stock.increment(&0, T::COUNT.plus(1)).await?;
                stock
                    .update_locked(&1, async |mut it| Ok::<_, Error>((*it.count() += 1, it).1))
                    .await
            }
        };
        join_all((0..8).map(add)).await.into_iter().try_for_each(|it| it.map(drop))?;
        let expected = [16, 16].into_iter().chain([8; 10]).map(Some).chain([None]);
        assert_eq!(counts::<T>(&stores[0], 13).await?, Vec::from_iter(expected));
        Ok(())
    }
    in_both_forms!(check, scene, Json, Binary)
}

pub async fn every_call_works_and_keeps_the_expiry(scene: &Scene) -> Result<()> {
    async fn check<T: Stock>(scene: &Scene, [ours, theirs]: Stores) -> Result<()> {
        let stock: Arc<dyn Repository<T>> = Arc::new(ours.repository());
        let mut states = theirs.repository::<T>().watch(&0);
        let created =
            theirs.repository().with_expiry(Expiry::After(HOUR)).create(T::new(0, 1)).await?;
        assert_fails(stock.create(T::new(0, 9)).await, AlreadyExists);
        assert_eq!(stock.get(&0).await?.as_ref(), Some(&created));
        let swapped = stock.compare_and_swap(&created.version, T::new(0, 2)).await?;
        assert_fails(stock.compare_and_swap(&created.version, T::new(0, 9)).await, Conflict);
        assert_fails(stock.increment(&0, T::COUNT.minus(3).at_least(0)).await, OutOfBounds);
        assert_eq!(hours_left(&stock.inspect(&0).await?.expect("it exists")), Some(1));
        while states.try_next().await?.flatten().as_ref() != Some(&swapped) {}

        stock.increment(&1, T::COUNT.plus(1).or_create(T::new(1, 4))).await?;
        stock.put(T::new(2, 7)).await?;
        assert_eq!(stock.scan().try_collect::<Vec<_>>().await?.len(), 3);
        stock.delete_if(&0, &swapped.version).await?;
        stock.set_expiry(&2, Expiry::After(Duration::from_millis(1))).await?;
        scene.fixture.elapse(Duration::from_millis(5)).await;
        assert_eq!(counts::<T>(&theirs, 3).await?, [None, Some(5), None]);
        assert!(stock.delete(&1).await? && !stock.delete(&1).await?);
        Ok(())
    }
    in_both_forms!(check, scene, Json, Binary)
}

pub async fn a_transaction_has_strings_hashes_and_messages(scene: &Scene) -> Result<()> {
    async fn check<T: Stock>(_: &Scene, [ours, theirs]: Stores) -> Result<()> {
        theirs.repository().create(T::new(0, 5)).await?;
        let sell = |request: &'static str| {
            ours.transaction_once(request, async |tx| {
                tx.modify(&0, |it: &mut T| *it.count() -= 1).await?;
                tx.create(Hash { id: 1, count: 1, code: request.into() }).await?;
                tx.publish(&SOLD, &0)
            })
        };
        sell("first").await?;
        sell("first").await?;
        assert_fails(sell("second").await, AlreadyExists);
        assert_eq!(counts::<T>(&theirs, 1).await?, [Some(4)]);
        assert_eq!(theirs.consumer(&SOLD, "readers").next().await?.message, 0);

        // A key changes its type by being deleted and created in one commit.
        let convert = ours.transaction(async |tx| {
            tx.delete::<T>(&0).await?;
            tx.create(Hash { id: 0, count: 4, code: String::new() }).await?;
            tx.delete::<Hash>(&1).await?;
            tx.create(T::new(1, 1)).await
        });
        convert.await?;
        assert_eq!(theirs.repository::<Hash>().get(&0).await?.map(|it| it.value.count), Some(4));
        assert_eq!(theirs.repository::<T>().get(&1).await?.map(|it| it.value), Some(T::new(1, 1)));
        Ok(())
    }
    in_both_forms!(check, scene, Json, Binary)
}

pub async fn strings_can_be_indexed(scene: &Scene) -> Result<()> {
    async fn check<T: Stock>(_: &Scene, [ours, theirs]: Stores) -> Result<()> {
        let stock = ours.repository::<T>();
        theirs.repository().put_many((0..20).map(|id| T::new(id, -(id as i64)))).await;
        assert_fails(stock.create(T::new(1007, 0)).await, Duplicate);
        stock.increment(&3, T::COUNT.minus(99)).await?;
        stock.delete(&19).await?;
        let least = stock.select(T::by_count()).page(2).await?.items;
        assert_eq!(
            Vec::from_iter(least.into_iter().map(|it| it.value)),
            [T::new(3, -102), T::new(18, -18)]
        );
        let report = stock.migrate().await?;
        assert_eq!((report.failed, report.reindexed, report.rewritten), (0, 0, 0));
        Ok(())
    }
    check::<IndexedJson>(scene, [&scene.ours, &scene.theirs].map(|it| (**it).clone())).await?;
    let partitioned = [scene.partitioned(4).await, scene.partitioned(4).await];
    check::<IndexedBinary>(scene, partitioned.map(|it| (*it).clone())).await
}

pub async fn large_strings_are_compared_and_keep_their_expiry(scene: &Scene) -> Result<()> {
    let large = |id| Json { id, count: 0, code: "x".repeat(200_000) };
    scene.theirs.repository().with_expiry(Expiry::After(HOUR)).create(large(0)).await?;
    scene.theirs.repository().create(large(1)).await?;
    let add = |client: Client, task| async move {
        client.repository().modify(&(task / 2 % 2), |it: &mut Json| it.count += 1).await
    };
    scene.race(12, add).await?;
    assert_eq!(counts::<Json>(&scene.ours, 2).await?, [Some(6); 2]);
    let stock = scene.ours.repository::<Json>();
    for (id, hours) in [(0, Some(1)), (1, None)] {
        assert_eq!(hours_left(&stock.inspect(&id).await?.expect("it exists")), hours);
    }
    Ok(())
}

#[derive(Versioned, Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[versioned(string, serde = "follow", key = "cart:<id>")]
#[serde(rename_all = "camelCase")]
struct Cart {
    #[serde(skip)]
    id: String,
    owner_name: String,
    item_count: u64,
    #[serde(default)]
    coupon: Option<String>,
}

async fn stored<T: Versioned>(scene: &Scene, id: &T::Id<'_>) -> Result<String> {
    let found = scene.theirs.repository::<T>().inspect(id).await?.expect("it exists");
    Ok(String::from_utf8_lossy(found.record.as_string().expect("it is a string")).into())
}

pub async fn json_of_other_writers_reads_alike_and_gains_nothing(scene: &Scene) -> Result<()> {
    let spellings = [
        r#"{"ownerName":"Zoë <&>/","itemCount":1,"big":12345678901234567890.10}"#,
        r#"{"ownerName": "Zo\u00eb <&>/", "itemCount": 1, "big": 12345678901234567890.10}"#,
        r#"{"big":12345678901234567890.10,"itemCount":1,"ownerName":"Zoë \u003c\u0026\u003e\/"}"#,
        "{\r\n  \"owner\\u004eame\" : \"Zoë <&>/\",\r\n  \"itemCount\" : 1,\r\n  \"big\" : 12345678901234567890.10\r\n}\n",
    ];
    let carts = scene.ours.repository::<Cart>();
    let cart = Cart { id: "a".into(), owner_name: "Zoë <&>/".into(), item_count: 1, coupon: None };
    for spelling in spellings {
        scene.set_string("cart:a", spelling.as_bytes()).await;
        assert_eq!(carts.update_with("a", |it| it).await?.value, cart);
        assert_eq!(stored::<Cart>(scene, "a").await?, spelling);
        carts.modify("a", |it| it.item_count += 1).await?;
        let written = stored::<Cart>(scene, "a").await?;
        assert!(
            written.ends_with(r#"","itemCount":2,"big":12345678901234567890.10}"#),
            "{written}"
        );
        assert!(written.starts_with(r#"{"ownerName":"Zo"#), "{written}");
    }
    let new = Cart { id: "b".into(), ..cart };
    carts.create(new.clone()).await?;
    assert_eq!(stored::<Cart>(scene, "b").await?, serde_json::to_string(&new).expect("it is JSON"));
    assert_fails(carts.modify("b", |it| it.id = "c".into()).await, InvalidInput);
    Ok(())
}

pub async fn a_write_by_the_old_program_is_never_lost(scene: &Scene) -> Result<()> {
    scene.set_string("cart:a", br#"{"ownerName":"Ada","itemCount":1}"#).await;
    let carts = scene.ours.repository::<Cart>();
    let first = carts.get("a").await?.expect("it exists").version;
    let stalled = scene.ours.stall(carts.modify("a", |it| it.item_count += 1)).await;
    scene.set_string("cart:a", br#"{"ownerName":"Ada","itemCount":1,"gift":true}"#).await;
    let (saved, ()) = stalled.resume().await?;
    assert_eq!(
        stored::<Cart>(scene, "a").await?,
        r#"{"ownerName":"Ada","itemCount":2,"gift":true}"#
    );

    // Its version follows its bytes.
    assert_eq!(carts.get("a").await?.map(|it| it.version), Some(saved.version));
    scene.set_string("cart:a", br#"{"ownerName":"Ada","itemCount":1}"#).await;
    assert_eq!(carts.get("a").await?.map(|it| it.version), Some(first));
    Ok(())
}

pub async fn anything_else_is_unreadable_and_never_absent(scene: &Scene) -> Result<()> {
    let others: [(&[u8], &str); 5] = [
        (b"\x1f\x8b\x08\x00", "compressed"),
        (b"", "JSON"),
        (b"null", "JSON"),
        (b"17", "JSON"),
        (br#"{"count":"many","code":""}"#, "`count`"),
    ];
    for (id, (bytes, _)) in (0..).zip(others) {
        scene.set_string(&format!("{{1}}stock:{id}"), bytes).await;
    }
    scene.set_fields("{1}stock:5", &[("count", "1"), ("code", "")]).await;
    let (stock, causes) = (scene.ours.repository::<Json>(), others.map(|(_, cause)| cause));
    let mut found = stock.get_many(0..20).await;
    for (id, cause) in (0..).zip(causes.into_iter().chain(["WRONGTYPE"])) {
        assert_fails_naming(found.remove(0), Unreadable, &[cause]);
        assert_fails_naming(stock.modify(&id, |it| it.count = 0).await, Unreadable, &[cause]);
        assert!(stock.create(Json::new(id, 0)).await.is_err());
    }
    assert!(found.into_iter().all(|it| matches!(it, Ok(None))));
    assert_fails(stock.put(Json::new(5, 0)).await, Unreadable);
    assert_eq!(stock.scan().filter(|it| std::future::ready(it.is_err())).count().await, 6);
    assert_fails_naming(scene.theirs.repository::<Binary>().get(&4).await, Unreadable, &["header"]);
    assert!(stock.delete(&5).await?);
    Ok(())
}

pub async fn a_scan_of_hashes_names_the_option_for_json_strings(scene: &Scene) -> Result<()> {
    scene.set_string("{1}stock:1", br#" {"count":1,"code":""}"#).await;
    scene.set_string("{1}stock:2", b"17").await;
    put_all(&scene.theirs, [Hash { id: 3, count: 0, code: String::new() }]).await?;
    let stock = scene.ours.repository::<Hash>();
    let (mut failed, read): (Vec<_>, Vec<_>) =
        stock.scan().collect::<Vec<_>>().await.into_iter().partition(Result::is_err);
    assert_eq!((failed.len(), read.len()), (1, 1));
    assert_fails_naming(failed.remove(0), Unreadable, &["stock:1", "#[versioned(string)]"]);
    assert_fails_naming(stock.get(&1).await, Unreadable, &["#[versioned(string)]"]);
    let report = stock.migrate().await?;
    assert_eq!((report.scanned, report.failed), (2, 1));
    Ok(())
}

pub async fn a_counter_and_a_schema_number_are_members(scene: &Scene) -> Result<()> {
    stock!(Counted: string, counter = "rev", schema = 2, upgrade = double);

    fn double(upgrade: &mut Upgrade<'_>) -> Result<()> {
        upgrade.set("count", &(2 * upgrade.get::<i64>("count")?))
    }

    scene.set_string("{1}stock:1", br#"{"count":2,"code":"a","rev":41}"#).await;
    let stock = scene.ours.repository::<Counted>();
    let (saved, ()) = stock.modify(&1, |it| it.count += 1).await?;
    assert_eq!(
        stored::<Counted>(scene, &1).await?,
        r#"{"count":5,"code":"a","rev":42,"_schema":2}"#
    );
    assert_eq!((saved.version.number(), stock.get(&1).await?), (42, Some(saved)));
    let older = scene.theirs.repository::<Json>();
    assert_fails_naming(older.get(&1).await, Unreadable, &["schema 2"]);
    assert_fails_naming(older.put(Json::new(1, 0)).await, Unreadable, &["schema 2"]);
    Ok(())
}

pub async fn bincode_has_versions_and_notices_another_shape(scene: &Scene) -> Result<()> {
    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "{1}stock", string, bincode)]
    struct Reordered {
        count: i64,
        id: u64,
        code: String,
    }

    #[derive(Versioned, Clone, Debug)]
    #[versioned(prefix = "{1}stock", string, bincode, schema = 2, upgrade = drop_code)]
    struct Upgraded {
        id: u64,
        count: i64,
    }

    fn drop_code(upgrade: &mut Upgrade<'_>) -> Result<()> {
        upgrade.repack(|(id, count, _): (u64, i64, String)| (id, count))
    }

    let stock = scene.theirs.repository::<Binary>();
    let first = stock.create(Binary::new(1, 7)).await?.version;
    stock.put(Binary::new(1, 8)).await?;
    let third = stock.put(Binary::new(1, 7)).await?.version;
    assert_eq!((first.number(), third.number()), (1, 3));
    assert_fails(stock.compare_and_swap(&first, Binary::new(1, 9)).await, Conflict);
    assert_fails_naming(scene.ours.repository::<Reordered>().get(&1).await, Unreadable, &["shape"]);

    let upgraded = scene.ours.repository::<Upgraded>();
    assert_eq!((upgraded.migrate().await?.rewritten, upgraded.migrate().await?.rewritten), (1, 0));
    assert_eq!(
        upgraded.get(&1).await?.map(|it| (it.value.count, it.version.number())),
        Some((7, 4))
    );
    assert_fails_naming(stock.get(&1).await, Unreadable, &["schema 2"]);
    Ok(())
}
