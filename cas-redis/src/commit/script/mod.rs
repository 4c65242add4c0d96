//! The arguments and the replies of the scripts. There is one for each kind of request, and
//! `receipt.lua` describes what they have in common.

mod commit;
mod effect;
mod increment;
mod indexes;
mod notes;
mod packer;
mod source;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{HashMap, HashSet};

use cas_core::backend::Sending;
use cas_core::backend::index::Indexing;
use cas_core::{Key, Result};
use tokio::time::Instant;

use super::capacity::MOST_ARGUMENTS;
use super::receipt::{Receipt, Stamp, lifetime};
use super::unknown;
use crate::client::errors::{Reason, Rejection};
use crate::client::resp::{Commands, List, Reply};
use crate::client::topology::Topology;
use indexes::Sites;
use notes::{Note, Notes};
use packer::Packer;
use source::Source;

const FAILED: i64 = 1;
const BROKEN: i64 = 2;
/// Begins an error that the script gives when it has written nothing.
const UNWRITTEN: &[u8] = b"UNWRITTEN ";

/// The keys of requests and indexes that fit in a call on every server. Its other arguments are the
/// command, the script, the count of keys, the receipt, the turns, and up to seven in `ARGV`.
pub(super) const MOST_KEYS: usize = MOST_ARGUMENTS - 12;

/// A kind of request, as its script takes it.
pub(super) trait Request: Sync + Sized {
    type Outcome: Send;

    fn source() -> &'static Source;

    /// Its part of `KEYS`. There is at least one, and all are in one slot.
    fn keys(&self) -> impl Iterator<Item = &Key> + Clone;

    /// The key that stands for it in routing and in errors.
    fn key(&self) -> &Key;

    fn sending(&self) -> &Sending;

    /// The entities that it writes, for their indexes' sake.
    fn indexing(&self) -> impl Iterator<Item = (&Key, &Indexing)> {
        std::iter::empty()
    }

    /// Writes `packed_requests`.
    fn pack<'r>(requests: impl Iterator<Item = &'r Self>, known: &Known<'_>, packer: &mut Packer)
    where
        Self: 'r;

    /// The outcome of a request that has no note.
    fn plain_outcome() -> Option<Self::Outcome>;

    /// The outcome that a note with `code` stands for. `records` is the rest of the reply.
    fn outcome(
        &self,
        code: i64,
        note: &mut Note<'_, '_>,
        records: &mut List<'_>,
    ) -> Option<Result<Self::Outcome>>;
}

/// What the requests of one call have in common.
pub(super) struct Known<'a> {
    /// The keys, in order, whose records are known to be as expected.
    compared: &'a [&'a Key],
    sites: Sites<'a>,
}

/// What a script call has besides its requests.
pub(super) struct Envelope<'a> {
    pub topology: &'a Topology,
    pub receipt: &'a Receipt,
    pub stamp: &'a Stamp,
    pub deadline: Instant,
    /// Whether to send the script itself, which the server did not have.
    pub with_source: bool,
}

/// Adds the script call for `requests`.
pub(super) fn call<'r, R: Request + 'r>(
    commands: &mut Commands,
    Envelope { topology, receipt, stamp, deadline, with_source }: Envelope<'_>,
    requests: impl Iterator<Item = &'r R> + Clone,
    compared: &'r [&'r Key],
) {
    // Without a stamp the call only opens the receipt, and needs no requests.
    let requests = requests.filter(|_| receipt.stamp.is_some());
    let key_count = requests.clone().flat_map(R::keys).count();
    let mut packer = Packer::with_capacity(128 + 192 * key_count);
    let is_in_slot = |key: &Key| topology.slot_of(key) == receipt.slot;
    let sites = Sites::of(requests.clone().flat_map(R::indexing), key_count + 2, is_in_slot);
    let known = Known { compared, sites };
    R::pack(requests.clone(), &known, &mut packer);
    let requests_len = packer.as_bytes().len();
    known.sites.pack_writers(&mut packer);
    let ((packed, writers), index_keys) =
        (packer.as_bytes().split_at(requests_len), &known.sites.keys);
    let Source { text, hash } = R::source();
    let (command, script) = if with_source { ("EVAL", text) } else { ("EVALSHA", hash) };
    let keys = requests.flat_map(R::keys).map(|key| -> &str { key.as_str() });
    let keys = keys.chain([&*receipt.key, &*receipt.turns_key]);
    let keys = keys.chain(index_keys.iter().map(Key::as_str));
    let (count, mut places) = (key_count + 2 + index_keys.len(), None);
    if key_count + index_keys.len() <= MOST_KEYS {
        commands.begin(command, 2 + count + 6).text(script).number(count);
        keys.for_each(|key| _ = commands.text(key));
    } else {
        let keys = without_repeats(keys, count, places.insert(Packer::with_capacity(3 * count)));
        commands.begin(command, 2 + keys.len() + 7).text(script).number(keys.len());
        keys.iter().for_each(|key| _ = commands.text(key));
    }
    commands.text(receipt.stamp.as_ref().map_or(&[][..], |stamp| stamp)).text(stamp);
    commands.number(lifetime(deadline)).text(packed).number(index_keys.len()).text(writers);
    places.iter().for_each(|places| _ = commands.text(places.as_bytes()));
}

