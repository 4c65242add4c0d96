//! Real clients in other languages, on the same keys.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use cas_core::{Repo, Versioned};
use cas_tests::{Server, eventually};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::formats::Separator;
use serde_with::{As, BoolFromInt, StringWithSeparator, TimestampSecondsWithFrac, serde_as};

use super::rig::*;

in_both_modes!(
    racing_redis_py_and_the_classic_script_loses_nothing,
    hashes_from_redis_py_and_redis_cli_are_read_and_adopted,
    redis_om_and_redis_py_read_what_we_make_of_their_hashes,
);

pub fn python(program: &str, server: &Server) -> Command {
    let mut python = Command::new(std::env::var_os("CAS_TEST_PYTHON").unwrap_or("python3".into()));
    python.args(["-c", program, &server.url()]);
    python
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

/// Closes the program's input, and gives its output.
pub fn finish(program: Child) -> String {
    let output = program.wait_with_output().unwrap();
    assert!(output.status.success(), "the client failed; `tests/run` installs it");
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(json, counter = "version")]
struct Tally {
    id: u64,
    rust: u64,
    python: u64,
}

/// Adds 1 to `rust`, and gives `python`.
async fn add_one(tallies: &Repo<Tally>, id: u64) -> cas_core::Result<u64> {
    let add = |old: Option<Tally>| {
        let old = old.unwrap_or(Tally { id, rust: 0, python: 0 });
        Tally { rust: old.rust + 1, ..old }
    };
    Ok(tallies.upsert_with(&id, add).await?.value.python)
}

async fn racing_redis_py_and_the_classic_script_loses_nothing(mode: Mode) {
    let server = Server::start().await;
    let tallies = mode.connect(&server.url()).await.repository::<Tally>();
    // The library creates one key and Python the other.
    add_one(&tallies, 1).await.unwrap();
    let mut rival = spawn(python(include_str!("classic.py"), &server).args(["tally:1", "tally:2"]));
    eventually("Python is under way", || {
        assert!(rival.try_wait().unwrap().is_none(), "`tests/run` installs redis-py");
        async { tallies.get(&2).await.unwrap().is_some() }
    })
    .await;
    add_one(&tallies, 2).await.unwrap();

    let (mut rust, mut seen) = (1, 0);
    while rust < 100 || seen < 50 || tallies.stats().conflicts < 5 {
        assert!(rival.try_wait().unwrap().is_none(), "Python failed");
        seen = try_join_all([1, 2, 1, 2].map(|id| add_one(&tallies, id))).await.unwrap()[0];
        rust += 2;
    }
    let python = finish(rival).trim().parse().unwrap();
    for id in [1, 2] {
        assert_eq!(tallies.get(&id).await.unwrap().unwrap().value, Tally { id, rust, python });
        let counter = &hash(&server, &format!("tally:{id}")).await["version"];
        assert_eq!(*counter, (rust + python).to_string());
    }
}

async fn hashes_from_redis_py_and_redis_cli_are_read_and_adopted(mode: Mode) {
    #[derive(Versioned, Clone, Debug, PartialEq)]
    struct User {
        id: u64,
        name: String,
        score: f64,
        active: bool,
        tags: Vec<String>,
    }
    const WRITE: &str = "
import json, sys, redis
redis.Redis.from_url(sys.argv[1]).hset('user:1', mapping={
    'id': 1, 'name': 'Zo\\u00eb', 'score': 1.5, 'active': str(True), 'tags': json.dumps(['a', 'b']),
    'other': 'kept'})";

    let server = Server::start().await;
    finish(spawn(&mut python(WRITE, &server)));
    let write = r#"HSET user:2 id 2 name Zoë score 1.5 active 1 tags ["a","b"] other kept"#;
    finish(spawn(Command::new("redis-cli").args(["-u", &server.url()]).args(write.split(' '))));

    let users = mode.connect(&server.url()).await.repository::<User>();
    for id in [1, 2] {
        let tags = vec!["a".into(), "b".into()];
        let expected = User { id, name: "Zoë".into(), score: 1.5, active: true, tags };
        let found = users.get(&id).await.unwrap().unwrap();
        assert_eq!((&found.value, found.version.number()), (&expected, 0));

        let key = format!("user:{id}");
        let mut fields = hash(&server, &key).await;
        let changed = User { score: 2.5, ..expected };
        let adopted = users.compare_and_swap(&found.version, changed).await.unwrap();
        assert_eq!(adopted.version.number(), 1);
        fields.insert("score".into(), "2.5".into());
        let mut stored = hash(&server, &key).await;
        assert!(stored.remove("_version").unwrap().starts_with("1-"));
        assert_eq!(stored, fields);
    }
}

#[serde_as]
#[derive(Versioned, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[versioned(serde = "follow", key = ":shop.Customer:<pk>")]
#[serde(rename_all = "camelCase")]
struct Customer {
    pk: String,
    full_name: String,
    #[serde(default)]
    credit_cents: i64,
    live: bool,
    rate: Decimal,
    #[serde_as(as = "TimestampSecondsWithFrac<String>")]
    joined: SystemTime,
    age: Option<u8>,
}

#[derive(Versioned, Clone, Debug, PartialEq)]
#[versioned(key = "limit:<id>")]
struct Limit {
    id: String,
    #[versioned(with = As::<BoolFromInt>)]
    blocked: bool,
    #[versioned(with = As::<StringWithSeparator<Pipe, String>>)]
    paths: Vec<String>,
    prices: Vec<Decimal>,
    burst: Option<u32>,
}

struct Pipe;

impl Separator for Pipe {
    fn separator() -> &'static str {
        "|"
    }
}

