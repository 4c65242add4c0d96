//! `migrate`, against `update_many` of the same entities by their ids.

use std::time::Instant;

use anyhow::{Result, ensure};
use cas_core::{Migration, Upgrade, Versioned};
use cas_redis::RedisStore;
use memory_stats::memory_stats;

use super::{Lines, line, median};
use crate::measure::Trial;

const ENTITIES: u64 = 1_000_000;
/// The bulk methods hold all of their results, so they are given this many ids at a time.
const CHUNK: u64 = 50_000;

#[derive(Versioned, Clone)]
#[versioned(prefix = "account")]
struct Old {
    id: u64,
    owner: String,
    balance: i64,
    email: Option<String>,
    tags: Vec<String>,
}

/// Is behind in each of the three ways.
#[derive(Versioned, Clone)]
#[versioned(prefix = "account", schema = 2, upgrade = to_cents)]
struct New {
    id: u64,
    #[versioned(alias = "owner")]
    holder: String,
    cents: i64,
    email: Option<String>,
    tags: Vec<String>,
    #[versioned(default)]
    frozen: bool,
}

fn to_cents(record: &mut Upgrade) -> cas_core::Result<()> {
    record.set("cents", &(record.get::<i64>("balance")? * 100))?;
    record.remove("balance")
}

pub(super) async fn compare(trial: &Trial<'_>, rounds: usize) -> Result<Lines> {
    let connect = || RedisStore::connect(&trial.site.url);
    let chunks = || (0..ENTITIES).step_by(CHUNK as usize).map(|first| first..first + CHUNK);
    let resident = || memory_stats().map_or(0, |stats| stats.physical_mem);
    let (mut times, mut growth) = ([const { Vec::new() }; 3], 0);
    for _ in 0..rounds {
        trial.site.clear().await;
        let olds = connect().await?.repository::<Old>();
        for ids in chunks() {
            let created = olds.create_many(ids.map(account)).await;
            created.into_iter().try_for_each(|it| it.map(drop))?;
        }

        // Each step has a new store, which remembers no record.
        let (olds, started) = (connect().await?.repository::<Old>(), Instant::now());
        for ids in chunks() {
            let updated =
                olds.update_many(ids, |old| Old { balance: old.balance + 1, ..old }).await;
            updated.into_iter().try_for_each(|it| it.map(drop))?;
        }
        times[0].push(started.elapsed());

        for (times, behind) in times[1..].iter_mut().zip([ENTITIES, 0]) {
            let (news, started) = (connect().await?.repository::<New>(), Instant::now());
            let before = resident();
            // Asking for the memory takes milliseconds.
            let mut watch = |so_far: &Migration| {
                if so_far.scanned.is_multiple_of(100_000) {
                    growth = growth.max(resident().saturating_sub(before));
                }
            };
            let report = news.migrate_with(&mut watch).await?;
            times.push(started.elapsed());
            ensure!((report.rewritten, report.failed) == (behind, 0), "{report:?}");
        }
    }
    let [update, migrate, again] = times.map(median);
    let mut lines = vec![line(["1,000,000 entities", "Time", "vs `update_many`", "Memory added"])];
    let growth = format!("{} MiB", growth >> 20);
    for (name, time, memory) in [
        ("`update_many`", update, ""),
        ("`migrate`", migrate, &growth),
        ("`migrate` with nothing to do", again, ""),
    ] {
        let ratio = format!("{:.2}x", time.div_duration_f64(update));
        lines.push(line([name, &format!("{time:.1?}"), &ratio, memory]));
    }
    Ok(lines)
}

fn account(id: u64) -> Old {
    let (owner, email) = ("Ada Lovelace".into(), Some("ada@example.com".into()));
    Old { id, owner, balance: 0, email, tags: vec!["early".into(), "trusted".into()] }
}