/// Each of the `count` `keys` once, for every message names its stream. It writes `packed_places`.
fn without_repeats<'k>(
    keys: impl Iterator<Item = &'k str>,
    count: usize,
    packer: &mut Packer,
) -> Vec<&'k str> {
    let (mut distinct, mut places) = (Vec::new(), HashMap::new());
    packer.array(count);
    for key in keys {
        packer.integer(*places.entry(key).or_insert_with(|| {
            distinct.push(key);
            distinct.len() as u64
        }));
    }
    distinct
}

/// A quick upper bound on the keys that `request` adds to a call.
pub(super) fn most_keys(request: &impl Request) -> usize {
    request.keys().count() + Sites::MOST_KEYS_OF_ONE * request.indexing().count()
}

/// How many different keys a call has for `request` alone.
pub(super) fn distinct_keys(request: &impl Request) -> usize {
    let sites = Sites::of(request.indexing(), 0, |_| true);
    request.keys().chain(&sites.keys).collect::<HashSet<_>>().len()
}

/// What the server made of a call.
pub(super) enum Answer<T> {
    /// The outcome of each request.
    Judged(Vec<Result<T>>),
    /// The receipt has this stamp instead of the one quoted, so this sending did nothing. If the
    /// server is full, this is how it said so.
    OtherStamp(Stamp, Option<Rejection>),
    Refused(Rejection),
}

pub(super) fn answer<'r, R: Request + 'r>(
    reply: Reply<'_>,
    requests: impl Iterator<Item = &'r R> + Clone,
) -> Answer<R::Outcome> {
    let answer = match reply {
        Reply::Integer(0) => {
            requests.map(|_| R::plain_outcome().map(Ok)).collect::<Option<_>>().map(Answer::Judged)
        }
        Reply::List(parts) => outcomes(parts, requests).map(Answer::Judged),
        Reply::Text(text) => text.split_first_chunk().and_then(|(stamp, rest)| {
            let full = (!rest.is_empty()).then(|| Rejection::parse(&String::from_utf8_lossy(rest)));
            full.as_ref()
                .is_none_or(|it| it.reason == Reason::Full)
                .then_some(Answer::OtherStamp(*stamp, full))
        }),
        Reply::Error(text) if let Some(text) = text.strip_prefix(UNWRITTEN) => {
            Some(Answer::Refused(Rejection::parse(&String::from_utf8_lossy(text)).without_doubt()))
        }
        Reply::Integer(_) | Reply::Nil | Reply::Error(_) => {
            Rejection::of(reply).map(Answer::Refused)
        }
    };
    answer.unwrap_or_else(|| Answer::Refused(Rejection::parse("the reply has an unexpected shape")))
}

fn outcomes<'r, R: Request + 'r>(
    mut parts: List<'_>,
    requests: impl Iterator<Item = &'r R> + Clone,
) -> Option<Vec<Result<R::Outcome>>> {
    let mut notes = Notes::new(parts.next()?.text()?)?;
    let mut outcomes = Vec::with_capacity(requests.size_hint().0);
    for (index, request) in (1..).zip(requests.clone()) {
        let Some(mut note) = notes.about(index)? else {
            outcomes.push(Ok(R::plain_outcome()?));
            continue;
        };
        outcomes.push(match note.integer()? {
            code @ (FAILED | BROKEN) => {
                let place = usize::try_from(note.integer()?).ok()?.checked_sub(1)?;
                let key = requests.clone().flat_map(R::keys).nth(place)?;
                let rejection = Rejection::parse(&String::from_utf8_lossy(note.text()?));
                Err(if code == FAILED {
                    rejection.at(key)
                } else {
                    unknown(key, &rejection.describe().1)
                })
            }
            code => request.outcome(code, &mut note, &mut parts)?,
        });
    }
    notes.are_read().then_some(outcomes)
}
