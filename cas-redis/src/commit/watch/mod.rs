//! Commits by `WATCH`/`MULTI`/`EXEC`, for servers that deny scripting.
//!
//! The client reads under `WATCH` and judges the commit itself. An `EXEC` is never sent twice, as on a
//! new connection it would be a blind write. After a lost reply the client touches the watched
//! receipt instead, which stops the old `EXEC` if it is still to come, and reads whether it ran.

mod bundle;
mod claims;
mod extras;
mod series;
mod turns;
mod writes;

use std::mem;
use std::time::Duration;

use cas_core::backend::{Commit, CommitOutcome, Step};
use cas_core::{Error, ErrorKind, Key, Record, Result};
use redis::Pipeline;
use tokio::time::{Instant, timeout_at};

use super::errors::{not_applied, overdue, unknown};
use super::evidence::Deliverable;
use super::receipt::{Receipt, Stamp, lifetime, new_stamp};
use super::time::pause;
use super::{RequestBatch, replicated};
use crate::client::clock::{millis_in, time_by_expiry};
use crate::client::errors::{Reason, Rejection, garbled};
use crate::client::read::{command_for, record_as};
use crate::client::resp::{Commands, Replies, Reply};
use crate::client::topology::{Link, Node};
use extras::{Answers, Questions};
use series::Series;
use turns::{SlotTurns, Watching};

/// One try at one commit. Its receipt holds `before` until its `EXEC` has run, and then `after`.
struct Try<'a> {
    commit: &'a Commit,
    receipt: &'a Receipt,
    before: Stamp,
    after: Stamp,
    watching: Watching<'a>,
    questions: &'a Questions<'a>,
}

/// What was read under `WATCH`.
struct Watched<'a> {
    records: Vec<Record>,
    turns: SlotTurns,
    answers: Answers<'a>,
}

enum ExecOutcome {
    Known(Result<CommitOutcome>),
    /// A watched key changed before the `EXEC`.
    Aborted,
    /// The `EXEC` got no reply. If it ran, this was its outcome.
    InDoubt(CommitOutcome),
}

impl<R> RequestBatch<'_, R> {
    async fn private_link<'n>(&self, node: &'n Node, key: &Key, by: Instant) -> Result<Link<'n>> {
        let link = timeout_at(by, node.private()).await.map_err(|_| overdue(key))?;
        link.map_err(|undelivered| self.topology.unreached(undelivered))
    }

    fn rejected(&self, node: &Node, rejection: &Rejection, key: &Key) -> Error {
        self.topology.heed(node, rejection);
        rejection.at(key)
    }
}

