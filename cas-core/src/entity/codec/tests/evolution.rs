//! Old and new builds side by side.

use super::*;
use crate::entity::Upgrade;

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "user")]
struct Old {
    id: u8,
    name: Option<String>,
    fax: Option<String>,
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(prefix = "user")]
struct New {
    id: u8,
    #[versioned(alias = "name")]
    full_name: Option<String>,
    #[versioned(default)]
    visits: u32,
}

fn rename(slot: &mut Slot, name: Option<&str>) -> Vec<String> {
    slot.modify(|user: &mut New| user.full_name = name.map(Into::into)).unwrap()
}

#[test]
fn neither_build_loses_the_others_fields() {
    let mut slot = round_trip(&Old { id: 1, name: Some("Ada".into()), fax: Some("1".into()) });
    assert_eq!(slot.modify(|_: &mut New| {}).unwrap(), [""; 0]);
    assert_eq!(rename(&mut slot, Some("Ada L")), ["name=Ada L", "visits=0"]);
    slot.modify(|user: &mut Old| user.fax = Some("2".into())).unwrap();
    assert_eq!(slot.fields(), ["fax=2", "id=1", "name=Ada L", "visits=0"]);
}

#[test]
fn with_both_names_stored_each_build_sees_the_latest_write() {
    let mut slot = round_trip(&New { id: 1, full_name: Some("first".into()), visits: 0 });
    slot.modify(|user: &mut Old| user.name = Some("second".into())).unwrap();
    assert_eq!(slot.read::<New>().unwrap().full_name.unwrap(), "second");
    assert_eq!(rename(&mut slot, Some("third")), ["full_name=third", "name=third"]);
    assert_eq!(rename(&mut slot, None), ["-full_name", "-name"]);
}

