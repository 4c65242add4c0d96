//! Transfers between accounts: no money appears or vanishes, and a request is safe to repeat.
//!
//! Each request key is recorded in the transaction that moves its money. So a client that crashed, or
//! was told `OutcomeUnknown`, sends it again and gets the first answer. Here all are sent twice.

use anyhow::{Result, ensure};
use cas_core::{StoreHandle, Versioned};
use cas_examples::Demo;
use futures_util::future::{try_join, try_join_all};

const ACCOUNTS: u64 = 10;
const OPENING_BALANCE: i64 = 100;
const TELLERS: u64 = 8;
const REQUESTS_EACH: u64 = 25;

#[derive(Versioned, Clone)]
struct Account {
    id: u64,
    balance: i64,
}

#[derive(Clone, Copy)]
struct Request {
    id: u64,
    from: u64,
    to: u64,
    amount: i64,
}

/// Moves the money if there is enough, and says whether there was.
async fn transfer(store: &StoreHandle, request: Request) -> cas_core::Result<bool> {
    let Request { id, from, to, amount } = request;
    store
        .transaction_once(format!("transfer-{id}"), async |tx| {
            let paid = tx.modify(&from, |payer: &mut Account| payer.withdraw(amount)).await?;
            if paid {
                tx.modify(&to, |payee: &mut Account| payee.balance += amount).await?;
            }
            Ok(paid)
        })
        .await
}

impl Account {
    fn withdraw(&mut self, amount: i64) -> bool {
        let covered = self.balance >= amount;
        if covered {
            self.balance -= amount;
        }
        covered
    }
}

/// Every balance, as of one moment.
async fn balances(store: &StoreHandle) -> cas_core::Result<Vec<i64>> {
    store
        .transaction(async |tx| {
            let read = async |id| tx.modify(&id, |account: &mut Account| account.balance).await;
            try_join_all((0..ACCOUNTS).map(read)).await
        })
        .await
}

/// Sends random requests through two stores at once, audits the bank, and gives the paid ones.
async fn teller(number: u64, stores: &[StoreHandle]) -> Result<Vec<Request>> {
    let mut paid = Vec::new();
    for id in number * REQUESTS_EACH..(number + 1) * REQUESTS_EACH {
        let [from, to] = [(); 2].map(|()| fastrand::u64(..ACCOUNTS));
        let request = Request { id, from, to, amount: fastrand::i64(1..=OPENING_BALANCE) };
        let (first, second) =
            try_join(transfer(&stores[0], request), transfer(&stores[1], request)).await?;
        ensure!(first == second, "request {id} got two different answers");
        paid.extend(first.then_some(request));

        let total: i64 = balances(&stores[0]).await?.iter().sum();
        ensure!(total == ACCOUNTS as i64 * OPENING_BALANCE, "the total became {total}");
    }
    Ok(paid)
}

pub(crate) async fn run(demo: &Demo) -> Result<()> {
    let stores = demo.stores(2).await?;
    let accounts = stores[0].repository::<Account>();
    for id in 0..ACCOUNTS {
        accounts.create(Account { id, balance: OPENING_BALANCE }).await?;
    }

    let paid = try_join_all((0..TELLERS).map(|number| teller(number, &stores))).await?.concat();

    let mut expected = vec![OPENING_BALANCE; ACCOUNTS as usize];
    for request in &paid {
        expected[request.from as usize] -= request.amount;
        expected[request.to as usize] += request.amount;
    }
    let stored = balances(&stores[0]).await?;
    println!("{} requests, each sent twice: {} paid.", TELLERS * REQUESTS_EACH, paid.len());
    println!("Balances: {stored:?}, in total {}.", stored.iter().sum::<i64>());
    ensure!(stored == expected, "paying each request once would give {expected:?}");
    ensure!(stored.iter().all(|balance| *balance >= 0), "an account is overdrawn");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("bank_transfer", run).await
}
