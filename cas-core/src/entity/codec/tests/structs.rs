//! The kinds of struct that the derive accepts.

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::*;

#[test]
fn raw_identifiers_are_stored_without_their_prefix() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct HTTPRoute {
        r#id: u8,
        r#type: bool,
    }
    let slot = round_trip(&HTTPRoute { id: 1, r#type: true });
    assert_eq!(slot.key.as_str(), "http_route:1");
    assert_eq!(slot.fields(), ["id=1", "type=true"]);
}

#[test]
fn parameters_need_serde_only_where_they_are_stored() {
    #[derive(Clone, Debug, PartialEq)]
    struct Opaque;

    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct Page<I, M, const N: usize, V = u8>
    where
        V: Copy,
    {
        #[versioned(id)]
        book: I,
        #[versioned(id)]
        chapter: String,
        #[versioned(default)]
        items: Vec<V>,
        #[versioned(skip)]
        marker: PhantomData<[M; N]>,
    }
    let page =
        Page::<_, Opaque, 2> { book: 4, chapter: "x".into(), items: vec![1], marker: PhantomData };
    assert_eq!(round_trip(&page).key.as_str(), "page:4:x");
}

#[test]
fn an_entity_may_contain_itself() {
    #[derive(Versioned, Serialize, Deserialize, Clone, Debug, PartialEq)]
    struct Folder {
        id: u8,
        children: Vec<Self>,
    }
    let slot = round_trip(&Folder { id: 1, children: vec![Folder { id: 2, children: vec![] }] });
    assert_eq!(slot.fields(), [r#"children=[{"id":2,"children":[]}]"#, "id=1"]);
}

#[test]
fn skipped_fields_are_not_stored_and_read_as_their_default() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct Job {
        #[versioned(skip, default = three)]
        _tries: u8,
        id: u8,
    }
    fn three() -> u8 {
        3
    }
    let mut slot = Slot::create(&Job { _tries: 9, id: 1 }).unwrap();
    assert_eq!(slot.read::<Job>().unwrap(), Job { _tries: 3, id: 1 });
    assert_eq!(slot.modify(|job: &mut Job| job._tries = 0).unwrap(), [""; 0]);
}

#[test]
fn a_macro_can_supply_names_types_and_options() {
    macro_rules! entity {
        ($name:ident, $field:ident: $ty:ty, $prefix:expr, $core:path) => {
            #[derive(Versioned, Clone, Debug, PartialEq)]
            #[versioned(prefix = $prefix, crate = $core)]
            struct $name {
                #[versioned(id)]
                $field: $ty,
            }
        };
    }
    entity!(Tag, label: String, "t", crate);
    assert_eq!(key_of::<Tag>("", "x").unwrap(), round_trip(&Tag { label: "x".into() }).key);
}

#[test]
fn the_schema_holds_the_options() {
    #[derive(Versioned, Clone)]
    #[versioned(prefix = "s", ttl = "1h 30m")]
    struct Session {
        id: u8,
    }
    let options =
        |schema: crate::entity::Schema| (schema.prefix, schema.explicit_prefix, schema.ttl);
    assert_eq!(options(Session::SCHEMA), ("s", true, Some(Duration::from_secs(5400))));
    assert_eq!(options(Account::SCHEMA), ("account", false, None));
}

#[test]
fn a_field_handle_knows_its_name_and_place() {
    #[derive(Versioned, Clone)]
    struct Stock {
        id: u8,
        #[versioned(rename = "n")]
        count: u32,
        #[versioned(alias = "held")]
        reserved: u32,
    }
    let count = Stock::FIELDS.count;
    assert_eq!((count.name(), count.is_plain()), ("n", true));
    assert_eq!(*count.accessor()(&mut Stock { id: 1, count: 2, reserved: 3 }), 2);
    assert!(!Stock::FIELDS.reserved.is_plain() && !Doc::<u8>::FIELDS.v.is_plain());
}

/// Enough fields to be read in one pass, in an order that is not the record's.
#[derive(Versioned, Clone, Debug, Default, PartialEq)]
#[rustfmt::skip]
struct Wide {
    zebra: u8, id: u8, b: u8, a: u8, optional: Option<u8>, #[versioned(skip)] skipped: u8,
    #[versioned(alias = "old")] renamed: u8, #[versioned(rename = "0")] first: u8,
    #[versioned(default)] added: u8,
    f9: u8, f10: u8, f11: u8, f12: u8, f13: u8, f14: u8, f15: u8, f16: u8, f17: u8,
}

#[test]
fn the_derive_sorts_names_as_a_record_does() {
    let slot = Slot::create(&Wide { optional: Some(0), ..Wide::default() }).unwrap();
    let by_name = Wide::SCHEMA.by_name.iter().map(|&at| Wide::SCHEMA.fields[at].name.as_bytes());
    assert!(by_name.eq(slot.record.fields().map(|(name, _)| name)));
}

#[test]
fn a_wide_entity_reads_among_gaps_aliases_and_unknown_fields() {
    let wide = Wide { zebra: 1, b: 2, a: 3, first: 4, f9: 9, f10: 10, f17: 17, ..Wide::default() };
    let mut slot = round_trip(&wide);
    for (name, value) in [("aa", "90"), ("f100", "91"), ("", "92"), ("old", "5")] {
        slot.overwrite(name, value.as_bytes());
    }
    let mut gaps = Patch::default();
    ["added", "renamed"].into_iter().for_each(|name| gaps.remove(name));
    slot.record.apply(&gaps);
    assert_eq!(slot.read::<Wide>().unwrap(), Wide { renamed: 5, ..wide });
    assert_eq!(slot.modify(|it: &mut Wide| it.f11 = 11).unwrap(), ["added=0", "f11=11"]);
}
