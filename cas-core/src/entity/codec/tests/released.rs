//! Records that release 0.1.0 wrote. They must open, and the same values must be stored alike.
//!
//! `released.txt` is what that release stored for the entities below: for each record its key, then a
//! line for each field. It is never to be generated again.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::*;
use crate::entity::Upgrade;
use crate::entity::codec::version_of;

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
enum State {
    Open,
    Paid { cents: u32 },
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
struct Place {
    city: String,
}

/// Checks an entity with every kind of field, and with serde attributes that 0.1.0 disregarded.
macro_rules! customer {
    ($id:expr, $($option:tt)*) => {{
        #[derive(Versioned, Serialize, Deserialize, Clone, Debug, PartialEq)]
        #[versioned(serde = "ignore", $($option)*)]
        #[serde(rename_all = "camelCase")]
        struct Customer {
            id: String,
            #[serde(default)]
            credit_cents: i64,
            #[serde(skip)]
            password: String,
            #[serde(flatten)]
            place: Place,
            #[serde(with = "serde_bytes")]
            photo: Vec<u8>,
            #[versioned(rename = "on")]
            live: bool,
            score: f64,
            note: Option<String>,
            age: Option<u8>,
            states: Vec<State>,
            state: State,
            token: uuid::Uuid,
        }
        check(Customer {
            id: $id.into(),
            credit_cents: -500,
            password: "hunter2".into(),
            place: Place { city: "Zürich".into() },
            photo: vec![0, 255],
            live: true,
            score: 5.0,
            note: Some(String::new()),
            age: None,
            states: vec![State::Open, State::Paid { cents: 5 }],
            state: State::Open,
            token: uuid::Uuid::from_u128(7),
        });
    }};
}

#[test]
fn what_0_1_0_stored_opens_and_is_what_we_store() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    #[versioned(prefix = "shop:cart", schema = 2, upgrade = upgrade, counter = "version")]
    struct Cart {
        #[versioned(id, hash_tag)]
        shop: String,
        #[versioned(id)]
        customer: u64,
        #[versioned(alias = "sum")]
        total: Decimal,
        prices: BTreeMap<String, Decimal>,
        extra: Value,
        since: jiff::Timestamp,
    }
    fn upgrade(_: &mut Upgrade) -> Result<()> {
        unreachable!("the record has the current schema")
    }
    customer!("2001:db8::{7}%", prefix = "hash");
    customer!("ada", prefix = "json", json);
    #[cfg(feature = "bincode")]
    customer!("ada", prefix = "bincode", bincode);
    let total: Decimal = "1234567890.123456780".parse().unwrap();
    check(Cart {
        shop: "org:42".into(),
        customer: 7,
        total,
        prices: [("EUR".into(), total)].into(),
        extra: json!({ "n": 0.1, "s": "1" }),
        since: "2024-06-19T15:22:45.5Z".parse().unwrap(),
    });
}

#[track_caller]
fn check<T: Versioned + Debug + PartialEq>(entity: T) {
    let ours = Slot::create(&entity).unwrap();
    let mut records = include_str!("released.txt").split("\n\n").map(str::lines);
    let lines = records.find_map(|mut lines| (lines.next()? == ours.key.as_str()).then_some(lines));
    let fields = lines.expect("0.1.0 used the same key").map(|line| {
        let (name, value) = line.split_once(' ').unwrap_or((line, ""));
        (name, percent_encoding::percent_decode_str(value).collect::<Vec<u8>>())
    });
    let mut theirs = Slot { key: ours.key.clone(), record: fields.collect() };

    assert_eq!(theirs.read::<T>().unwrap(), entity);
    assert_eq!(version_of::<T>(&theirs.key, &theirs.record).unwrap().number(), 1);
    assert_eq!(theirs.modify(|_: &mut T| {}).unwrap(), [""; 0]);
    let mut fields = theirs.fields();
    fields.retain(|field| field != "version=1");
    assert_eq!(ours.fields(), fields);
}
