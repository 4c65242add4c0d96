//! The cases, each named for the promise that it checks, and the assertions that they share.

pub mod acknowledgements;
pub mod adoption;
pub mod awaiting;
pub mod bad_input;
pub mod building;
pub mod bulk;
pub mod caching;
pub mod calls;
pub mod cancellation;
pub mod computed;
pub mod consumers;
pub mod crowds;
pub mod delays;
pub mod deploys;
pub mod evolution;
pub mod expiry;
pub mod foreign;
pub mod handles;
pub mod hooks;
pub mod increments;
pub mod indexing;
pub mod keys;
pub mod locking;
pub mod mapping;
pub mod merging;
pub mod migration;
pub mod nesting;
pub mod outbox;
pub mod outsiders;
pub mod partitions;
pub mod queries;
pub mod races;
pub mod redelivery;
pub mod requests;
pub mod scan;
pub mod serializability;
pub mod stats;
pub mod strings;
pub mod tenants;
pub mod transactions;
pub mod trusting;
pub mod turns;
pub mod unique;
pub mod unreadable;
pub mod watching;
pub mod workers;

use std::fmt::Debug;
use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, join, join_all, maybe_done, select};
use tokio::sync::Notify;

use super::entities::{Account, BANK, ID, REFUSED, Wallet, refusal};
use super::scene::{Client, Scene, patient};
use cas_core::ErrorKind::{AlreadyExists, Conflict, InvalidInput, NotFound, Unreadable};
use cas_core::{
    Change, Error, ErrorKind, Expiry, Inspection, Repository, Result, Stored, Version, Versioned,
};

const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind) {
    assert_fails_naming(result, kind, &[]);
}

#[track_caller]
fn assert_fails_naming<T: Debug>(result: Result<T>, kind: ErrorKind, culprits: &[&str]) {
    match result {
        Err(error) if error.kind() == kind => {
            let text = error.to_string();
            assert!(culprits.iter().all(|it| text.contains(it)), "{culprits:?} not all in: {text}");
        }
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// Checks that `versions` have the numbers from `first` up, each once.
#[track_caller]
fn assert_consecutive(versions: impl IntoIterator<Item = Version>, first: u64) {
    let mut numbers: Vec<_> = versions.into_iter().map(|version| version.number()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (first..).take(numbers.len()).collect::<Vec<_>>());
}

fn text<'a>(inspection: &'a Inspection, field: &str) -> Option<&'a str> {
    inspection.record.get(field).map(|bytes| str::from_utf8(bytes).expect("the field is text"))
}

/// The time to live to the nearest hour, which no test runs long enough to change.
fn hours_left(inspection: &Inspection) -> Option<u64> {
    inspection.time_to_live.map(|left| (left + HOUR / 2).as_secs() / HOUR.as_secs())
}

/// Polls `call` once, now. Behind a stalled write, it runs its closure and joins the next commit.
fn begin<F: Future>(call: F) -> impl Future<Output = F::Output> {
    let mut call = Box::pin(maybe_done(call));
    call.as_mut().now_or_never();
    async move {
        call.as_mut().await;
        call.as_mut().take_output().expect("the call is done")
    }
}

/// A place in an async closure where it can be left standing.
#[derive(Default)]
struct Breakpoint(Notify);

impl Breakpoint {
    async fn pass(&self) {
        self.0.notify_one();
        tokio::task::yield_now().await;
    }

    /// Polls `call` until it is at the breakpoint. It goes on when it is next polled.
    async fn run_to<F: Future>(&self, call: F) -> Pin<Box<F>> {
        match select(Box::pin(call), Box::pin(self.0.notified())).await {
            Either::Right(((), call)) => call,
            Either::Left(_) => panic!("the call ended before the breakpoint"),
        }
    }

    /// An async closure's body that adds 1.
    async fn deposit(&self, old: Account) -> Result<Account> {
        self.pass().await;
        Ok(old.plus(1))
    }
}
