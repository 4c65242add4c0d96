//! Commits by `WATCH`/`MULTI`/`EXEC`, for servers that deny scripting.
//!
//! The client reads under `WATCH` and judges the commit itself. An `EXEC` is never sent twice, as on a
//! new connection it would be a blind write. After a lost reply the client touches the watched
//! receipt instead, which stops the old `EXEC` if it is still to come, and reads whether it ran.

use std::collections::HashMap;
use std::time::Duration;

use cas_core::store::{Action, Commit, Message, Outcome, Step, Ttl, Turn};
use cas_core::{Error, ErrorKind, Record, Result};
use futures_util::future::join_all;
use redis::{Pipeline, Value};
use tokio::time::Instant;

use super::receipt::{Receipt, lifetime, new_stamp};
use super::{Batch, millis, not_applied, pause, replicated, unknown};
use crate::failure::{Refusal, Undelivered, garbled};
use crate::read::record_from;
use crate::topology::{Link, Node};

/// One try at one commit. Its receipt holds `before` until its `EXEC` has run, and then `after`.
struct Try<'a> {
    commit: &'a Commit,
    receipt: &'a Receipt,
    before: [u8; 16],
    after: [u8; 16],
}

/// What was read under `WATCH`.
struct Watched {
    records: Vec<Record>,
    turns: HashMap<String, Turn>,
    now: u64,
}

enum Ending {
    Known(Result<Outcome>),
    /// A watched key changed before the `EXEC`.
    Aborted,
    /// The `EXEC` got no reply. If it ran, this was its outcome.
    InDoubt(Outcome),
}

