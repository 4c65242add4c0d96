//! The arguments and the replies of the scripts. There is one for each kind of request, and
//! `receipt.lua` describes what they have in common.

mod checks;
mod commit;
mod extras;
mod increment;
mod keys;
mod notes;
mod packer;
mod source;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;

use cas_core::backend::{Check, Sending};
use cas_core::{Key, Result};
use tokio::time::Instant;

use super::capacity::MOST_ARGUMENTS;
use super::errors::unknown;
use super::precheck::Staged;
use super::receipt::{Receipt, Stamp, lifetime};
use crate::client::errors::{Reason, Rejection};
use crate::client::resp::{Commands, List, Reply};
use crate::client::topology::Topology;
use checks::SharedChecks;
use keys::OtherKeys;
use notes::{Note, ScriptNotes};
use packer::Packer;
use source::ScriptSource;

const FAILED: i64 = 1;
const BROKEN: i64 = 2;
/// Begins an error that the script gives when it has written nothing.
const UNWRITTEN: &[u8] = b"UNWRITTEN ";

/// The keys of requests that fit in a call on every server. Its other arguments are the
/// command, the script, the count of keys, the receipt, the turns, and seven in `ARGV`.
pub(super) const MOST_KEYS: usize = MOST_ARGUMENTS - 12;

/// The script asks whether so many keys exist with one command.
const MOST_OPTIONAL_KEYS: usize = 1000;

/// A kind of request, as its script takes it.
pub(super) trait ScriptRequest: Sync + Sized {
    type Outcome: Send;

    fn source() -> &'static ScriptSource;

    /// Its part of `KEYS`. There is at least one, and all are in one slot.
    fn keys(&self) -> impl Iterator<Item = &Key> + Clone;

    /// The key that stands for it in routing and in errors.
    fn key(&self) -> &Key;

    fn sending(&self) -> &Sending;

    /// The keys that its own checks and writes name, with repeats.
    fn other_keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::empty()
    }

    /// Its shared checks, each with its number among all of its checks.
    fn shared_checks(&self) -> impl Iterator<Item = (usize, &Arc<Check>)> {
        std::iter::empty()
    }

    /// Writes `packed_requests`.
    fn pack<'r>(
        requests: impl Iterator<Item = &'r Self>,
        known: &mut Known<'r>,
        packer: &mut Packer,
    ) where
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
    staged: &'a [Staged<'a>],
    other_keys: OtherKeys<'a>,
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
pub(super) fn call<'r, R: ScriptRequest + 'r>(
    commands: &mut Commands,
    Envelope { topology, receipt, stamp, deadline, with_source }: Envelope<'_>,
    requests: impl Iterator<Item = &'r R> + Clone,
    compared: &'r [&'r Key],
    staged: &'r [Staged<'r>],
) {
    // Without a stamp the call only opens the receipt, and needs no requests.
    let requests = requests.filter(|_| receipt.stamp.is_some());
    let key_count = requests.clone().flat_map(R::keys).count();
    let mut packer = Packer::with_capacity(128 + 192 * key_count);
    let mut shared = SharedChecks::default();
    for (index, request) in (1..).zip(requests.clone()) {
        request.shared_checks().for_each(|(number, check)| shared.add(check, index, number));
    }
    shared.retain(|key| topology.slot_of(key) == receipt.slot);
    let mut known = Known { compared, staged, other_keys: OtherKeys::after(key_count + 2) };
    shared.pack(&mut packer, &mut known.other_keys);
    let (shared_len, shared_key_count) = (packer.as_bytes().len(), known.other_keys.keys.len());
    R::pack(requests.clone(), &mut known, &mut packer);
    let (packed_shared, packed_requests) = packer.as_bytes().split_at(shared_len);

    let ScriptSource { text, hash } = R::source();
    let (command, script) = if with_source { ("EVAL", text) } else { ("EVALSHA", hash) };
    let other_keys = &known.other_keys.keys;
    let count = key_count + 2 + other_keys.len();
    commands.begin(command, 2 + count + 7).text(script).number(count);
    requests.flat_map(R::keys).for_each(|key| _ = commands.text(key.as_str()));
    commands.text(&*receipt.key).text(&*receipt.turns_key);
    other_keys.iter().for_each(|key| _ = commands.text(key.as_str()));
    commands.text(receipt.stamp.as_ref().map_or(&[][..], |stamp| stamp)).text(stamp);
    commands.number(lifetime(deadline)).text(packed_requests).number(other_keys.len());
    if shared.hold_if_absent() && shared_key_count <= MOST_OPTIONAL_KEYS {
        commands.number(shared_key_count);
    } else {
        commands.text("");
    }
    commands.text(packed_shared);
}

/// A quick upper bound on the keys that `request` adds to a call.
pub(super) fn most_keys(request: &impl ScriptRequest) -> usize {
    request.keys().count() + request.shared_checks().count() + request.other_keys().count()
}

/// How many keys a call has for `request` alone.
pub(super) fn distinct_keys(request: &impl ScriptRequest) -> usize {
    let others = request.other_keys().collect::<HashSet<_>>().len();
    request.keys().count() + request.shared_checks().count() + others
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

pub(super) fn answer<'r, R: ScriptRequest + 'r>(
    reply: Reply<'_>,
    requests: impl Iterator<Item = &'r R>,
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

fn outcomes<'r, R: ScriptRequest + 'r>(
    mut parts: List<'_>,
    requests: impl Iterator<Item = &'r R>,
) -> Option<Vec<Result<R::Outcome>>> {
    let mut notes = ScriptNotes::new(parts.next()?.text()?)?;
    let mut outcomes = Vec::with_capacity(requests.size_hint().0);
    for (index, request) in (1..).zip(requests) {
        let Some(mut note) = notes.about(index)? else {
            outcomes.push(Ok(R::plain_outcome()?));
            continue;
        };
        outcomes.push(match note.integer()? {
            code @ (FAILED | BROKEN) => {
                let key = &Key::from(str::from_utf8(note.text()?).ok()?);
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
