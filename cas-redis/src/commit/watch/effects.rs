//! What a commit's effects read under `WATCH`, and write between `MULTI` and `EXEC`.

use cas_core::backend::{Delay, Effect, Item, Message, Take};
use redis::Pipeline;

use crate::client::entries::first_id;
use crate::client::resp::Reply;
use crate::commit::{millis, millis_rounded_up};

/// One command that fails if the effect's key has another type, and that finds what it takes.
///
/// `EXEC` does not roll back, so that must be known beforehand. Only guards are watched, since those
/// who write one stream or schedule would abort each other.
pub(super) fn examine(pipeline: &mut Pipeline, effect: &Effect) {
    let key = effect.key().as_str();
    match effect {
        Effect::Append(_) | Effect::Forward(_) => pipeline.cmd("XLEN").arg(key),
        Effect::Delay(_) => pipeline.cmd("ZCARD").arg(key),
        Effect::Lapse(_) => pipeline.cmd("ZSCORE").arg((key, "")),
        Effect::Take(take) => match &take.item {
            // Kvrocks leaves out the id at the end of a range.
            Item::Pending { group, id } => {
                pipeline.cmd("XPENDING").arg((key, &**group, id.to_string(), "+", 1))
            }
            Item::Entry(id) => pipeline.cmd("XRANGE").arg((key, id.to_string(), id.to_string())),
            Item::Delayed(message) => pipeline.cmd("ZSCORE").arg(key).arg(&message.0[..]),
        },
    };
}

/// Whether the reply to [`examine`] has found the item of `take`.
pub(super) fn is_there(take: &Take, reply: Reply<'_>) -> bool {
    match take.item {
        Item::Pending { id, .. } | Item::Entry(id) => first_id(reply) == Some(id),
        Item::Delayed(_) => reply.text().is_some(),
    }
}

/// `now` is the server's clock in milliseconds, rounded down.
pub(super) fn apply(pipeline: &mut Pipeline, effect: &Effect, now: u64) {
    let key = effect.key().as_str();
    match effect {
        Effect::Append(message) => {
            pipeline.cmd("XADD").arg((key, "*", Message::FIELD)).arg(&message.body[..]);
        }
        Effect::Forward(forward) => {
            pipeline.cmd("XADD").arg((key, "*"));
            forward.fields.iter().for_each(|(name, value)| _ = pipeline.arg((name, value)));
        }
        // Whether another message is due sooner may change before the `EXEC`, so each one rings.
        Effect::Delay(delay) => {
            let (due, bell) = (now + millis_rounded_up(delay.after) + 1, delay.bell.as_str());
            pipeline.cmd("ZADD").arg((key, due)).arg(&delay.message.0[..]);
            pipeline.cmd("XADD").arg((bell, "MAXLEN", 1, "*", "ring", ""));
            pipeline.cmd("PEXPIRE").arg((bell, millis(Delay::BELL_LIFETIME)));
        }
        Effect::Lapse(lapse) => {
            let due = now + millis_rounded_up(lapse.after) + 1;
            pipeline.cmd("ZADD").arg((key, due, lapse.record.as_str()));
        }
        Effect::Take(take) => remove(pipeline, take),
    }
}

fn remove(pipeline: &mut Pipeline, Take { from, item, guard }: &Take) {
    match item {
        Item::Pending { group, id } => {
            pipeline.cmd("XACK").arg((from.as_str(), &**group, id.to_string()))
        }
        Item::Entry(id) => pipeline.cmd("XDEL").arg((from.as_str(), id.to_string())),
        Item::Delayed(message) => pipeline.cmd("ZREM").arg(from.as_str()).arg(&message.0[..]),
    };
    pipeline.cmd("SET").arg((guard.as_str(), "")).cmd("DEL").arg(guard.as_str());
}
