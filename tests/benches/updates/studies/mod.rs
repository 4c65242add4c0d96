//! Measurements that are not races between contenders.

mod bulk;
mod cached;
mod consume;
mod crowds;
mod fairness;
mod footprint;
mod instructions;
mod migration;
mod notice;
mod pages;
mod scaling;
mod workers;

use std::time::Duration;

use anyhow::Result;

use crate::measure::Trial;

pub(crate) const NAMES: &[&str] = &[
    "bulk",
    "cached",
    "cached-threads",
    "consume",
    "crowds",
    "fairness",
    "footprint",
    "instructions",
    "migration",
    "notice",
    "pages",
    "scaling",
    "workers",
];

/// Runs the study called `name`, and prints its table.
pub(crate) async fn run(name: &str, trial: &Trial<'_>, rounds: usize) -> Result<()> {
    trial.site.clear().await;
    let lines = match name {
        "bulk" => bulk::compare(trial, rounds).await?,
        "cached" | "cached-threads" => cached::compare(trial, rounds).await?,
        "consume" => consume::compare(trial, rounds).await?,
        "crowds" => crowds::compare(trial, rounds).await?,
        "fairness" => fairness::measure(trial).await?,
        "instructions" => instructions::count().await?,
        "migration" => migration::compare(trial, rounds).await?,
        "notice" => notice::measure(trial, rounds).await?,
        "pages" => pages::compare(trial, rounds).await?,
        "scaling" => scaling::measure(trial, rounds).await?,
        "workers" => workers::compare(trial, rounds).await?,
        _ => footprint::measure(trial).await?,
    };
    println!("### {name}\n\n{}", crate::report::table(lines));
    Ok(())
}

type Lines = Vec<Vec<String>>;

fn line<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).to_vec()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
