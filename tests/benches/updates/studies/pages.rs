//! A page of 20 by index, against `ZRANGE` and then pipelined `HGETALL`s of the same hashes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cas_core::{Repository, Settings, Versioned};
use cas_redis::RedisStore;
use futures_util::future::try_join_all;

use super::{Lines, line};
use crate::account::Account;
use crate::library::{Indexed, Layout};
use crate::measure::Trial;
use crate::peers::Plain;
use crate::report::with_commas;

const PAGE: usize = 20;
const CHUNK: u64 = 10_000;
const PARTITIONS: u32 = 16;

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let heading =
        ["Entities", "Tasks", "By hand", "cas", "Ratio", "`dyn`", "`count`", "16 partitions"];
    let (mut lines, server) = (vec![line(heading)], trial.site.server());
    let mut sizes = String::new();
    for entities in [10_000, 1_000_000] {
        trial.site.clear().await;
        let connect = |settings| RedisStore::builder(&trial.site.url).settings(settings).connect();
        let repo = connect(Settings::default()).await?.repository::<Indexed>();
        let parted = Settings::default().namespace("parted").partitions(PARTITIONS);
        let parted = connect(parted).await?.repository::<Indexed>();
        let shared: Arc<dyn Repository<Indexed>> = Arc::new(repo.clone());
        let plain = Plain::connect(trial).await?;
        for first in (0..entities).step_by(CHUNK as usize) {
            let account = |id| Account { balance: id as i64, ..Account::new(id, trial.workload) };
            let accounts: Vec<_> = (first..first + CHUNK).map(account).collect();
            plain.index(&accounts).await?;
            for repo in [&repo, &parted] {
                let created = repo.create_many(accounts.iter().cloned().map(Indexed::new)).await;
                created.into_iter().try_for_each(|it| it.map(drop))?;
            }
        }

        let selection = |least: i64| Indexed::INDEXES.by_balance.range(least..);
        let turn = async |way: usize| {
            let least = fastrand::i64(0..entities as i64 - PAGE as i64);
            let found = match way {
                0 => plain.page(least, PAGE).await?.len(),
                1 => repo.find(selection(least)).page(PAGE).await?.items.len(),
                2 => shared.find(selection(least)).page(PAGE).await?.items.len(),
                3 => (repo.find(selection(least)).count().await? as usize).min(PAGE),
                _ => parted.find(selection(least)).page(PAGE).await?.items.len(),
            };
            ensure!(found == PAGE, "a page has {found} accounts");
            Ok(())
        };
        for tasks in [1, 64] {
            let mut rates = [const { Vec::new() }; 5];
            for _ in 0..rounds {
                for (way, rates) in rates.iter_mut().enumerate() {
                    rates.push(rate(tasks, trial.duration, || turn(way)).await?);
                }
            }
            let rates = rates.map(|mut rates| *rates.select_nth_unstable(rounds / 2).1);
            let [by_hand, cas, shared, count, parted] = rates.map(with_commas);
            let ratio = format!("{:.2}x", rates[1] as f64 / rates[0] as f64);
            let (entities, tasks) = (with_commas(entities), tasks.to_string());
            lines.push(line([&entities, &tasks, &by_hand, &cas, &ratio, &shared, &count, &parted]));
        }

        let mut bytes = Vec::new();
        for key in ["_cas:entries:account:<id>", "_cas:owners:account:<id>", "accounts-by-balance"]
        {
            bytes.push(
                server.query::<u64>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]).await / entities,
            );
        }
        sizes =
            format!("An entry takes {} + {} bytes, and {} by hand.", bytes[0], bytes[1], bytes[2]);
    }
    println!("{sizes}\n");
    Ok(lines)
}

/// Calls a second, with `tasks` of them under way at a time.
async fn rate<F>(tasks: usize, duration: Duration, call: impl Fn() -> F) -> Result<u64>
where
    F: Future<Output = Result<()>>,
{
    let started = Instant::now();
    let repeat = async |_| {
        let mut calls = 0;
        while started.elapsed() < duration {
            call().await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    let calls: u64 = try_join_all((0..tasks).map(repeat)).await?.iter().sum();
    Ok((calls as f64 / started.elapsed().as_secs_f64()) as u64)
}
