//! Thousands of buyers, on several independent stores, compete for the stock of one product.
//!
//! A purchase takes a unit and publishes a message in one commit. The workers in `orders.rs` store the
//! orders at their own pace, and put the units of unpaid ones back. Nothing is oversold or lost.

mod orders;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cas_core::{Change, Repo, Stats, StoreHandle, Versioned};
use cas_examples::Demo;
use futures_util::TryStreamExt;
use tokio::task::JoinSet;

use self::orders::{Order, OrderId, PURCHASES, State};

const STORES: usize = 4;
const PRODUCT: &str = "sneakers";

/// How often each buyer tries to buy a unit.
const TRIES: u32 = 20;

#[derive(Versioned, Clone)]
struct Stock {
    #[versioned(id)]
    product: String,
    // Signed, so that overselling would show.
    left: i64,
}

enum NoSale {
    SoldOut,
    Failed(cas_core::Error),
}

impl From<cas_core::Error> for NoSale {
    fn from(error: cas_core::Error) -> Self {
        Self::Failed(error)
    }
}

/// Takes one unit and publishes `order`, both or neither.
async fn buy(stock: &Repo<Stock>, order: OrderId) -> Result<(), NoSale> {
    let take_one = |old: Option<Stock>| {
        let old = old.filter(|stock| stock.left > 0).ok_or(NoSale::SoldOut)?;
        Ok(Change::write(Stock { left: old.left - 1, ..old }).publish(&PURCHASES, &order))
    };
    stock.try_apply(PRODUCT, take_one).await.map(drop)
}

/// One buyer's tries. Gives the number of units that the buyer got.
async fn shop(stock: Repo<Stock>, buyer: u32) -> cas_core::Result<i64> {
    let mut bought = 0;
    for number in 0..TRIES {
        match buy(&stock, (buyer, number)).await {
            Ok(()) => bought += 1,
            Err(NoSale::SoldOut) => {}
            Err(NoSale::Failed(error)) => return Err(error),
        }
    }
    Ok(bought)
}

async fn units_left(stock: &Repo<Stock>) -> Result<i64> {
    Ok(stock.get(PRODUCT).await?.context("the product is gone")?.value.left)
}

/// Lets every buyer loose at once, shows progress, and gives the number of units that they got.
async fn sell(stores: &[StoreHandle], watched: &Repo<Stock>, buyers: u32) -> Result<i64> {
    let mut crowd: JoinSet<_> = (0..buyers)
        .zip(stores.iter().cycle())
        .map(|(buyer, store)| shop(store.repository(), buyer))
        .collect();
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    let mut sold = 0;
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                println!("{:>9} units left, {} buyers shopping", units_left(watched).await?, crowd.len());
            }
            finished = crowd.join_next() => match finished {
                Some(bought) => sold += bought??,
                None => return Ok(sold),
            },
        }
    }
}

pub(crate) async fn run(demo: &Demo, buyers: u32, units: i64) -> Result<()> {
    let (office, stores) = (demo.store().await?, demo.stores(STORES).await?);
    let stock = office.repository::<Stock>();
    stock.create(Stock { product: PRODUCT.into(), left: units }).await?;
    let tries = i64::from(buyers * TRIES);
    println!("{buyers} buyers on {STORES} stores want {tries} units. There are {units}.\n");

    let sale = async {
        let started = Instant::now();
        let sold = sell(&stores, &stock, buyers).await?;
        let elapsed = started.elapsed();
        orders::settled(&office).await?;
        anyhow::Ok((sold, elapsed))
    };
    let (sold, elapsed) = tokio::select! {
        sale = sale => sale?,
        stopped = orders::work(&office) => bail!("the workers stopped: {stopped:?}"),
    };

    let orders: Vec<_> = office.repository::<Order>().scan().try_collect().await?;
    let count = |state| orders.iter().filter(|order| order.value.state == state).count() as i64;
    let (paid, lapsed, left) =
        (count(State::Paid), count(State::Lapsed), units_left(&stock).await?);
    let stats: Stats = stores.iter().map(StoreHandle::stats).sum();
    println!("\nsold        {sold}");
    println!("refused     {}", tries - sold);
    println!("paid        {paid}");
    println!("lapsed      {lapsed}");
    println!("left        {left}");
    println!("updates/s   {:.0}", stats.updates as f64 / elapsed.as_secs_f64());
    println!("commits     {}", stats.commits);
    println!("retry rate  {:.2}", stats.retry_rate());
    ensure!(sold >= units && lapsed > 0, "the sale should have sold out, and some orders lapsed");
    ensure!(paid + lapsed == sold, "every purchase should have one order, paid or lapsed");
    ensure!(left >= 0 && paid + left == units, "every unit should be paid for or in stock");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    cas_examples::run("flash_sale", async |demo| run(demo, 4_000, 50_000).await).await
}