async fn redis_om_and_redis_py_read_what_we_make_of_their_hashes(mode: Mode) {
    let server = Server::start().await;
    let service = |command| finish(spawn(python(include_str!("mappers.py"), &server).arg(command)));
    let decimal = |text: &str| text.parse::<Decimal>().unwrap();
    service("write");
    let store = mode.connect(&server.url()).await;
    let (customers, limits) = (store.repository::<Customer>(), store.repository::<Limit>());

    let zoe = Customer {
        pk: "org:1".into(),
        full_name: "Zoë".into(),
        credit_cents: 500,
        live: true,
        rate: decimal("19.9"),
        joined: SystemTime::UNIX_EPOCH + Duration::from_millis(1_930_384_800_250),
        age: None,
    };
    let scanned: Vec<_> = customers.scan().map_ok(|it| it.value).try_collect().await.unwrap();
    assert_eq!(scanned, std::slice::from_ref(&zoe));
    let later = zoe.joined + Duration::from_millis(250);
    let change = |old| Customer { credit_cents: 400, live: false, joined: later, ..old };
    customers.update_with("org:1", change).await.unwrap();
    assert_eq!(hash(&server, ":shop.Customer:org:1").await["live"], "0");
    customers.create(Customer { pk: "org:2".into(), age: Some(36), ..zoe }).await.unwrap();

    let lift = limits.modify("2001:db8::7", |limit| {
        assert_eq!((limit.blocked, limit.burst), (true, None));
        limit.blocked = false;
        limit.paths.push("c".into());
        limit.prices.push(decimal("0.10"));
    });
    lift.await.unwrap();

    let customer = |pk, cents, live, joined, age: Option<u8>| {
        json!({ "pk": pk, "fullName": "Zoë", "creditCents": cents, "live": live, "rate": "19.9",
                "joined": joined, "age": age })
    };
    let expected = json!([
        [
            customer("org:1", 400, false, "2031-03-04T10:00:00.500000Z", None),
            customer("org:2", 500, true, "2031-03-04T10:00:00.250000Z", Some(36)),
        ],
        [["limit:2001:db8::7", 0, ["a", "b", "c"], "1234567910.123456789"]],
    ]);
    assert_eq!(serde_json::from_str::<Value>(&service("read")).unwrap(), expected);
}
