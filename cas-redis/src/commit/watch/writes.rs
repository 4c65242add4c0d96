//! A commit's steps, as the commands between `MULTI` and `EXEC`.

use cas_core::Record;
use cas_core::backend::{Action, Commit, Step, Ttl, Update};
use redis::Pipeline;

use super::series::Series;
use crate::commit::time::millis_left;

/// Applies `commit` to `records`, which has one for each step. `now` is the server's time.
pub(super) fn apply(pipeline: &mut Pipeline, commit: &Commit, records: &[Record], now: u64) {
    for (step, old) in commit.steps.iter().zip(records) {
        match &step.action {
            Action::Keep | Action::Expire(_) => {}
            Action::Update(update) => match update.record.as_string() {
                Some(bytes) => _ = pipeline.cmd("SET").arg((step.key.as_str(), bytes, "KEEPTTL")),
                None if old.is_string() => {
                    change_fields(
                        pipeline.cmd("DEL").arg(step.key.as_str()),
                        step,
                        update,
                        &Record::default(),
                    );
                }
                None => change_fields(pipeline, step, update, old),
            },
            Action::Delete => _ = pipeline.cmd("DEL").arg(step.key.as_str()),
        }
        expire(pipeline, step.key.as_str(), step.action.ttl(), now);
    }
}

fn change_fields(pipeline: &mut Pipeline, step: &Step, update: &Update, old: &Record) {
    let mut set = Series::on(step.key.as_str(), "HSET", pipeline);
    if let Some(version) = update.record.version() {
        set.add((Record::VERSION_FIELD, version.to_bytes().as_ref()));
    }
    let mut removed = Vec::new();
    for (name, value) in step.changes(update) {
        match value {
            Some(value) => set.add((name, value)),
            None => removed.push(name),
        }
    }
    if update.replace {
        let is_kept =
            |name| name == Record::VERSION_FIELD.as_bytes() || update.record.get(name).is_some();
        removed.extend(old.fields().map(|(name, _)| name).filter(|&name| !is_kept(name)));
    }
    let mut remove = Series::on(step.key.as_str(), "HDEL", pipeline);
    removed.into_iter().for_each(|name| remove.add(name));
}

fn expire(pipeline: &mut Pipeline, key: &str, ttl: Ttl, now: u64) {
    if let Some(left) = millis_left(ttl, now) {
        pipeline.cmd("PEXPIRE").arg(key).arg(left);
    } else if ttl == Ttl::Remove {
        pipeline.cmd("PERSIST").arg(key);
    }
}
