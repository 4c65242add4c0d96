//! A unique field: no two users ever have the same e-mail address, however they race for it.

use anyhow::{Result, ensure};
use cas_core::{ErrorKind, StoreHandle, Versioned};
use cas_examples::Demo;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

const USERS: u64 = 40;
const ADDRESSES: u64 = 10;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    #[versioned(unique)]
    email: Option<String>,
}

/// Gives `email` to `user`, unless it is taken, and says whether it was free. The same commit frees
/// the user's previous address.
async fn set_email(store: &StoreHandle, user: u64, email: &str) -> cas_core::Result<bool> {
    match store.repository().modify(&user, |user: &mut User| user.email = Some(email.into())).await
    {
        Err(error) if error.kind() == ErrorKind::Duplicate => Ok(false),
        changed => changed.map(|_| true),
    }
}

pub(crate) async fn run(demo: &Demo) -> Result<()> {
    let stores = demo.stores(4).await?;
    let users = stores[0].repository::<User>();
    for id in 0..USERS {
        users.create(User { id, email: None }).await?;
    }

    // All race for half of the addresses. Then, as the winners move on, for any of them.
    for wanted in [ADDRESSES / 2, ADDRESSES] {
        let requests = (0..USERS).zip(stores.iter().cycle()).map(async |(id, store)| {
            let email = format!("name{}@example.com", id % wanted);
            set_email(store, id, &email).await.map(|free| free.then_some((id, email)))
        });
        let granted: Vec<_> = try_join_all(requests).await?.into_iter().flatten().collect();
        println!("{USERS} users asked for {wanted} addresses, and {} got one.", granted.len());
        ensure!(granted.len() as u64 >= ADDRESSES / 2, "a free address was refused to everybody");

        for (id, email) in granted {
            let holders = users.find(User::INDEXES.email.eq(&email)).stream();
            let holders: Vec<u64> = holders.map_ok(|user| user.value.id).try_collect().await?;
            ensure!(holders == [id], "{email} was granted to {id}, and is held by {holders:?}");
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("unique_email", run).await
}
