//! The promises under faults, judged by a linearizability checker.
//!
//! A `workload` calls independent stores at random and records a `history`, while a `nemesis` breaks
//! their servers and networks. The `verdict` holds that history to a sequential `model`. A `scanner`
//! must meanwhile find every entity, `watchers` must keep up, repeated `requests` must each be applied
//! once, and so must the jobs of `workers` that keep being killed. A `mirror` must end up equal
//! to the store. Consumers have two runs of their own besides:
//! through `restarts` without data, and with `long_jobs`.
//!
//! | Variable | Sets, for each topology |
//! |---|---|
//! | `FAULTS_CALLS` | the least number of answered calls |
//! | `FAULTS_COUNT` | the least number of faults, and with it the length of those two runs |
//! | `FAULTS_SEED` | the choice of calls and faults |
//!
//! `tests/long-faults` makes a long run.

mod broken;
mod cached;
mod history;
mod indexes;
mod long_jobs;
mod migration;
mod mirror;
mod model;
mod nemesis;
mod order;
mod report;
mod requests;
mod restarts;
mod run;
mod scanner;
mod strings;
mod verdict;
mod watchers;
mod workers;
mod workload;

use crate::nemesis::{Group, Shards, Standalone};
use crate::run::run;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promises_hold_on_one_server_behind_a_bad_network() {
    run::<Standalone>().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promises_hold_on_a_cluster_that_reshards_and_fails_over() {
    run::<Shards>().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promises_hold_on_a_primary_that_sentinels_replace() {
    run::<Group>().await;
}

#[tokio::test]
async fn promises_hold_through_restarts_without_data() {
    restarts::run().await;
}

#[tokio::test]
async fn promises_hold_while_jobs_are_long() {
    long_jobs::run().await;
}
