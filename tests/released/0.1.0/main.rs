//! Has release 0.1.0 fill an empty server, and prints what it stored as Redis commands.
//!
//! That release takes too long to build for every run of the tests, so they load `stored.txt`. To record
//! it again: `"$(tests/released/build 0.1.0)" URL >tests/released/0.1.0/stored.txt`

#[path = "../shared/fill.rs"]
mod fill;
#[path = "../shared/layouts.rs"]
mod layouts;

use std::error::Error;

use cas_core::{Change, Outbox, Repository, Settings, StoreHandle};
use cas_redis::RedisStore;
use redis::{Connection, RedisResult, cmd};

use layouts::{LASTING, Plain, Plan};

static PLANS: Outbox<Plan> = Outbox::new("plans");
static TAGGED: Outbox<Plan> = Outbox::new("plans:{acme}");

/// Publishes from a change and from a transaction, and leaves the entities as they are.
async fn publish(store: &StoreHandle, outbox: &Outbox<Plan>) -> cas_core::Result<()> {
    let customers = store.repository::<Plain>();
    customers.apply(LASTING, &mut |_| Change::keep().publish(outbox, &Plan::Free)).await?;
    let paid = store.transaction(async |tx| {
        tx.publish(outbox, &Plan::Paid { cents: 5 })?;
        tx.publish(outbox, &Plan::Paid { cents: 7 })
    });
    paid.await
}

/// Prints one command. `%`, and each byte that is not visible ASCII, is written as `%XX`.
fn print(start: &[&str], rest: &[Vec<u8>]) {
    let escape = |&byte: &u8| match byte.is_ascii_graphic() && byte != b'%' {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let words = start.iter().map(|word| word.as_bytes()).chain(rest.iter().map(Vec::as_slice));
    let words = words.map(|word| String::from_iter(word.iter().map(escape)));
    println!("{}", Vec::from_iter(words).join(" "));
}

fn print_key(server: &mut Connection, key: &str) -> RedisResult<()> {
    match &*cmd("TYPE").arg(key).query::<String>(server)? {
        "string" => print(&["SET", key], &[cmd("GET").arg(key).query(server)?]),
        "hash" => print(&["HSET", key], &cmd("HGETALL").arg(key).query::<Vec<_>>(server)?),
        "stream" => {
            let entries: Vec<redis::Value> = cmd("XRANGE").arg((key, "-", "+")).query(server)?;
            for entry in entries {
                let (id, fields): (String, Vec<Vec<u8>>) = redis::from_redis_value(entry)?;
                print(&["XADD", key, &id], &fields);
            }
        }
        other => panic!("{key} is a {other}"),
    }
    if let left @ 0.. = cmd("PTTL").arg(key).query::<i64>(server)? {
        print(&["PEXPIRE", key, &left.to_string()], &[]);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).expect("the URL of an empty server");
    let mut server = redis::Client::open(&*url)?.get_connection()?;
    assert_eq!(cmd("DBSIZE").query::<u64>(&mut server)?, 0, "the server must be empty");

    for settings in [Settings::default(), Settings::default().namespace("shop")] {
        let store = RedisStore::builder(&url).settings(settings).connect().await?;
        fill::fill(&store).await?;
        publish(&store, &PLANS).await?;
        publish(&store, &TAGGED).await?;
    }
    let mut keys: Vec<String> = cmd("KEYS").arg("*").query(&mut server)?;
    keys.sort();
    Ok(keys.iter().try_for_each(|key| print_key(&mut server, key))?)
}
