//! Sending script calls until each is answered.
//!
//! A call that may have reached the server is *in doubt*. From then on it is sent again with the same
//! stamps, and only its receipt, or the evidence of its keys, can settle it: a rejection speaks for one
//! sending.

use std::mem;
use std::sync::atomic::Ordering;

use cas_core::backend::Step;
use cas_core::{Error, Key, Result};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::errors::{overdue, unknown};
use super::evidence::Deliverable;
use super::precheck::{Precheck, Staged, large_steps, precheck, staged};
use super::receipt::{NO_RECEIPT, Receipt, Stamp, new_stamp};
use super::script::{self, Answer, Envelope, MOST_KEYS};
use super::time::pause;
use super::{RequestBatch, replicated};
use crate::client::errors::Undelivered;
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::Node;

/// The requests of a batch that share a slot.
pub(super) struct ScriptCall<'a> {
    /// Places in the batch.
    pub places: Vec<usize>,
    deadline: Instant,
    pub receipt: Receipt,
    stamp: Stamp,
    pub in_doubt: bool,
    pub with_source: bool,
    /// How often its receipt has had to be opened.
    pub openings: u32,
    /// The steps to [`precheck`], until that has been tried.
    pub large_steps: Vec<&'a Step>,
    /// Why the last sending settled nothing.
    pub setback: Option<Error>,
}

/// What is left to do, and what is known.
pub(super) struct Ledger<'a, T> {
    pub open: Vec<ScriptCall<'a>>,
    pub outcomes: Vec<Option<Result<T>>>,
}

/// The replies to a pipeline of script calls, and for one call in a transaction, how many strings were
/// staged before it.
type Sent = Result<(Replies, Option<usize>), Undelivered>;

impl<'a, R: Deliverable> RequestBatch<'a, R> {
    pub(super) async fn deliver(&self) -> Vec<Result<R::Outcome>> {
        let outcomes = self.requests.iter().map(|_| None).collect();
        let mut ledger = Ledger { open: Vec::new(), outcomes };
        self.open_calls(&mut ledger).await;
        for tries in 1.. {
            let now = Instant::now();
            let late: Vec<_> = ledger.open.extract_if(.., |call| call.deadline <= now).collect();
            late.into_iter().for_each(|call| self.give_up(call, &mut ledger));
            self.round(&mut ledger).await;
            match ledger.open.iter().map(|call| call.deadline).min() {
                Some(deadline) => pause(tries, deadline).await,
                None => break,
            }
        }
        ledger.outcomes.into_iter().map(|outcome| outcome.expect("no call is open")).collect()
    }

    /// Opens a call for the requests of each slot, or several if one command would be too long.
    async fn open_calls(&self, ledger: &mut Ledger<'a, R::Outcome>) {
        let slots: Vec<u16> =
            self.requests.iter().map(|it| self.topology.slot_of(it.key())).collect();
        let mut places: Vec<usize> = (0..slots.len()).collect();
        places.sort_by_key(|&place| slots[place]);
        let (mut first, mut keys) = (0, 0);
        for end in 1..=places.len() {
            let (place, next) = (places[end - 1], places.get(end).copied());
            keys += script::most_keys(&self.requests[place]);
            let has_room = |next| keys + script::most_keys(&self.requests[next]) <= MOST_KEYS;
            if next.is_some_and(|next| slots[next] == slots[place] && has_room(next)) {
                continue;
            }
            // Only a request that is alone in its call can have too many keys.
            let (request, capacity) = (&self.requests[place], &self.committer.capacity);
            if keys > MOST_KEYS
                && script::distinct_keys(request) > MOST_KEYS
                && let Err(error) =
                    Box::pin(capacity.admit_long_command(self.topology, request.key())).await
            {
                ledger.outcomes[place] = Some(Err(error));
            } else {
                ledger.open.push(self.call_in(slots[place], places[first..end].to_vec()));
            }
            (first, keys) = (end, 0);
        }
    }

