//! A write touches only what changed.

use serde::ser::SerializeSeq;

use super::*;

#[test]
fn only_changed_fields_are_written() {
    let mut slot = round_trip(&ada());
    let mut modify = |change: fn(&mut Account)| slot.modify(change).unwrap();
    assert_eq!(modify(|account| account.balance += 1), ["balance=121"]);
    assert_eq!(modify(|account| account.tags.reverse()), [r#"tags=["b","a"]"#]);
    assert_eq!(modify(|account| account.email = Some("a@b".into())), ["email=a@b"]);
    assert_eq!(modify(|account| account.email = None), ["-email"]);
    assert_eq!(modify(|account| account.owner = "Ada".into()), [""; 0]);
}

#[test]
fn another_clients_spelling_is_no_change() {
    let fields = [("id", "7"), ("owner", "Ada"), ("balance", "5.0"), ("tags", r#"[ "a" ]"#)];
    let mut slot = Slot::holding("account:7", &fields);
    assert_eq!(
        slot.modify(|account: &mut Account| account.owner.push('m')).unwrap(),
        ["owner=Adam"]
    );
}

#[test]
fn any_number_of_unknown_fields_is_left_alone() {
    let mut slot = round_trip(&ada());
    (0..200).for_each(|n| slot.overwrite(&format!("other{n}"), b"x"));
    assert_eq!(slot.modify(|account: &mut Account| account.balance = 0).unwrap(), ["balance=0"]);
}

#[test]
fn the_id_cannot_change() {
    let mut slot = round_trip(&ada());
    let result = slot.modify(|account: &mut Account| account.id = 8);
    fails(result, ErrorKind::InvalidInput, "field `id` must stay");
}

#[test]
fn a_new_entity_must_have_the_id_in_its_key() {
    let mut slot = Slot::holding("account:8", &[]);
    let (draft, old) = Draft::open::<Account>("", &slot.key, &slot.record, None).unwrap();
    assert_eq!(old, None);
    fails(slot.commit(draft, &ada()), ErrorKind::InvalidInput, "must stay");
    fails(slot.commit(Draft::blind(), &ada()), ErrorKind::InvalidInput, "must stay");
}

#[test]
fn unknown_members_of_packed_json_survive_byte_for_byte() {
    let object = r#"{"x": [1e999, {}], "v": 0, "v": 1, "_version": 3, "\u0079": 0.10}"#;
    let mut slot = Slot::holding("doc:1", &[("value", object)]);
    let writes = slot.modify(|doc: &mut Doc<u8>| doc.v += 1).unwrap();
    assert_eq!(writes, [r#"value={"id":1,"v":2,"x":[1e999, {}],"y":0.10,"_version":3}"#]);
}

#[test]
fn a_blind_write_replaces_every_known_field_and_no_other() {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct User {
        id: u8,
        #[versioned(alias = "years")]
        age: u8,
        email: Option<String>,
    }
    let fields = [("years", "?"), ("email", "a@b"), ("_schema", "9"), ("other", "kept")];
    let mut slot = Slot::holding("user:1", &fields);
    slot.commit(Draft::blind(), &User { id: 1, age: 36, email: None }).unwrap();
    assert_eq!(slot.fields(), ["age=36", "id=1", "other=kept"]);
}

#[test]
fn a_blind_write_keeps_what_it_can_of_packed_json() {
    let replaced = |object| {
        let mut slot = Slot::holding("doc:1", &[("value", object)]);
        slot.commit(Draft::blind(), &Doc { id: 1, v: 2 }).unwrap();
        slot.fields()
    };
    assert_eq!(replaced(r#"{"v":"?","x":3}"#), [r#"value={"id":1,"v":2,"x":3}"#]);
    assert_eq!(replaced("{"), [r#"value={"id":1,"v":2}"#]);
}

#[test]
fn a_change_is_found_in_a_type_that_ignores_its_serializers_errors() {
    #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
    struct Careless(Vec<u8>);

    impl serde::Serialize for Careless {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut list = serializer.serialize_seq(Some(self.0.len()))?;
            self.0.iter().for_each(|item| _ = list.serialize_element(item));
            list.end()
        }
    }
    let mut slot = round_trip(&One { id: 1, v: Careless(vec![1, 2]) });
    assert_eq!(slot.modify(|it: &mut One<Careless>| it.v.0[0] = 3).unwrap(), ["v=[3,2]"]);
}
