//! Concurrent updates on a real server, by each of several contenders.
//!
//! ```text
//! cargo bench                      the main workloads
//! cargo bench -- all               every workload, and the studies
//! cargo bench -- hot spread        the workloads whose names contain one of these words
//! cargo bench -- hot recipe ifeq   the same, for the contenders with these names
//! ```
//!
//! `CAS_BENCH_ROUNDS` (3) and `CAS_BENCH_SECONDS` (1) set how often and how long each contender
//! runs each workload. The report goes to standard output, as Markdown, and a chart to the file that
//! `CAS_BENCH_CHART` names. `CAS_BENCH_CROWDS` keeps only the crowds whose names contain it.

mod account;
mod chart;
mod contender;
mod library;
mod measure;
mod options;
mod peers;
mod report;
mod schedule;
mod site;
mod studies;
mod transactional;
mod workload;

use anyhow::{Context, Result};
use tokio::runtime::Builder;

use crate::contender::{Entry, Role};
use crate::library::{
    Audited, Bincode, BincodeString, Checked, Hash, Indexed, Json, JsonString, Library, Trusting,
    Wide, WideTrusting,
};
use crate::measure::Trial;
use crate::options::Options;
use crate::peers::{IfEq, Lock, Lua, Plain, Recipe, Watch};
use crate::report::Row;
use crate::schedule::Schedule;
use crate::site::Site;
use crate::transactional::Transactional;
use crate::workload::{Operation, Workload};

fn contenders() -> Vec<Entry> {
    let indexed = |trial: &Trial| trial.workload.indexed;
    // A request key is measured against the same transaction without one.
    let once = |trial: &Trial| trial.workload.also.contains(&"once");
    // JSON in strings is measured against a loop that keeps the same.
    let json = |trial: &Trial| trial.workload.also.contains(&"json");
    let usual = move |trial: &Trial| !once(trial) && !indexed(trial) && !json(trial);
    let adds = move |trial: &Trial| trial.workload.operation.adds() && usual(trial);
    let one_key =
        move |trial: &Trial| adds(trial) && trial.workload.operation != Operation::Transfer;
    let narrow = |trial: &Trial| trial.workload.fields == account::Account::FIELDS;
    let named = |name: &'static str| move |trial: &Trial| trial.workload.also.contains(&name);
    vec![
        Entry::new("cas", Role::Unranked, Library::<Hash>::connect)
            .only_if(move |t| narrow(t) && usual(t)),
        Entry::new("cas-string", Role::Unranked, Library::<BincodeString>::connect)
            .only_if(named("string")),
        Entry::new("cas", Role::Unranked, Library::<JsonString>::connect).only_if(json),
        Entry::new("ifeq", Role::Peer, IfEq::<true>::connect)
            .only_if(move |trial| json(trial) && trial.site.has_ifeq),
        Entry::new("cas", Role::Unranked, Transactional::<true>::connect).only_if(once),
        Entry::new("transaction", Role::Peer, Transactional::<false>::connect).only_if(once),
        Entry::new("cas", Role::Unranked, Library::<Indexed>::connect).only_if(indexed),
        Entry::new("cas", Role::Unranked, Library::<Wide>::connect).only_if(move |t| !narrow(t)),
        Entry::new("cas-trusting", Role::Unranked, Library::<Trusting>::connect)
            .only_if(move |t| named("trusting")(t) && narrow(t)),
        Entry::new("cas-trusting", Role::Unranked, Library::<WideTrusting>::connect)
            .only_if(move |t| named("trusting")(t) && !narrow(t)),
        Entry::new("cas-checked", Role::Unranked, Library::<Checked>::connect)
            .only_if(named("hooks")),
        Entry::new("cas-audited", Role::Unranked, Library::<Audited>::connect)
            .only_if(named("hooks")),
        Entry::new("cas-dyn", Role::Unranked, Library::<Hash>::as_trait_object)
            .only_if(named("dyn")),
        Entry::new("cas-json", Role::Unranked, Library::<Json>::connect).only_if(named("forms")),
        Entry::new("cas-bincode", Role::Unranked, Library::<Bincode>::connect)
            .only_if(named("forms")),
        Entry::new("cas-watch", Role::Unranked, Library::<Hash>::with_watch)
            .only_if(named("forms")),
        #[cfg(feature = "tls")]
        Entry::new("cas-tls", Role::Unranked, Library::<Hash>::over_tls).only_if(named("tls")),
        Entry::new("recipe", Role::Peer, Recipe::connect)
            .only_if(move |t| one_key(t) || indexed(t)),
        Entry::new("ifeq", Role::Peer, IfEq::<false>::connect)
            .only_if(move |trial| one_key(trial) && trial.site.has_ifeq),
        Entry::new("watch", Role::Peer, Watch::connect).only_if(adds),
        Entry::new("lock", Role::Peer, Lock::connect).only_if(one_key),
        Entry::new("lua", Role::Unranked, Lua::connect).only_if(adds),
        Entry::new("plain", Role::Peer, Plain::connect)
            .only_if(|trial| !trial.workload.operation.adds()),
    ]
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this program too, but without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let options = Options::from_env(contenders())?;
    let (mut results, mut product) = (Vec::new(), String::new());
    for workload in &options.workloads {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let site = runtime.block_on(Site::start(workload));
        if results.is_empty() {
            report::print_heading(&site, &options);
        }
        let rows = compare(workload, &site, &options)?;
        report::print_table(workload, &rows);
        results.push((workload.name, rows));
        product = site.product;
    }
    if let Some(path) = std::env::var_os("CAS_BENCH_CHART") {
        std::fs::write(path, chart::svg(&product, &results)).context("cannot write the chart")?;
    }
    options.studies.iter().try_for_each(|name| study(name, &options))
}

/// Some studies need the multi-thread runtime: a slow closure has rivals in its own store only there.
fn study(name: &str, options: &Options) -> Result<()> {
    let mut runtime = if matches!(name, "cached-threads" | "crowds" | "fairness") {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    runtime.enable_all().build()?.block_on(async {
        let workload = &workload::SINGLE;
        let (site, schedule) = (&Site::start(workload).await, &Schedule::new(workload));
        let trial = Trial { workload, site, schedule, duration: options.duration };
        studies::run(name, &trial, options.rounds.get()).await
    })
}

/// Runs the contenders in turn, round after round, so that a slow spell of the machine falls on
/// all of them.
fn compare(workload: &Workload, site: &Site, options: &Options) -> Result<Vec<Row>> {
    let schedule = Schedule::new(workload);
    let trial = Trial { workload, site, schedule: &schedule, duration: options.duration };
    let entrants = options.contenders.iter().filter(|entry| entry.takes_part(&trial));
    let mut results: Vec<_> = entrants.map(|entry| (entry, Vec::new())).collect();

    for round in 1..=options.rounds.get() {
        eprintln!("{}: round {round} of {}", workload.name, options.rounds);
        for (entry, figures) in &mut results {
            let outcome = entry.run(&trial);
            figures.push(outcome.with_context(|| format!("{} on {}", entry.name, workload.name))?);
        }
    }
    Ok(results.iter().map(|(entry, figures)| Row::new(entry, figures)).collect())
}