impl RequestBatch<'_, Commit> {
    /// Unless it `persists`, it gives nothing once a watched key has changed.
    async fn commit_one(&self, commit: &Commit, persists: bool) -> Result<Option<CommitOutcome>> {
        let slot = self.topology.slot_of(commit.key());
        let node = self.topology.node(slot);
        let mut link = self.private_link(&node, commit.key(), commit.sending.deadline).await?;
        let receipt = self.committer.receipts.take(slot);
        let (questions, mut aborts) = (&Questions::of(commit, self.topology), 0);
        let outcome = loop {
            if Instant::now() >= commit.sending.deadline {
                break Err(if aborts == 0 {
                    overdue(commit.key())
                } else {
                    starved(commit, aborts)
                });
            }
            let (before, after) = (new_stamp(), new_stamp());
            let watching = Watching { turns_key: &receipt.turns_key, whole_slot: aborts == 0 };
            let this = Try { commit, receipt: &receipt, before, after, watching, questions };
            // Without a reply the receipt is retired, as a command that writes it may be on its way.
            let replies = link.send(this.watch(), Duration::ZERO).await;
            let replies = replies.map_err(|undelivered| self.topology.unreached(undelivered))?;
            let ending = match self.watched(&node, &this, &replies).await {
                Ok(watched) => self.exec(&node, &mut link, &this, watched).await,
                Err(error) => ExecOutcome::Known(Err(error)),
            };
            match ending {
                ExecOutcome::Known(outcome) => break outcome.map(Some),
                ExecOutcome::Aborted if persists => aborts += 1,
                ExecOutcome::Aborted => break Ok(None),
                ExecOutcome::InDoubt(outcome) => {
                    drop(link);
                    return self.recover(&this, outcome).await.map(Some);
                }
            }
        };
        self.committer.receipts.give_back(receipt);
        outcome
    }

    /// Reads the replies to [`Try::watch`].
    async fn watched<'t>(
        &self,
        node: &Node,
        this: &Try<'t>,
        replies: &Replies,
    ) -> Result<Watched<'t>> {
        let (Try { commit, questions, .. }, replies) = (this, Vec::from_iter(replies.iter()));
        let (replies, answers) = replies.split_at(replies.len() - questions.keys().count());
        let (replies, records) = replies.split_at(replies.len() - commit.steps.len());
        let garbled = || garbled(commit.key(), ErrorKind::Rejected);
        let &[ref opening @ .., time, turns] = replies else { return Err(garbled()) };
        let accept = |reply: Reply<'_>, key: &Key| match Rejection::of(reply) {
            Some(rejection) => Err(self.rejected(node, &rejection, key)),
            None => Ok(()),
        };
        opening.iter().chain([&turns]).try_for_each(|&reply| accept(reply, commit.key()))?;
        let record = |(step, &reply): (&Step, &Reply<'_>)| match Rejection::of(reply) {
            Some(rejection) if rejection.reason == Reason::WrongType => Ok(Record::other_type()),
            _ => accept(reply, &step.key)
                .and_then(|()| record_as(&step.key, step.reads_string(), reply)),
        };
        let records = commit.steps.iter().zip(records).map(record).collect::<Result<_>>()?;
        answers.iter().zip(questions.keys()).try_for_each(|(&reply, key)| accept(reply, key))?;
        let now = match millis_in(time) {
            Some(now) => now,
            None if turns.list().is_some_and(|it| it.len() == 0) && !questions.needs_time() => 0,
            None => {
                time_by_expiry(self.topology, node, this.watching.turns_key, commit.key()).await?
            }
        };
        let turns = SlotTurns::new(turns, now).ok_or_else(garbled)?;
        Ok(Watched { records, turns, answers: questions.answers(answers, now) })
    }

    async fn exec<'a>(
        &self,
        node: &Node,
        link: &mut Link<'_>,
        this: &Try<'a>,
        Watched { records, turns, mut answers }: Watched<'a>,
    ) -> ExecOutcome {
        let commit = this.commit;
        let keys = || commit.steps.iter().map(|step| &step.key);
        let old_turns = turns.of(keys());
        let mut new_turns = old_turns.clone();
        let failures = mem::take(&mut answers.failures);
        let outcome = commit.judge(&records, failures, &mut new_turns, turns.now);
        if !outcome.is_applied() {
            return ExecOutcome::Known(Ok(outcome));
        }
        let mut pipeline = redis::pipe();
        writes::apply(pipeline.cmd("MULTI"), commit, &records, turns.now);
        answers.apply(&mut pipeline, commit, turns.now);
        if new_turns != old_turns {
            // The turns of the other steps may not be watched.
            let moved = keys().zip(new_turns).zip(old_turns).filter(|((_, new), old)| new != old);
            turns.save(&mut pipeline, moved.map(|(moved, _)| moved), this.watching);
        }
        this.note(&mut pipeline, &this.after).cmd("EXEC");
        let exec = pipeline.len() - 1;
        let mut commands = Commands::from(&pipeline);
        let blocks_for = self.await_replicas(&mut commands);
        let replies = match link.send(commands, blocks_for).await {
            Ok(replies) => replies,
            Err(lost) if lost.maybe_sent => return ExecOutcome::InDoubt(outcome),
            Err(lost) => return ExecOutcome::Known(Err(self.topology.unreached(lost))),
        };
        let shortfall = self.shortfall(&replies);
        let rejection = replies.iter().take(exec + 1).find_map(Rejection::of);
        let is_error = |reply| matches!(reply, Reply::Error(_));
        let is_queued = !is_error(replies.first());
        ExecOutcome::Known(match (rejection, replies.iter().nth(exec)) {
            (None, Some(Reply::Nil)) => return ExecOutcome::Aborted,
            (None, Some(Reply::List(mut results))) => match results.find_map(Rejection::of) {
                None => replicated(commit, Ok(outcome), shortfall.as_deref()),
                Some(rejection) => Err(unknown(commit.key(), &rejection.describe().1)),
            },
            // A command that is refused as it is queued discards the transaction, unless it is the
            // `MULTI` itself.
            (Some(rejection), _) if is_queued && rejection.reason != Reason::Unknown => {
                Err(self.rejected(node, &rejection, commit.key()))
            }
            // A proxy may or may not have passed it on.
            _ if is_queued || replies.iter().take(exec).all(is_error) => {
                return ExecOutcome::InDoubt(outcome);
            }
            _ => Err(garbled(commit.key(), ErrorKind::OutcomeUnknown)),
        })
    }

    /// Learns whether an unanswered `EXEC` ran, and makes sure that it does not run later.
    async fn recover(&self, this: &Try<'_>, outcome: CommitOutcome) -> Result<CommitOutcome> {
        let commit = this.commit;
        let mut cause = None;
        for tries in 1.. {
            self.topology.doubt();
            if Instant::now() >= commit.sending.deadline {
                break;
            }
            commit.sending.count_resend();
            match self.fence(this, &outcome).await {
                Ok(known) => return known,
                Err(error) => cause = Some(error),
            }
            pause(tries, commit.sending.deadline).await;
        }
        Err(unknown(
            commit.key(),
            cause.as_ref().map_or("the reply was lost", |error| error.message()),
        ))
    }

    /// The outer error means that nothing was learned this time.
    async fn fence(
        &self,
        this: &Try<'_>,
        outcome: &CommitOutcome,
    ) -> Result<Result<CommitOutcome>> {
        let Try { commit, receipt, .. } = this;
        let mut pipeline = redis::pipe();
        pipeline.cmd("GETEX").arg(&receipt.key).arg("PX").arg(lifetime(commit.sending.deadline));
        // `GETEX` writes nothing if the receipt is gone, and `WAIT` needs a write before it.
        this.note(&mut pipeline, b"").arg("NX");
        let mut commands = Commands::from(&pipeline);
        let blocks_for = self.await_replicas(&mut commands);
        let node = self.topology.node(receipt.slot);
        let replies = async { node.private().await?.send(commands, blocks_for).await };
        let replies = replies.await.map_err(|undelivered| undelivered.error)?;
        let shortfall = self.shortfall(&replies);
        if let Some(rejection) = Rejection::of(replies.first()) {
            return Err(self.rejected(&node, &rejection, commit.key()));
        }
        let known = match replies.first() {
            Reply::Text(stamp) if stamp == this.after => Ok(outcome.clone()),
            Reply::Text(stamp) if stamp == this.before => Err(not_applied(commit.key())),
            _ => commit.investigate(self.topology).await?,
        };
        Ok(replicated(*commit, known, shortfall.as_deref()))
    }
}