    pub(super) fn call(&self, places: Vec<usize>) -> ScriptCall<'a> {
        self.call_in(self.topology.slot_of(self.requests[places[0]].key()), places)
    }

    fn call_in(&self, slot: u16, places: Vec<usize>) -> ScriptCall<'a> {
        let requests = || places.iter().map(|&place| &self.requests[place]);
        let may_precheck = self.committer.may_precheck.load(Ordering::Relaxed);
        let steps = requests().flat_map(R::checked_steps).filter(|_| may_precheck);
        ScriptCall {
            deadline: requests()
                .map(|it| it.sending().deadline)
                .max()
                .expect("a call has a request"),
            large_steps: large_steps(steps),
            places,
            receipt: self.committer.receipts.take(slot),
            stamp: new_stamp(),
            in_doubt: false,
            with_source: false,
            openings: 0,
            setback: None,
        }
    }

    pub(super) fn requests_of<'c>(
        &'c self,
        call: &'c ScriptCall<'_>,
    ) -> impl Iterator<Item = &'c R> + Clone {
        call.places.iter().map(|&place| &self.requests[place])
    }

    /// Sends every open call once: those with large records each by itself, the rest in one pipeline.
    async fn round(&self, ledger: &mut Ledger<'a, R::Outcome>) {
        let mut calls = mem::take(&mut ledger.open);
        // They were batched by shard. One that has since gone to another is refused, and if it is in
        // doubt, its own node is chosen in a later round.
        let Some(any) = fastrand::choice(&calls) else { return };
        let node = self.topology.node(any.receipt.slot);
        let is_large = |call: &mut ScriptCall<'_>| {
            !call.large_steps.is_empty() && !call.in_doubt && call.receipt.stamp.is_some()
        };
        let large: Vec<_> = calls.extract_if(.., is_large).collect();
        if !calls.is_empty() {
            let sent = self.send(&node, &calls).await;
            self.take_replies(&node, calls, sent, ledger).await;
        }
        if !large.is_empty() {
            let sendings: Vec<_> = large.iter().map(|call| self.send_large(&node, call)).collect();
            let sent = join_all(sendings).await;
            for (call, sent) in large.into_iter().zip(sent) {
                Box::pin(self.take_replies(&node, vec![call], sent, ledger)).await;
            }
        }
    }

    async fn send(&self, node: &Node, calls: &[ScriptCall<'_>]) -> Sent {
        // `WAIT` blocks its connection, and covers only what was written on it.
        let mut link = match self.replicas {
            0 => node.shared().await?,
            _ => Box::pin(node.private()).await?,
        };
        let mut commands = Commands::with_capacity(384 * calls.len() + 224 * self.requests.len());
        calls.iter().for_each(|call| self.write_call(&mut commands, call, &[], &[]));
        let blocks_for = self.await_replicas(&mut commands);
        Ok((link.send(commands, blocks_for).await?, None))
    }

    async fn send_large(&self, node: &Node, call: &ScriptCall<'_>) -> Sent {
        let mut link = node.private().await?;
        let honours_watch = self.committer.keyspace.honours_watch(self.topology, &mut link).await;
        let prechecked =
            match honours_watch.map_err(|error| Undelivered { error, maybe_sent: false })? {
                Some(false) => Precheck::Unsupported,
                // This also finds out whether the refusal will last.
                None => precheck(&mut link, &call.large_steps).await?.untrusted(),
                Some(true) => precheck(&mut link, &call.large_steps).await?,
            };
        let compared = match prechecked {
            Precheck::Compared(keys) => keys,
            Precheck::Unsupported => {
                self.committer.may_precheck.store(false, Ordering::Relaxed);
                Vec::new()
            }
        };
        let is_watched = !compared.is_empty();
        let mut commands =
            if is_watched { Commands::bare("MULTI") } else { Commands::with_capacity(0) };
        let staged = staged(&call.large_steps, &compared, &call.receipt.key);
        for Staged { key, value, .. } in &staged {
            commands.begin("SET", 2).text(key.as_str()).text(value);
        }
        self.write_call(&mut commands, call, &compared, &staged);
        if !staged.is_empty() {
            commands.begin("DEL", staged.len());
            staged.iter().for_each(|it| _ = commands.text(it.key.as_str()));
        }
        if is_watched {
            commands.begin("EXEC", 0);
        }
        let blocks_for = self.await_replicas(&mut commands);
        Ok((link.send(commands, blocks_for).await?, is_watched.then_some(staged.len())))
    }

    fn write_call(
        &self,
        commands: &mut Commands,
        call: &ScriptCall<'_>,
        compared: &[&Key],
        staged: &[Staged<'_>],
    ) {
        let &ScriptCall { ref receipt, ref stamp, deadline, with_source, .. } = call;
        let (envelope, requests) = (
            Envelope { topology: self.topology, receipt, stamp, deadline, with_source },
            self.requests_of(call),
        );
        script::call(commands, envelope, requests.clone(), compared, staged);
        requests.filter(|_| call.in_doubt).for_each(|request| request.sending().count_resend());
    }

    async fn take_replies(
        &self,
        node: &Node,
        calls: Vec<ScriptCall<'a>>,
        sent: Sent,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        let (replies, staged) = match sent {
            Ok(sent) => sent,
            Err(Undelivered { error, maybe_sent }) => {
                self.topology.doubt();
                calls.into_iter().for_each(|call| self.lost(call, maybe_sent, &error, ledger));
                return;
            }
        };
        let shortfall = self.shortfall(&replies);
        for (mut call, reply) in calls.into_iter().zip(replies.iter()) {
            match staged.map_or(Some(reply), |staged| reply_within(&replies, staged)) {
                Some(reply) => self.receive(node, call, reply, shortfall.as_deref(), ledger).await,
                // A watched key has changed. The script compares every record next time.
                None => {
                    call.large_steps.clear();
                    ledger.open.push(call);
                }
            }
        }
    }

    async fn receive(
        &self,
        node: &Node,
        mut call: ScriptCall<'a>,
        reply: Reply<'_>,
        shortfall: Option<&str>,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        let (outcomes, stamp) = match script::answer(reply, self.requests_of(&call)) {
            Answer::Judged(outcomes) => (outcomes, call.stamp),
            Answer::Refused(rejection) => {
                return Box::pin(self.refused(node, call, &rejection, ledger)).await;
            }
            Answer::OtherStamp(stamp, full) if !call.in_doubt => {
                call.receipt.stamp = Some(stamp);
                return self.opened(call, full, ledger);
            }
            // The stamp that the call quotes is gone for good, so no copy of it can run any more.
            Answer::OtherStamp(stamp, _) => match Box::pin(self.investigate(&call)).await {
                Ok(outcomes) => (outcomes, stamp),
                Err(error) => return self.fail(call, |_| error.clone(), ledger),
            },
        };
        for (&place, outcome) in call.places.iter().zip(outcomes) {
            ledger.outcomes[place] = Some(replicated(&self.requests[place], outcome, shortfall));
        }
        call.receipt.stamp = Some(stamp);
        self.committer.receipts.give_back(call.receipt);
    }

    /// Goes on with a call that got no answer from the script.
    pub(super) fn lost(
        &self,
        mut call: ScriptCall<'a>,
        maybe_sent: bool,
        error: &Error,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        // A call that quotes no stamp can only open its receipt.
        call.in_doubt |= maybe_sent && call.receipt.stamp.is_some();
        if call.in_doubt && call.receipt.stamp == Some(NO_RECEIPT) {
            call.setback = Some(error.clone());
            return self.give_up(call, ledger);
        }
        self.fail(call, |_| error.clone(), ledger);
    }

    /// A sending that did not run settles a call, unless an earlier one may have.
    pub(super) fn fail(
        &self,
        mut call: ScriptCall<'a>,
        error: impl Fn(&Key) -> Error,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        if call.in_doubt {
            call.setback = Some(error(self.requests[call.places[0]].key()));
            return ledger.open.push(call);
        }
        for &place in &call.places {
            ledger.outcomes[place] = Some(Err(error(self.requests[place].key())));
        }
        self.committer.receipts.give_back(call.receipt);
    }

    /// Retires the receipt of a call in doubt, since a copy of it may still arrive.
    pub(super) fn give_up(&self, call: ScriptCall<'a>, ledger: &mut Ledger<'a, R::Outcome>) {
        if !call.in_doubt {
            return self.fail(call, overdue, ledger);
        }
        let cause = call.setback.as_ref().map_or("the reply was lost", Error::message);
        for &place in &call.places {
            ledger.outcomes[place] = Some(Err(unknown(self.requests[place].key(), cause)));
        }
    }
}

/// The script's reply among those to a transaction that has `staged` strings, unless its `EXEC` was aborted.
fn reply_within(replies: &Replies, staged: usize) -> Option<Reply<'_>> {
    // After `MULTI` come the strings, the script, and the deletion of any strings.
    let exec = 2 + staged + usize::from(staged > 0);
    let refusal = replies.iter().skip(1).take(exec).find(|reply| matches!(reply, Reply::Error(_)));
    refusal.or_else(|| replies.iter().nth(exec)?.list()?.nth(staged))
}
