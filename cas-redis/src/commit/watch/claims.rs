//! Claims and releases without a script. They are safe to repeat, so they leave no receipt.

use std::time::Duration;

use cas_core::backend::{TurnOutcome, TurnRequest};
use cas_core::{ErrorKind, Result};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::series::Series;
use super::turns::{SlotTurns, Watching};
use crate::client::clock::{millis_in, time_by_expiry};
use crate::client::errors::{Rejection, garbled};
use crate::client::resp::{Commands, Replies, Reply};
use crate::commit::RequestBatch;
use crate::commit::errors::overdue;

/// Only with the whole slot watched can a claim not overwrite one that a script has just granted.
const TRIES_WITH_WHOLE_SLOT: u32 = 32;

impl RequestBatch<'_, TurnRequest> {
    pub(in crate::commit) async fn turn_with_watch(&self) -> Vec<Result<TurnOutcome>> {
        let turns: Vec<_> = self.requests.iter().map(|request| self.turn_one(request)).collect();
        join_all(turns).await
    }

    async fn turn_one(&self, request: &TurnRequest) -> Result<TurnOutcome> {
        let (key, deadline) = (&request.keys[0], request.sending.deadline);
        let slot = self.topology.slot_of(key);
        let node = self.topology.node(slot);
        let mut link = self.private_link(&node, key, deadline).await?;
        let mut send = async |pipeline: &redis::Pipeline,
                              optional: Option<usize>|
               -> Result<Replies> {
            let replies = link.send(Commands::from(pipeline), Duration::ZERO).await;
            let replies = replies.map_err(|undelivered| self.topology.unreached(undelivered))?;
            let results = replies.iter().last().and_then(Reply::list).into_iter().flatten();
            let needed = replies.iter().enumerate().filter(|&(place, _)| Some(place) != optional);
            match needed.map(|(_, reply)| reply).chain(results).find_map(Rejection::of) {
                Some(rejection) => Err(self.rejected(&node, &rejection, key)),
                None => Ok(replies),
            }
        };
        let turns_key = self.committer.receipts.turns_key(slot);
        let mut watching = Watching { turns_key: &turns_key, whole_slot: true };
        for tries in (1..).take_while(|_| Instant::now() < deadline) {
            let mut pipeline = redis::pipe();
            pipeline.cmd("MULTI").cmd("DISCARD");
            watching.add_keys(&mut Series::watch(&mut pipeline), request.keys.iter());
            let time_at = pipeline.len();
            let replies = send(watching.read(&mut pipeline), Some(time_at)).await?;
            let now = match replies.iter().nth(time_at).and_then(millis_in) {
                Some(now) => now,
                None => time_by_expiry(self.topology, &node, &turns_key, key).await?,
            };
            let turns = replies.iter().last().and_then(|turns| SlotTurns::new(turns, now));
            let turns = turns.ok_or_else(|| garbled(key, ErrorKind::Rejected))?;
            let names = request.names();
            let old = turns.of(names.iter());
            let mut new = old.clone();
            let outcome = request.judge(&mut new, turns.now);
            if new == old {
                return Ok(outcome);
            }
            let mut pipeline = redis::pipe();
            let moved = names.iter().zip(new).zip(old).filter(|((_, new), old)| new != old);
            turns.save(pipeline.cmd("MULTI"), moved.map(|(moved, _)| moved), watching);
            if !matches!(send(pipeline.cmd("EXEC"), None).await?.iter().last(), Some(Reply::Nil)) {
                return Ok(outcome);
            }
            watching.whole_slot = tries < TRIES_WITH_WHOLE_SLOT;
        }
        Err(overdue(key))
    }
}