#[test]
fn aliases_and_defaults_work_inside_packed_json() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    #[versioned(json)]
    struct User {
        id: u8,
        #[versioned(alias = "name")]
        full_name: String,
        #[versioned(default)]
        visits: u32,
    }
    let mut slot = Slot::holding("user:1", &[("value", r#"{"id":1,"name":"Ada"}"#)]);
    let writes = slot.modify(|user: &mut User| user.full_name.push('m')).unwrap();
    assert_eq!(writes, [r#"value={"id":1,"name":"Adam","visits":0}"#]);
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(schema = 3, upgrade = upgrade)]
struct Product {
    id: u8,
    cents: u64,
    stock: u32,
}

fn upgrade(record: &mut Upgrade) -> Result<()> {
    if record.from() < 2 {
        record.set("cents", &(record.get::<u64>("dollars")? * 100))?;
        record.remove("dollars")?;
    }
    let dozens: Option<u32> = record.get("stock")?;
    record.set("stock", &(dozens.unwrap_or(1) * 12))
}

#[test]
fn an_upgrade_runs_on_reading_and_is_stored_once_by_the_next_change() {
    let mut slot = Slot::holding("product:1", &[("id", "1"), ("dollars", "5")]);
    assert_eq!(slot.read::<Product>().unwrap(), Product { id: 1, cents: 500, stock: 12 });
    assert_eq!(slot.modify(|_: &mut Product| {}).unwrap(), [""; 0]);
    let mut sell = || slot.modify(|product: &mut Product| product.stock -= 1).unwrap();
    assert_eq!(sell(), ["-dollars", "_schema=3", "cents=500", "stock=11"]);
    assert_eq!(sell(), ["stock=10"]);
}

#[test]
fn an_upgrade_starts_from_the_stored_number() {
    let slot = Slot::holding("product:1", &[("_schema", "2"), ("cents", "5"), ("stock", "2")]);
    assert_eq!(slot.read::<Product>().unwrap(), Product { id: 1, cents: 5, stock: 24 });
}

#[test]
fn a_new_entity_has_the_current_number() {
    let slot = round_trip(&Product { id: 1, cents: 5, stock: 2 });
    assert_eq!(slot.fields(), ["_schema=3", "cents=5", "id=1", "stock=2"]);
}

#[test]
fn the_same_function_upgrades_packed_json() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    #[versioned(json, schema = 3, upgrade = upgrade)]
    struct Packed {
        id: u8,
        cents: u64,
        stock: u32,
    }
    let mut slot = Slot::holding("packed:1", &[("value", r#"{"dollars":5,"x":0}"#)]);
    let writes = slot.modify(|product: &mut Packed| product.stock -= 1).unwrap();
    assert_eq!(writes, ["_schema=3", r#"value={"id":1,"cents":500,"stock":11,"x":0}"#]);
}

#[test]
fn a_newer_or_garbled_schema_number_is_unreadable() {
    let read = |number| Slot::holding("user:1", &[("_schema", number)]).read::<Old>();
    fails(read("2"), ErrorKind::Unreadable, "a newer build wrote this record in schema 2");
    fails(read("0"), ErrorKind::Unreadable, "field `_schema`");
    fails(read("two"), ErrorKind::Unreadable, "field `_schema`");
}

#[test]
fn a_failed_upgrade_makes_the_record_unreadable() {
    let slot = Slot::holding("product:1", &[("dollars", "many")]);
    fails(slot.read::<Product>(), ErrorKind::Unreadable, "from schema 1 failed: field `dollars`");
}

#[test]
fn an_upgrade_cannot_write_bookkeeping_or_unfaithful_values() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    #[versioned(schema = 2, upgrade = meddle, counter = "version")]
    struct Meddler {
        id: u8,
    }
    fn meddle(record: &mut Upgrade) -> Result<()> {
        fails(record.set("_schema", &9), ErrorKind::InvalidInput, "reserved");
        fails(record.remove("version"), ErrorKind::InvalidInput, "reserved");
        record.set("x", &[f64::NAN])
    }
    let result = Slot::holding("meddler:1", &[("id", "1")]).read::<Meddler>();
    fails(result, ErrorKind::Unreadable, "would not read back equal");
}

/// What `migrate` writes. A second run must find nothing to do.
#[track_caller]
fn renewed<T: Versioned + Debug + PartialEq>(key: &str, fields: &[(&str, &str)]) -> Vec<String> {
    let mut slot = Slot::holding(key, fields);
    let renew = |slot: &Slot| {
        let (mut draft, value) = Draft::open::<T>("", &slot.key, &slot.record, None).unwrap();
        draft
            .patch("", &slot.key, &slot.record, &value.unwrap(), Rewrite::IfBehind, usize::MAX)
            .unwrap()
    };
    let (before, patch) = (slot.read::<T>().unwrap(), renew(&slot).unwrap_or_default());
    slot.record.apply(&patch);
    assert_eq!((slot.read::<T>().unwrap(), renew(&slot)), (before, None));
    list(patch.changes())
}

#[test]
fn renewing_stores_upgrades_aliases_and_defaults_and_nothing_else() {
    let product = renewed::<Product>("product:1", &[("id", "1"), ("dollars", "5"), ("x", "")]);
    assert_eq!(product, ["-dollars", "_schema=3", "cents=500", "stock=12"]);
    let both = [("id", "1"), ("name", "new"), ("full_name", "old"), ("visits", "1")];
    assert_eq!(renewed::<New>("user:1", &both), ["-name", "full_name=new"]);
    assert_eq!(renewed::<New>("user:1", &[("fax", "1")]), ["id=1", "visits=0"]);
    assert_eq!(renewed::<New>("user:1", &[("visits", "+1")]), [""; 0]);
}

#[test]
fn renewing_reaches_packed_json_and_flattened_members() {
    #[derive(serde::Serialize, serde::Deserialize, Clone, Debug, PartialEq)]
    struct Place {
        #[serde(alias = "town")]
        city: String,
        #[serde(default)]
        floor: u8,
    }
    #[derive(Versioned, serde::Serialize, Clone, Debug, PartialEq)]
    #[versioned(json, serde = "follow")]
    struct User {
        id: u8,
        #[serde(alias = "name")]
        full_name: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tags: Vec<u8>,
        #[serde(flatten)]
        place: Place,
    }
    let writes = renewed::<User>("user:1", &[("value", r#"{"id":1,"name":"A","town":"B","x":0}"#)]);
    assert_eq!(writes, [r#"value={"id":1,"full_name":"A","x":0,"city":"B","floor":0}"#]);
}
