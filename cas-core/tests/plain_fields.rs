//! Plain fields are cloned from a snapshot and compared with `==`. That must do what the codec does.

use std::collections::BTreeMap;

use cas_core::{ErrorKind, MemoryStore, Record, Repo, Versioned};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};

/// It is stored as its content is, and is not plain.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Opaque<V>(V);

type Same<V> = V;

/// Two keys that are updated in turn share a place among the snapshots sooner or later.
const IDS: u8 = 100;

macro_rules! entities {
    ($($name:ident: $wrap:ident $make:expr, $layout:meta;)*) => {$(
        #[derive(Versioned, Clone, Default)]
        #[versioned($layout)]
        struct $name {
            id: u8,
            number: $wrap<i64>,
            #[versioned(default)]
            flag: $wrap<bool>,
            #[versioned(alias = "words")]
            text: $wrap<Option<String>>,
            twice_optional: $wrap<Option<Option<u8>>>,
            table: $wrap<BTreeMap<String, Vec<u8>>>,
            // It is often absent, since a float has every write look for another client's spelling.
            float: $wrap<Option<f64>>,
        }

        impl Editable for $name {
            fn set(&mut self, edit: Edit) {
                match edit {
                    Edit::Id(it) => self.id = it,
                    Edit::Number(it) => self.number = $make(it),
                    Edit::Flag(it) => self.flag = $make(it),
                    Edit::Text(it) => self.text = $make(it),
                    Edit::TwiceOptional(it) => self.twice_optional = $make(it),
                    Edit::Table(it) => self.table = $make(it),
                    Edit::Float(it) => self.float = $make(it),
                }
            }

            fn show(&self) -> String {
                let Self { id, number, flag, text, twice_optional, table, float } = self;
                serde_json::json!([id, number, flag, text, twice_optional, table, float]).to_string()
            }
        }
    )*};
}

entities! {
    PlainHash: Same std::convert::identity, prefix = "it";
    OpaqueHash: Opaque Opaque, prefix = "it";
    PlainString: Same std::convert::identity, string;
    OpaqueString: Opaque Opaque, string;
}

trait Editable: for<'a> Versioned<Id<'a> = u8> + Default {
    fn set(&mut self, edit: Edit);
    fn show(&self) -> String;
}

#[derive(Clone, Debug)]
enum Edit {
    Id(u8),
    Number(i64),
    Flag(bool),
    Text(Option<String>),
    TwiceOptional(Option<Option<u8>>),
    Table(BTreeMap<String, Vec<u8>>),
    Float(Option<f64>),
}

#[derive(Clone, Debug)]
enum Step {
    Update(Vec<Edit>),
    /// Another client sets a field to this JSON, or removes it.
    Outsider(&'static str, Option<&'static str>),
}

fn step() -> impl Strategy<Value = Step> {
    let edit = prop_oneof![
        1 => (0..2u8).prop_map(Edit::Id),
        4 => (-2..2i64).prop_map(Edit::Number),
        4 => any::<bool>().prop_map(Edit::Flag),
        4 => option::of("(null|é|\"|){1,2}").prop_map(Edit::Text),
        // This passes the size of a record that has a snapshot.
        1 => Just(Edit::Text(Some("x".repeat(20_000)))),
        2 => option::of(option::of(0..2u8)).prop_map(Edit::TwiceOptional),
        4 => btree_map("[ab]", vec(0..2u8, 0..2), 0..3).prop_map(Edit::Table),
        4 => option::weighted(0.3, prop::sample::select(&[0.0, -0.0, 1.5][..])).prop_map(Edit::Float),
    ];
    let writes = &[
        ("number", Some("1.0")),
        ("number", Some("7")),
        ("flag", Some("1")),
        ("flag", None),
        ("words", Some("\"old\"")),
        ("table", Some(r#"{"b": [ 1 ], "a": []}"#)),
        ("unknown", Some("3")),
    ];
    let outsider = prop::sample::select(&writes[..]);
    prop_oneof![
        5 => vec(edit, 0..3).prop_map(Step::Update),
        1 => outsider.prop_map(|(name, value)| Step::Outsider(name, value)),
    ]
}

fn edited(record: &Record, name: &str, value: Option<&str>) -> Record {
    let Some(json) = record.as_string() else {
        let others = record.fields().filter(|(it, _)| *it != name.as_bytes());
        return others.chain(value.map(|it| (name.as_bytes(), it.as_bytes()))).collect();
    };
    let mut members: BTreeMap<&str, serde_json::Value> = serde_json::from_slice(json).unwrap();
    match value {
        Some(value) => members.insert(name, serde_json::from_str(value).unwrap()),
        None => members.remove(name),
    };
    Record::string(serde_json::to_vec_pretty(&members).unwrap())
}

/// For each step: what its closure saw last, its error, and what was stored afterwards.
type Trace = Vec<(String, Option<ErrorKind>, u64, Vec<(Vec<u8>, Vec<u8>)>)>;

#[tokio::main(flavor = "current_thread")]
async fn trace<T: Editable>(steps: &[(u8, Step)]) -> Trace {
    let (store, mut trace) = (MemoryStore::new(), Trace::new());
    let entities: Repo<T> = store.repository();
    for (id, step) in steps {
        let mut blank = T::default();
        blank.set(Edit::Id(*id));
        drop(entities.create(blank).await);
        let (mut seen, mut error) = (String::new(), None);
        let inspect = async || entities.inspect(id).await.unwrap().unwrap();
        match step {
            Step::Update(edits) => {
                let update = entities.modify(id, |entity| {
                    seen = entity.show();
                    edits.iter().for_each(|edit| entity.set(edit.clone()));
                });
                error = update.await.err().map(|error| error.kind());
            }
            Step::Outsider(name, value) => {
                let found = inspect().await;
                store.set_record(&found.key, edited(&found.record, name, *value));
            }
        }
        let record = inspect().await.record;
        let fields = record.fields().map(|(name, value)| (name.to_vec(), value.to_vec()));
        trace.push((seen, error, record.version().map_or(0, |it| it.number()), fields.collect()));
    }
    trace
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(27), failure_persistence: None, cases: 64, ..Config::default() })]

    #[test]
    fn plain_fields_give_the_values_bytes_and_refusals_that_the_codec_gives(
        steps in vec((prop_oneof![4 => Just(0), 1 => 0..IDS], step()), 1..60),
    ) {
        prop_assert_eq!(trace::<PlainHash>(&steps), trace::<OpaqueHash>(&steps));
        prop_assert_eq!(trace::<PlainString>(&steps), trace::<OpaqueString>(&steps));
    }
}

/// An update of a string stores no member that it did not change, so the gap outlasts it.
#[tokio::test]
async fn a_snapshot_does_not_hide_a_missing_field_from_a_migration() {
    let store = MemoryStore::new();
    let entities: Repo<PlainString> = store.repository();
    entities.put(PlainString::default()).await.unwrap();
    let found = entities.inspect(&0).await.unwrap().unwrap();
    store.set_record(&found.key, edited(&found.record, "flag", None));

    entities.modify(&0, |entity| entity.number = 1).await.unwrap();
    assert_eq!(entities.migrate().await.unwrap().rewritten, 1);
    let record = entities.inspect(&0).await.unwrap().unwrap().record;
    let stored: serde_json::Value = serde_json::from_slice(record.as_string().unwrap()).unwrap();
    assert_eq!(stored["flag"], false);
}
