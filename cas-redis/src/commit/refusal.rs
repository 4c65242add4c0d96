//! What becomes of a script call that the server did not judge.

use cas_core::{Error, ErrorKind, Result};
use futures_util::future::join_all;

use super::RequestBatch;
use super::delivery::{Ledger, ScriptCall};
use super::evidence::Deliverable;
use super::receipt::NO_RECEIPT;
use crate::client::errors::{Reason, Rejection};
use crate::client::topology::Node;

/// A server that loses so many new receipts in a row is taken to be full even if it does not say so.
const MOST_OPENINGS: u32 = 8;

impl<'a, R: Deliverable> RequestBatch<'a, R> {
    pub(super) async fn refused(
        &self,
        node: &Node,
        mut call: ScriptCall<'a>,
        rejection: &Rejection,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        self.topology.heed(node, rejection);
        match rejection.reason {
            Reason::NoScript => {
                call.with_source = true;
                ledger.open.push(call);
            }
            Reason::Unknown if call.receipt.stamp.is_some() => {
                let error = rejection.at(self.requests[call.places[0]].key());
                match rejection.is_from_script() {
                    true => self.stopped_midway(call, error, ledger).await,
                    // A proxy may or may not have passed it on. Sending it again asks the receipt.
                    false => self.lost(call, true, &error, ledger),
                }
            }
            // A full server refuses any transaction, though the script itself may be let through.
            Reason::Full if !call.in_doubt && !call.large_steps.is_empty() => {
                call.large_steps.clear();
                ledger.open.push(call);
            }
            // The server checks every key of a call before it runs. Only one may be at fault.
            Reason::KeyDenied | Reason::CrossSlot if !call.in_doubt && call.places.len() > 1 => {
                self.split(call, ledger)
            }
            // The server has been given shards since the store first saw it.
            Reason::CrossSlot if !call.in_doubt && self.is_astray(&call) => {
                self.split(call, ledger)
            }
            _ => self.fail(call, |key| rejection.at(key), ledger),
        }
    }

    fn is_astray(&self, call: &ScriptCall<'a>) -> bool {
        self.requests_of(call).any(|it| self.topology.slot_of(it.key()) != call.receipt.slot)
    }

    fn split(&self, call: ScriptCall<'a>, ledger: &mut Ledger<'a, R::Outcome>) {
        self.committer.receipts.give_back(call.receipt);
        ledger.open.extend(call.places.iter().map(|&place| self.call(vec![place])));
    }

    /// The script may have stopped after a write and before its receipt, so it must not run again.
    /// Only the keys can tell, and only if no other copy of the call is on its way.
    async fn stopped_midway(
        &self,
        mut call: ScriptCall<'a>,
        cause: Error,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        if !call.in_doubt
            && self.replicas == 0
            && let Ok(outcomes) = self.investigate(&call).await
        {
            for (&place, outcome) in call.places.iter().zip(outcomes) {
                let key = self.requests[place].key();
                ledger.outcomes[place] = Some(outcome.map_err(|error| {
                    let kind = if error.may_have_written() { error.kind() } else { cause.kind() };
                    Error::at(key, kind, cause.message())
                }));
            }
            return;
        }
        (call.in_doubt, call.setback) = (true, Some(cause));
        self.give_up(call, ledger);
    }

    pub(super) async fn investigate(
        &self,
        call: &ScriptCall<'a>,
    ) -> Result<Vec<Result<R::Outcome>>> {
        let inquiries: Vec<_> =
            self.requests_of(call).map(|request| request.investigate(self.topology)).collect();
        join_all(inquiries).await.into_iter().collect()
    }

    /// Goes on with a call whose receipt has just been opened. A full server that may evict it does
    /// so before the next command. Then what frees memory goes without one, and the rest is refused.
    pub(super) fn opened(
        &self,
        mut call: ScriptCall<'a>,
        full: Option<Rejection>,
        ledger: &mut Ledger<'a, R::Outcome>,
    ) {
        call.openings += 1;
        let message = match full {
            Some(full) if call.openings > 1 => full.describe().1,
            _ if call.openings < MOST_OPENINGS => return ledger.open.push(call),
            _ => "the server evicts each receipt at once, as its memory is full".to_owned(),
        };
        for place in call.places.extract_if(.., |place| self.requests[*place].needs_memory()) {
            let error = Error::at(self.requests[place].key(), ErrorKind::Rejected, &*message);
            ledger.outcomes[place] = Some(Err(error));
        }
        if !call.places.is_empty() {
            call.receipt.stamp = Some(NO_RECEIPT);
            call.large_steps.clear();
            ledger.open.push(call);
        }
    }
}
