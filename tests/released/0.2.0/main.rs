//! A program on release 0.2.0, which tests run beside today's code. `tests/released/build` builds it.
//!
//! It takes the URL of a server, `Script` or `Watch`, and the name of a [`Site`]. It answers each line
//! of its input with one line: a result, or the kind of an error.

#[path = "../shared/fill.rs"]
mod fill;
#[path = "../shared/layouts.rs"]
mod layouts;
#[path = "../shared/load.rs"]
mod load;
#[path = "../shared/shop.rs"]
mod shop;
mod users;
mod worker;

use std::io::stdin;
use std::str::FromStr;
use std::time::Duration;

use cas_core::{Delivery, Repository, Result, StoreHandle, Versioned};
use cas_redis::RedisStore;

use layouts::{Bincode, Json, Plain};
use shop::{PATIENCE, Site, Ticket};

fn number<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text} is not a number"))
}

/// The version and the value of an entity.
async fn show<T>(store: &StoreHandle, id: &str) -> Result<String>
where
    T: for<'a> Versioned<Id<'a> = str> + std::fmt::Debug,
{
    let entity = store.repository::<T>().get(id).await?.expect("the entity exists");
    Ok(format!("{} {:?}", entity.version, entity.value))
}

/// `held` is the job that was taken last.
async fn answer(
    store: &StoreHandle,
    held: &mut Option<Delivery<u64>>,
    words: &[&str],
) -> Result<String> {
    match *words {
        ["fill"] => fill::fill(store).await?,
        ["show", "plain", id] => return show::<Plain>(store, id).await,
        ["show", "json", id] => return show::<Json>(store, id).await,
        ["show", "bincode", id] => return show::<Bincode>(store, id).await,
        ["sell", show, seat, price] => {
            let (show, seat, price) = (number(show), number(seat), number(price));
            store.repository().put(Ticket { show, id: 1, seat, price }).await?;
        }
        ["publish", id] => shop::publish(store, number(id), None).await?,
        ["publish", id, millis] => {
            shop::publish(store, number(id), Some(Duration::from_millis(number(millis)))).await?;
        }
        ["take"] => return Ok(held.insert(worker::take(store).await?).id()),
        ["finish"] => shop::finish(store, held.as_ref().expect("a job was taken")).await?,
        ["work", count] => worker::work(store, number(count)).await?,
        ["bury", count] => worker::bury(store, number(count)).await?,
        ["replay", id] => worker::replay(store, number(id)).await?,
        ["once", key, id, result] => {
            return Ok(shop::count_once(store, key, number(id), number(result)).await?.to_string());
        }
        ["load", process] => {
            let results = load::run(store, number(process)).await?;
            // Nothing runs while this program waits for input, so it must hold no turn by then.
            store.close().await;
            return Ok(format!("{results:?}"));
        }
        _ => return users::answer(store, words).await,
    }
    Ok("ok".into())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, url, mode, site] = &Vec::from_iter(std::env::args())[..] else {
        panic!("expected a URL, a mode and a site");
    };
    let site = Site::ALL.into_iter().find(|it| format!("{it:?}") == *site).expect("a site");
    let builder = RedisStore::builder(url);
    let builder = if mode == "Watch" { builder.commit_with_watch() } else { builder };
    let (store, mut held) = (site.connect(builder).await?, None);
    println!("ready");
    for line in stdin().lines().map_while(std::io::Result::ok) {
        let words = Vec::from_iter(line.split(' '));
        let answer = tokio::time::timeout(PATIENCE, answer(&store, &mut held, &words)).await;
        let answer = answer.unwrap_or_else(|_| panic!("`{line}` hangs"));
        println!("{}", answer.unwrap_or_else(|error| format!("{:?}", error.kind())));
    }
    Ok(())
}
