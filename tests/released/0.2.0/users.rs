//! The requests about an indexed type, which today's tests declare in several other ways.

use cas_core::{Repository, Result, StoreHandle, Upgrade, Versioned};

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

pub async fn answer(store: &StoreHandle, words: &[&str]) -> Result<String> {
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