impl Try<'_> {
    /// Watches what the commit depends on, then reads the time, the turns, the records and the rest.
    fn watch(&self) -> Commands {
        let Self { commit, receipt, watching, .. } = self;
        let steps = &commit.steps;
        let mut pipeline = redis::pipe();
        // This ends earlier watches. It also finds out a denied `MULTI`, without which the writes
        // would run unguarded.
        pipeline.cmd("MULTI").cmd("DISCARD");
        let mut watch = Series::watch(self.note(&mut pipeline, &self.before));
        watch.add(&receipt.key);
        let rests_on_turn =
            |step: &&Step| step.ends_turn || step.action.writes() && step.turn.is_none();
        watching.add_keys(&mut watch, steps.iter().filter(rests_on_turn).map(|step| &step.key));
        for step in steps {
            watch.add(step.key.as_str());
        }
        self.questions.add_guards(&mut watch);
        watching.read(&mut pipeline);
        for step in steps {
            pipeline.cmd(command_for(step.reads_string())).arg(step.key.as_str());
        }
        let mut commands = Commands::from(&pipeline);
        self.questions.ask(&mut commands);
        commands
    }

    fn note<'p>(&self, pipeline: &'p mut Pipeline, stamp: &[u8]) -> &'p mut Pipeline {
        let lifetime = lifetime(self.commit.sending.deadline);
        pipeline.cmd("SET").arg(&self.receipt.key).arg(stamp).arg("PX").arg(lifetime)
    }
}

/// `WATCH` cannot tell fields apart, so it is here that a write to an unchecked one does harm.
fn starved(commit: &Commit, aborts: u32) -> Error {
    let message = format!(
        "another client wrote the key during each of {aborts} tries to commit by WATCH, which any \
         field aborts; commits by script do not have this limit"
    );
    Error::at(commit.key(), ErrorKind::Timeout, message)
}
