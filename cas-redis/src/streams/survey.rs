//! Finding out how a group stands, in two round trips.

use std::time::Duration;

use cas_core::backend::{EntryId, Feed, Pending, Survey, slot};
use cas_core::{Error, ErrorKind, Result};

use crate::backend::RedisBackend;
use crate::client::clock::{FAR_FUTURE, millis_in};
use crate::client::entries::{entry_id, first_id};
use crate::client::errors::garbled;
use crate::client::resp::{List, Reply};
use crate::client::topology::Traffic;

/// What `XINFO GROUPS` says of one group.
pub(super) struct GroupInfo<'a> {
    pub name: &'a [u8],
    pub given: EntryId,
    pub pending: u64,
    /// Redis 6.2 does not have it, and later ones do not always know it.
    lag: Option<u64>,
}

/// How the server says that a stream or its group is missing, or that it keeps its time to itself.
const LACKS: &[&str] = &["no such key", "NOGROUP", "'time'", "'TIME'", "`TIME`"];

impl RedisBackend {
    pub(super) async fn take_survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        let (mut look, stream) = (redis::pipe(), feed.stream.as_str());
        look.cmd("XREVRANGE").arg((feed.bell.as_str(), "+", "-", "COUNT", 1)).cmd("TIME");
        look.cmd("ZRANGE").arg((feed.schedule.as_str(), 0, 0, "WITHSCORES"));
        look.cmd("ZCARD").arg(feed.schedule.as_str());
        look.cmd("XLEN").arg(feed.dead_letters.as_str()).cmd("XLEN").arg(feed.replays.as_str());
        // An entry that is given between these two is then both fresh and pending, and not neither.
        look.cmd("XINFO").arg(("GROUPS", stream));
        look.cmd("XPENDING").arg((stream, &*feed.group, "-", "+", sample));
        look.cmd("XLEN").arg(stream);
        let replies = self.send(&feed.stream, Traffic::Bulk, &look, LACKS).await?;
        let clock = match replies.iter().nth(1).and_then(millis_in) {
            Some(clock) => clock,
            None => self.clock_by_expiry(feed).await?,
        };
        let survey = read_survey(replies.iter(), feed, clock);
        let (mut survey, lag) = survey.ok_or_else(|| garbled(&feed.stream, ErrorKind::Rejected))?;
        if survey.length > 0 {
            let (mut next, from) = (redis::pipe(), survey.given.unwrap_or_default().successor());
            next.cmd("XRANGE").arg((stream, from.to_string(), "+", "COUNT", 1));
            let fresh = self.ask(&feed.stream, &next, |reply| Some(first_id(reply))).await?;
            survey.fresh = fresh.map_or(0, |_| lag.unwrap_or(survey.length).max(1));
            let oldest = survey.sample.first().map(|pending| pending.id).or(fresh);
            let age = Duration::from_millis(oldest.map_or(0, |id| clock.saturating_sub(id.millis)));
            survey.age = survey.age.max(age);
        }
        Ok(survey)
    }

    /// This needs no `MULTI`, which the user may lack. So another client can get in between.
    async fn clock_by_expiry(&self, feed: &Feed) -> Result<u64> {
        let tag = slot::tag_for(self.topology.slot_of(&feed.stream));
        let (mut read, key) =
            (redis::pipe(), format!("{}clock:{{{tag}}}", self.topology.helper_prefix));
        read.cmd("SET").arg((&key, "", "PXAT", FAR_FUTURE));
        read.cmd("PTTL").arg(&key).cmd("DEL").arg(&key);
        match self.send(&feed.stream, Traffic::Ordinary, &read, &[]).await?.iter().nth(1) {
            Some(Reply::Integer(left @ 0..FAR_FUTURE)) => Ok((FAR_FUTURE - left) as u64),
            _ => {
                Err(Error::at(&feed.stream, ErrorKind::Unavailable, "the clock could not be read"))
            }
        }
    }
}

/// Also gives the group's lag, if that is known.
fn read_survey(mut replies: List<'_>, feed: &Feed, clock: u64) -> Option<(Survey, Option<u64>)> {
    let bell = first_id(replies.next()?).unwrap_or_default();
    let first_due = replies.nth(1)?.list()?.nth(1);
    let first_due =
        first_due.and_then(|score| Some(score.str()?.parse::<f64>().ok()?.ceil() as u64));
    let mut count = || replies.next()?.count();
    let (delayed, dead_letters, replays) = (count()?, count()?, count()?);
    let group = groups(replies.next()?).find(|group| group.name == feed.group.as_bytes());
    let survey = Survey {
        bell,
        clock,
        next_due: first_due.map(|at| Duration::from_millis(at.saturating_sub(clock))),
        age: Duration::from_millis(clock.saturating_sub(first_due.unwrap_or(clock))),
        delayed,
        dead_letters,
        replays,
        given: group.as_ref().map(|group| group.given),
        pending: group.as_ref().map_or(0, |group| group.pending),
        sample: pending_entries(replies.next()?).unwrap_or_default(),
        length: replies.next()?.count()?,
        ..Survey::default()
    };
    Some((survey, group.and_then(|group| group.lag)))
}

/// The groups in a reply to `XINFO GROUPS`. One that cannot be read counts as having had nothing.
pub(super) fn groups(reply: Reply<'_>) -> impl Iterator<Item = GroupInfo<'_>> {
    reply.list().into_iter().flatten().map(|group| {
        let get = |name: &str| {
            let mut items = group.list()?;
            let mut pairs = std::iter::from_fn(|| items.next().zip(items.next()));
            pairs.find(|(field, _)| field.str() == Some(name)).map(|(_, value)| value)
        };
        GroupInfo {
            name: get("name").and_then(Reply::text).unwrap_or_default(),
            given: get("last-delivered-id").and_then(entry_id).unwrap_or_default(),
            pending: get("pending").and_then(Reply::count).unwrap_or_default(),
            lag: get("lag").and_then(Reply::count),
        }
    })
}

/// The reply to the form of `XPENDING` that lists entries.
pub(super) fn pending_entries(reply: Reply<'_>) -> Option<Vec<Pending>> {
    let pending = |entry: Reply<'_>| {
        let mut parts = entry.list()?;
        Some(Pending {
            id: entry_id(parts.next()?)?,
            idle: Duration::from_millis(parts.nth(1)?.count().unwrap_or(0)),
            deliveries: parts.next()?.count()?.try_into().unwrap_or(u32::MAX),
        })
    };
    reply.list()?.map(pending).collect()
}
