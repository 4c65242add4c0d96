//! A program on release 0.2.0, which tests run beside today's code. `tests/released/build` builds it.
//!
//! It takes the URL of a server, and answers each line of its input with one line: a result, or the kind
//! of an error.

use std::io::stdin;

use cas_core::{Repository, Result, StoreHandle, Upgrade, Versioned};
use cas_redis::RedisStore;

#[derive(Versioned, Clone)]
#[versioned(prefix = "user", schema = 3, upgrade = unchanged, index(by_team = (team, due)))]
struct User {
    id: u64,
    #[versioned(unique)]
    email: String,
    team: String,
    due: Option<u64>,
}

fn unchanged(_: &mut Upgrade<'_>) -> Result<()> {
    Ok(())
}

async fn answer(store: &StoreHandle, words: &[&str]) -> Result<String> {
    let (users, number) = (store.repository::<User>(), |text: &str| text.parse::<u64>().ok());
    Ok(match *words {
        ["put", id, email, due] => {
            let (id, team) = (number(id).expect("an id"), "red".into());
            users.put(User { id, email: email.into(), team, due: number(due) }).await?;
            "ok".into()
        }
        ["delete", id] => users.delete(&number(id).expect("an id")).await?.to_string(),
        ["holder", email] => {
            let found = users.find(User::INDEXES.email.eq(email)).first().await?;
            format!("{:?}", found.map(|it| it.value.id))
        }
        ["count"] => users.find(User::INDEXES.by_team.eq("red")).count().await?.to_string(),
        ["migrate"] => users.migrate().await?.failed.to_string(),
        _ => panic!("unknown request {words:?}"),
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let store = RedisStore::connect(&std::env::args().nth(1).expect("a URL")).await?;
    for line in stdin().lines().map_while(std::io::Result::ok) {
        let answer = answer(&store, &Vec::from_iter(line.split(' '))).await;
        println!("{}", answer.unwrap_or_else(|error| format!("{:?}", error.kind())));
    }
    Ok(())
}
