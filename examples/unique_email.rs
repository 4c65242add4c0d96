//! A unique index: no two users ever have the same e-mail address.
//!
//! An address is claimed by creating an entity whose id it is, in the transaction that gives it to
//! the user. The same transaction frees the user's previous address.

use anyhow::{Result, ensure};
use cas_core::{ErrorKind, Repository, StoreHandle, Versioned};
use cas_examples::Demo;
use futures_util::future::try_join_all;

const USERS: u64 = 40;
const ADDRESSES: u64 = 10;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    email: Option<String>,
}

#[derive(Versioned, Clone)]
struct EmailClaim {
    #[versioned(id)]
    email: String,
    user: u64,
}

/// Gives `email` to `user`, unless it is taken, and says whether it was free.
async fn set_email(store: &StoreHandle, user: u64, email: &str) -> cas_core::Result<bool> {
    let claimed = store.transaction(async |tx| {
        let old = tx.modify(&user, |user: &mut User| user.email.replace(email.into())).await?;
        if let Some(old) = old {
            tx.delete::<EmailClaim>(&old).await?;
        }
        // If this fails, so does the transaction, and the user keeps the old address.
        tx.create(EmailClaim { email: email.into(), user }).await
    });
    match claimed.await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        claimed => claimed.map(|()| true),
    }
}

/// Checks that users and claims name each other, and gives each address in use with its user.
async fn audit(store: &StoreHandle) -> Result<Vec<(String, u64)>> {
    let (users, claims) = (store.repository::<User>(), store.repository::<EmailClaim>());
    let mut held = Vec::new();
    for id in 0..USERS {
        held.extend(
            users.get(&id).await?.and_then(|user| user.value.email).map(|email| (email, id)),
        );
    }
    let mut claimed = Vec::new();
    for email in (0..ADDRESSES).map(address) {
        claimed.extend(claims.get(&email).await?.map(|claim| (email, claim.value.user)));
    }
    held.sort();
    claimed.sort();
    ensure!(held == claimed, "users hold {held:?}, but the claims are {claimed:?}");
    Ok(held)
}

fn address(number: u64) -> String {
    format!("name{number}@example.com")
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
            let email = address(id % wanted);
            set_email(store, id, &email).await.map(|free| free.then_some((email, id)))
        });
        let granted: Vec<_> = try_join_all(requests).await?.into_iter().flatten().collect();
        println!("{USERS} users asked for {wanted} addresses, and {} got one.", granted.len());

        let held = audit(&stores[0]).await?;
        ensure!(granted.iter().all(|grant| held.contains(grant)), "an address was granted twice");
        ensure!(granted.len() as u64 >= ADDRESSES / 2, "a free address was refused to everybody");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("unique_email", run).await
}