impl Batch<'_> {
    pub(super) async fn commit_with_watch(&self) -> Vec<Result<Outcome>> {
        join_all(self.commits.iter().map(|commit| self.commit_one(commit)).collect::<Vec<_>>())
            .await
    }

    async fn commit_one(&self, commit: &Commit) -> Result<Outcome> {
        if commit.steps().iter().any(|step| matches!(step.action, Action::Add(_))) {
            return Ok(Outcome::Declined);
        }
        let slot = self.topology.slot_of(commit.key());
        let node = self.topology.node(slot);
        let mut link = node.private().await.map_err(|undelivered| self.unreached(undelivered))?;
        let receipt = self.receipts.take(slot);
        let outcome = loop {
            if Instant::now() >= commit.deadline() {
                break Err(Error::at(commit.key(), ErrorKind::Timeout, "the deadline passed"));
            }
            let this = Try { commit, receipt: &receipt, before: new_stamp(), after: new_stamp() };
            // After an error the receipt is retired, as a command that writes it may be on its way.
            let watched = self.watch(&node, &mut link, &this).await?;
            match self.exec(&node, &mut link, &this, watched).await {
                Ending::Known(outcome) => break outcome,
                Ending::Aborted => {}
                Ending::InDoubt(outcome) => {
                    drop(link);
                    return self.recover(&this, outcome).await;
                }
            }
        };
        self.receipts.give_back(receipt);
        outcome
    }

    fn unreached(&self, undelivered: Undelivered) -> Error {
        self.topology.doubt();
        undelivered.error
    }

    async fn watch(&self, node: &Node, link: &mut Link<'_>, this: &Try<'_>) -> Result<Watched> {
        let Try { commit, receipt, .. } = this;
        let mut pipeline = redis::pipe();
        pipeline.cmd("UNWATCH");
        this.note(&mut pipeline, &this.before);
        pipeline.cmd("WATCH").arg(&receipt.key).arg(&receipt.turns_key);
        for key in commit.keys() {
            pipeline.arg(key.as_str());
        }
        pipeline.cmd("TIME").cmd("HGETALL").arg(&receipt.turns_key);
        let preamble = pipeline.len();
        for step in commit.steps() {
            pipeline.cmd("HGETALL").arg(step.key.as_str());
        }
        // `EXEC` does not roll back, so a key that is not a stream must be found out now.
        for message in commit.messages() {
            pipeline.cmd("XLEN").arg(message.stream.as_str());
        }
        let replies = link.send(&pipeline, Duration::ZERO).await;
        let mut replies = replies.map_err(|undelivered| self.unreached(undelivered))?;
        let keys = std::iter::repeat_n(commit.key(), preamble).chain(commit.keys());
        if let Some((refusal, key)) =
            replies.iter().zip(keys).find_map(|(r, key)| Some((refusal_in(r)?, key)))
        {
            self.topology.heed(node, &refusal);
            return Err(refusal.at(key));
        }
        let records = commit.steps().iter().zip(replies.drain(preamble..));
        let records =
            records.map(|(step, reply)| record_from(&step.key, reply)).collect::<Result<_>>()?;
        let ((seconds, micros), turns): ((u64, u64), HashMap<String, String>) =
            redis::from_redis_value(Value::Array(replies.split_off(preamble - 2)))
                .map_err(|_| garbled(commit.key(), ErrorKind::Rejected))?;
        let turns = turns.into_iter().map(|(key, text)| (key, Turn::parse(&text))).collect();
        Ok(Watched { records, turns, now: seconds * 1000 + micros / 1000 })
    }

    async fn exec(
        &self,
        node: &Node,
        link: &mut Link<'_>,
        this: &Try<'_>,
        mut watched: Watched,
    ) -> Ending {
        let commit = this.commit;
        let turn_of =
            |step: &Step| watched.turns.get(step.key.as_str()).copied().unwrap_or_default();
        let mut turns: Vec<Turn> = commit.steps().iter().map(turn_of).collect();
        let outcome =
            commit.judge(&watched.records.iter().collect::<Vec<_>>(), &mut turns, watched.now);
        let mut pipeline = redis::pipe();
        pipeline.cmd("MULTI");
        if commit
            .steps()
            .iter()
            .any(|step| matches!(step.action, Action::Claim { .. } | Action::Release))
        {
            watched.turns.extend(commit.steps().iter().map(|step| step.key.to_string()).zip(turns));
            save_turns(&mut pipeline, &this.receipt.turns_key, &watched);
        } else if let Outcome::Committed = outcome {
            commit
                .steps()
                .iter()
                .zip(&watched.records)
                .for_each(|(s, r)| write(&mut pipeline, s, r));
            for Message { stream, body } in commit.messages() {
                pipeline
                    .cmd("XADD")
                    .arg(stream.as_str())
                    .arg("*")
                    .arg(Message::FIELD)
                    .arg(&body[..]);
            }
        } else {
            return Ending::Known(Ok(outcome));
        }
        this.note(&mut pipeline, &this.after);
        pipeline.cmd("EXEC");
        let blocks_for = self.await_replicas(&mut pipeline);
        let Ok(mut replies) = link.send(&pipeline, blocks_for).await else {
            return Ending::InDoubt(outcome);
        };
        let shortfall = self.shortfall(&mut replies);
        let known = match (replies.iter().find_map(refusal_in), replies.pop()) {
            (None, Some(Value::Nil)) => return Ending::Aborted,
            (None, Some(Value::Array(results))) => match results.iter().find_map(refusal_in) {
                None => replicated(commit, Ok(outcome), shortfall.as_deref()),
                Some(refusal) => Err(unknown(commit, &refusal.describe().1)),
            },
            // A command that is refused as it is queued discards the transaction, unless it is the
            // `MULTI` itself.
            (Some(refusal), _) if refusal_in(&replies[0]).is_none() => {
                self.topology.heed(node, &refusal);
                Err(refusal.at(commit.key()))
            }
            _ => Err(garbled(commit.key(), ErrorKind::OutcomeUnknown)),
        };
        Ending::Known(known)
    }

    /// Learns whether an unanswered `EXEC` ran, and makes sure that it does not run later.
    async fn recover(&self, this: &Try<'_>, outcome: Outcome) -> Result<Outcome> {
        let commit = this.commit;
        let mut cause = not_applied(commit);
        for tries in 1.. {
            self.topology.doubt();
            if Instant::now() >= commit.deadline() {
                break;
            }
            commit.count_resend();
            match self.fence(this, &outcome).await {
                Ok(known) => return known,
                Err(error) => cause = error,
            }
            pause(tries, commit.deadline()).await;
        }
        Err(unknown(commit, cause.message()))
    }

    /// The outer error means that nothing was learned this time.
    async fn fence(&self, this: &Try<'_>, outcome: &Outcome) -> Result<Result<Outcome>> {
        let Try { commit, receipt, .. } = this;
        let mut pipeline = redis::pipe();
        pipeline.cmd("GETEX").arg(&receipt.key).arg("PX").arg(lifetime(commit.deadline()));
        // `GETEX` writes nothing if the receipt is gone, and `WAIT` needs a write before it.
        pipeline
            .cmd("SET")
            .arg(&receipt.key)
            .arg("")
            .arg("NX")
            .arg("PX")
            .arg(lifetime(commit.deadline()));
        let blocks_for = self.await_replicas(&mut pipeline);
        let node = self.topology.node(receipt.slot);
        let replies = async { node.private().await?.send(&pipeline, blocks_for).await };
        let mut replies = replies.await.map_err(|undelivered| undelivered.error)?;
        let shortfall = self.shortfall(&mut replies);
        let known = match &replies[0] {
            Value::BulkString(stamp) if *stamp == this.after => Ok(outcome.clone()),
            Value::BulkString(stamp) if *stamp == this.before => Err(not_applied(commit)),
            Value::ServerError(error) => return Err(Refusal::from(error).at(commit.key())),
            _ => self.investigate(commit).await?,
        };
        Ok(replicated(commit, known, shortfall.as_deref()))
    }
}

