//! Finding out how a group stands, in two round trips.

use std::time::Duration;

use cas_core::backend::{Entry, EntryId, Feed, Mark, Streams, Survey, slot};
use cas_core::{Error, ErrorKind, Result};

use super::pending;
use super::send::garbled;
use crate::backend::RedisBackend;
use crate::client::clock::{FAR_FUTURE, millis_in};
use crate::client::entries::{entry_id, first_id};
use crate::client::resp::{List, Reply};
use crate::client::topology::Traffic;

/// What `XINFO GROUPS` says of one group.
pub(super) struct GroupInfo<'a> {
    pub name: &'a [u8],
    pub given: EntryId,
    pub pending: u64,
    /// Redis 6.2 does not have it, and later ones do not always know it.
    pub lag: Option<u64>,
}

/// A server that does not know a group's lag has up to so many entries of this size counted.
const FEW_ENTRIES: usize = 100;
const SMALL_ENTRY: usize = 4096;

/// How the server says that a stream or its group is missing, or that it keeps its time to itself.
const LACKS: &[&str] = &["no such key", "NOGROUP", "'time'", "'TIME'", "`TIME`"];

impl RedisBackend {
    pub(super) async fn take_survey(&self, feed: &Feed, sample: usize) -> Result<Survey> {
        let (mut look, stream) = (redis::pipe(), feed.stream.as_str());
        look.cmd("XREVRANGE").arg((feed.bell.as_str(), "+", "-", "COUNT", 1)).cmd("TIME");
        look.cmd("ZRANGE").arg((feed.schedule.as_str(), 0, 0, "WITHSCORES"));
        look.cmd("ZCARD").arg(feed.schedule.as_str());
        feed.own_streams.iter().for_each(|key| _ = look.cmd("XLEN").arg(key.as_str()));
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
        let (mut survey, lag) = survey.ok_or_else(|| garbled(&feed.stream))?;
        if survey.length > 0 {
            let mark =
                Mark { stream: feed.stream.clone(), after: survey.given.unwrap_or_default() };
            let fresh = self.entries(&mark, 1).await?.pop();
            survey.fresh = match (&fresh, lag) {
                (None, _) => 0,
                // The lag that Kvrocks gives can be one too high.
                (Some(_), Some(lag)) if !self.topology.is_kvrocks => lag.max(1),
                (Some(first), _) => {
                    self.count_few(&mark, first).await?.or(lag).unwrap_or(survey.length)
                }
            };
            let fresh = fresh.map(|entry| entry.id);
            let oldest = survey.sample.first().map(|pending| pending.id).or(fresh);
            let age = Duration::from_millis(oldest.map_or(0, |id| clock.saturating_sub(id.millis)));
            survey.age = survey.age.max(age);
        }
        Ok(survey)
    }

    /// Counts the entries after `mark`, of which `first` is the first, if they are few and small.
    /// The length of the stream is a poor guess at that, since acknowledged entries stay a while.
    async fn count_few(&self, mark: &Mark, first: &Entry) -> Result<Option<u64>> {
        if first.size() > SMALL_ENTRY {
            return Ok(None);
        }
        let count = self.entries(mark, FEW_ENTRIES).await?.len();
        Ok((count < FEW_ENTRIES).then_some(count.max(1) as u64))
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
    let (delayed, own_lengths) = (count()?, [count()?, count()?]);
    let all = Vec::from_iter(groups(replies.next()?));
    let group = all.iter().find(|group| group.name == feed.group.as_bytes());
    let survey = Survey {
        bell,
        clock,
        millis: clock,
        next_due: first_due.map(|at| Duration::from_millis(at.saturating_sub(clock))),
        age: Duration::from_millis(clock.saturating_sub(first_due.unwrap_or(clock))),
        delayed,
        own_lengths,
        groups: all.len(),
        given: group.map(|group| group.given),
        pending: group.map_or(0, |group| group.pending),
        sample: pending::entries(replies.next()?).unwrap_or_default(),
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
