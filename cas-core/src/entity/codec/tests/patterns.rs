//! Keys that other clients chose.

use std::collections::HashMap;

use super::*;
use crate::entity::codec::id::owns_key;
use crate::entity::codec::{KeyKind, key_kind, refuse_misplaced, unescaped_key};

macro_rules! keyed {
    ($name:ident($($option:tt)*) { $($(#[$attr:meta])* $field:ident: $ty:ty),* }) => {
        #[derive(Versioned, Clone, Debug, PartialEq)]
        #[versioned($($option)*)]
        struct $name { $($(#[$attr])* $field: $ty,)* hits: Option<u8> }
    };
}

keyed!(Limit(key = "limit:<id>") { id: String });
keyed!(Escaped(prefix = "limit") { id: String });
keyed!(Bare(key = "<id>") { id: String });
keyed!(Pair(key = "p:<left>::<right>") { left: String, right: String });

/// The key of `entity`, from which alone its id must read back.
#[track_caller]
fn key<T: Versioned + Debug + PartialEq>(entity: T) -> String {
    let key = round_trip(&entity).key;
    assert!(owns_key::<T>("", &key), "{key}");
    assert_eq!(Slot::holding(key.as_str(), &[("x", "")]).read::<T>().unwrap(), entity);
    key.to_string()
}

#[test]
fn ids_stand_in_a_pattern_as_they_are() {
    keyed!(Note(key = "note:id.<id>") { id: String });
    keyed!(Profile(key = "member:<id>:profile") { #[versioned(id)] number: u64 });
    keyed!(Peer(key = "<host>:<port>") { host: String, port: u16 });
    keyed!(Cart(key = "cart:{<shop>}:<user>") { user: String, shop: String });

    let hits = None;
    for id in ["2001:db8::7", "https://example.org/a", "a%20b", "", "zoë\n"] {
        assert_eq!(key(Limit { id: id.into(), hits }), format!("limit:{id}"));
    }
    assert_eq!(key(Note { id: "n1".into(), hits }), "note:id.n1");
    assert_eq!(key(Profile { number: 7, hits }), "member:7:profile");
    assert_eq!(key(Bare { id: "ada".into(), hits }), "ada");
    assert_eq!(key(Peer { host: "::1".into(), port: 80, hits }), "::1:80");
    assert_eq!(key(Cart { user: "{a}".into(), shop: "org:4".into(), hits }), "cart:{org:4}:{a}");
    assert_eq!(key_of::<Cart>("app:", &("ada", "acme")).unwrap().as_str(), "app:cart:{acme}:ada");
    fails(key_of::<Cart>("", &("ada", "")), ErrorKind::InvalidInput, "must not be empty");
    fails(key_of::<Cart>("", &("ada", "a}")), ErrorKind::InvalidInput, "Cluster slot");
    for other in ["member:7", "member:07:profile", "member:x:profile", "member:7:profile:2"] {
        assert!(!owns_key::<Profile>("", &other.into()), "{other}");
    }
}

#[test]
fn an_id_that_would_be_ambiguous_choose_a_slot_or_reach_the_librarys_keys_is_refused() {
    keyed!(Raw(key = "raw:<id>") { id: serde_bytes::ByteBuf });
    let refused = |key, words| fails(key, ErrorKind::InvalidInput, words);
    refused(key_of::<Pair>("", &("a::b", "c")), "`left` of `p:<left>::<right>` holds the text");
    refused(key_of::<Pair>("", &("a:", "c")), "ambiguous");
    refused(key_of::<Limit>("", "{a}"), "Cluster slot");
    refused(key_of::<Bare>("app:", "_cas:turns"), "reserved");
    refused(key_of::<Bare>("", "_scope:acme:limit:1"), "reserved");
    refused(key_of::<Raw>("", &vec![0xff].into()), "UTF-8");
    refused(key_of::<Limit>("", &"x".repeat(1019)), "limit of 1024");
    assert!(!owns_key::<Bare>("", &"_scope:acme:x".into()));
}

#[test]
fn random_ids_are_refused_or_get_keys_of_their_own() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut seen = HashMap::new();
    for _ in 0..5000 {
        let mut text =
            || (0..rng.u8(..5)).map(|_| rng.choice([':', ':', 'a', 'é', '{']).unwrap()).collect();
        let pair = Pair { left: text(), right: text(), hits: None };
        if key_of::<Pair>("", pair.id().borrow()).is_ok() {
            assert_eq!(*seen.entry(key(pair.clone())).or_insert(pair.clone()), pair);
        }
    }
    assert!(seen.len() > 300, "only {} ids were accepted", seen.len());
    assert!(seen.keys().all(|key| !key.contains('{')));
}

#[test]
fn an_id_that_only_ends_the_key_contradicts_it() {
    let slot = Slot::holding("b:a", &[("id", "a")]);
    fails(slot.read::<Bare>(), ErrorKind::Unreadable, "is not the id in the key");
}

/// What a scan makes of a hash.
fn scanned<T: Versioned>(key: &str, fields: &[(&str, &str)]) -> Result<bool> {
    let Slot { key, record } = Slot::holding(key, fields);
    key_kind::<T>("", &key).admits::<T>("", &key, &record)
}

#[test]
fn an_entity_under_its_unescaped_key_is_reported_and_a_sibling_is_not() {
    keyed!(Packed(prefix = "limit", json) { id: String });
    let advice = r#"`#[versioned(key = "limit:<id>")]`"#;
    for id in ["2001:db8::7", "https://example.org/a", "a%20b", "{a}"] {
        let theirs = unescaped_key::<Escaped>("", &key_of::<Escaped>("", id).unwrap()).unwrap();
        assert_eq!(theirs.as_str(), format!("limit:{id}"));
        fails(scanned::<Escaped>(theirs.as_str(), &[("id", id)]), ErrorKind::Configuration, advice);
        let object = format!(r#"{{"id":"{id}"}}"#);
        fails(
            scanned::<Packed>(theirs.as_str(), &[("value", &object)]),
            ErrorKind::Configuration,
            advice,
        );
    }
    assert_eq!(unescaped_key::<Escaped>("100%:", &"100%:limit:a".into()), None);
    for sibling in [&[("id", "7"), ("hits", "1")][..], &[("hits", "1")]] {
        let Slot { key, record } = Slot::holding("limit:7:counters", sibling);
        refuse_misplaced::<Escaped>("", &key, &record).unwrap();
        assert!(!scanned::<Escaped>(key.as_str(), sibling).unwrap());
    }
    assert_eq!(key_kind::<Account>("", &"account:7:counters".into()), KeyKind::None);
    fails(
        scanned::<Account>("account:007", &[("id", "007")]),
        ErrorKind::Configuration,
        "`#[versioned(key",
    );
}

#[test]
fn a_pattern_passes_over_siblings_whose_keys_it_could_spell() {
    assert!(scanned::<Limit>("limit:::1", &[("id", "::1")]).unwrap());
    assert!(scanned::<Limit>("limit:::1", &[("hits", "1")]).unwrap());
    assert!(scanned::<Limit>("limit:::1", &[("Hits", "1")]).unwrap());
    assert!(!scanned::<Limit>("limit:7:counters", &[("id", "7"), ("hits", "1")]).unwrap());
    assert!(!scanned::<Limit>("limit:7:counters", &[("views", "1")]).unwrap());
}