impl Try<'_> {
    fn note(&self, pipeline: &mut Pipeline, stamp: &[u8]) {
        pipeline
            .cmd("SET")
            .arg(&self.receipt.key)
            .arg(stamp)
            .arg("PX")
            .arg(lifetime(self.commit.deadline()));
    }
}

fn refusal_in(reply: &Value) -> Option<Refusal> {
    match reply {
        Value::ServerError(error) => Some(error.into()),
        _ => None,
    }
}

fn write(pipeline: &mut Pipeline, step: &Step, old: &Record) {
    let key = step.key.as_str();
    let ttl = match &step.action {
        Action::Update(update) => {
            let set: HashMap<&[u8], &[u8]> =
                update.patch.changes().filter_map(|(name, value)| Some((name, value?))).collect();
            pipeline
                .cmd("HSET")
                .arg(key)
                .arg(Record::VERSION_FIELD)
                .arg(update.version.to_bytes().as_ref());
            for (name, value) in update.patch.changes() {
                pipeline.arg(value.map(|value| (name, value)));
            }
            let patched = update.patch.changes().map(|(name, _)| name);
            let replaced = old.fields().map(|(name, _)| name).filter(|_| update.replace);
            let is_gone =
                |name: &&[u8]| !set.contains_key(name) && *name != Record::VERSION_FIELD.as_bytes();
            let removed: Vec<&[u8]> = patched.chain(replaced).filter(is_gone).collect();
            if !removed.is_empty() {
                pipeline.cmd("HDEL").arg(key).arg(removed);
            }
            update.ttl
        }
        Action::Expire(ttl) => *ttl,
        Action::Delete => {
            pipeline.cmd("DEL").arg(key);
            Ttl::Keep
        }
        _ => Ttl::Keep,
    };
    match ttl {
        Ttl::Keep => {}
        Ttl::Set(ttl) => {
            pipeline.cmd("PEXPIRE").arg(key).arg(millis(ttl));
        }
        Ttl::Remove => {
            pipeline.cmd("PERSIST").arg(key);
        }
    }
}

/// Rewrites the slot's turns, without those that have lapsed.
fn save_turns(pipeline: &mut Pipeline, turns_key: &str, Watched { turns, now, .. }: &Watched) {
    let live = || turns.iter().filter(|(_, turn)| turn.lapses_at() > *now);
    pipeline.cmd("DEL").arg(turns_key);
    if let Some(last) = live().map(|(_, turn)| turn.lapses_at()).max() {
        pipeline.cmd("HSET").arg(turns_key);
        for (key, turn) in live() {
            pipeline.arg(key).arg(turn.to_string());
        }
        pipeline.cmd("PEXPIRE").arg(turns_key).arg(last - now);
    }
}
