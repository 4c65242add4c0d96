//! Comparing large records in the client, on the script's behalf.
//!
//! Lua hashes every string that it is given, so comparing 1 MiB there takes 2 ms, and 200 fields take
//! four times as long as reading them. The client reads such records under `WATCH` instead. Those that
//! are as expected are left out of the script call, whose `EXEC` fails if any has changed since.
//!
//! The new value of such a string does not go through Lua either. The same transaction *stages* it under a
//! key of its own, which the script renames if the commit holds, and which is deleted if not.

use std::time::Duration;

use cas_core::backend::{Action, Expected, Step};
use cas_core::{Key, Record};

use crate::client::errors::{Reason, Rejection, Undelivered};
use crate::client::read::command_for;
use crate::client::resp::{Commands, Reply};
use crate::client::topology::Link;

/// Roughly what the script takes to compare a field, and a byte.
const FIELD_NANOS: usize = 250;
const BYTE_NANOS: usize = 2;
/// A record that takes it less is not worth reading.
const LEAST_RECORD_NANOS: usize = 10_000;
/// Records that take it less together are not worth another round trip.
const LEAST_TOTAL_NANOS: usize = 150_000;

/// What came of reading records under `WATCH`.
pub(super) enum Precheck<'s> {
    /// These keys, which are sorted, are as expected and are being watched.
    Compared(Vec<&'s Key>),
    /// This user or this server has no transactions.
    Unsupported,
}

impl Precheck<'_> {
    /// For a server that is not known to honour `WATCH`.
    pub fn untrusted(self) -> Self {
        match self {
            Self::Compared(_) => Self::Compared(Vec::new()),
            Self::Unsupported => Self::Unsupported,
        }
    }
}

/// The new value of a string, on its way past Lua.
pub(super) struct Staged<'s> {
    /// The string's own key.
    pub target: &'s Key,
    pub key: Key,
    pub value: &'s [u8],
}

/// The new strings of those `steps` whose keys are `compared`, in the order of their keys. They are staged
/// beside the call's `receipt`.
pub(super) fn staged<'s>(steps: &[&'s Step], compared: &[&Key], receipt: &str) -> Vec<Staged<'s>> {
    let stage = |(number, step): (usize, &&'s Step)| {
        let Action::Update(update) = &step.action else { return None };
        let value = update.record.as_string().filter(|_| step.reads_string())?;
        compared.binary_search(&&step.key).ok()?;
        Some(Staged { target: &step.key, key: Key::from(&*format!("{receipt}:{number}")), value })
    };
    let mut staged = Vec::from_iter(steps.iter().enumerate().filter_map(stage));
    staged.sort_unstable_by_key(|it| it.target);
    staged
}

/// The steps to compare in the client, if any are worth it.
pub(super) fn large_steps<'s>(steps: impl Iterator<Item = &'s Step>) -> Vec<&'s Step> {
    let large: Vec<_> = steps.filter(|step| nanos(&step.expected) >= LEAST_RECORD_NANOS).collect();
    let total: usize = large.iter().map(|step| nanos(&step.expected)).sum();
    if total >= LEAST_TOTAL_NANOS { large } else { Vec::new() }
}

fn nanos(expected @ Expected { record, .. }: &Expected) -> usize {
    // Of a hash that is left out, the script still checks the version.
    if record.version().is_none() && !record.is_string() || expected.is_of_version_alone() {
        return 0;
    }
    FIELD_NANOS * record.fields().len() + BYTE_NANOS * record.size()
}

/// `link` must be private, and its next pipeline must be the transaction.
pub(super) async fn precheck<'s>(
    link: &mut Link<'_>,
    steps: &[&'s Step],
) -> Result<Precheck<'s>, Undelivered> {
    // This ends earlier watches. It also finds out a denied `MULTI`, without which the script would
    // run unguarded.
    let mut commands = Commands::bare("MULTI");
    commands.begin("EXEC", 0).begin("WATCH", steps.len());
    steps.iter().for_each(|step| _ = commands.text(step.key.as_str()));
    steps.iter().for_each(|step| {
        _ = commands.begin(command_for(step.reads_string()), 1).text(step.key.as_str())
    });
    let replies = link.send(commands, Duration::ZERO).await;
    let replies = replies.map_err(|lost| Undelivered { maybe_sent: false, ..lost })?;
    let mut replies = replies.iter();
    if let Some(rejection) = replies.by_ref().take(3).filter_map(Rejection::of).next() {
        let is_lasting = matches!(rejection.reason, Reason::CommandDenied | Reason::Unknown);
        return Ok(if is_lasting { Precheck::Unsupported } else { Precheck::Compared(Vec::new()) });
    }
    let same =
        steps.iter().zip(replies).filter(|(step, reply)| is_record(*reply, &step.expected.record));
    let mut keys: Vec<&Key> = same.map(|(step, _)| &step.key).collect();
    keys.sort_unstable();
    Ok(Precheck::Compared(keys))
}

/// Whether the reply to a read is `expected`.
fn is_record(reply: Reply<'_>, expected: &Record) -> bool {
    match expected.as_string() {
        Some(bytes) => reply.text() == Some(bytes),
        None => reply.pairs().is_some_and(|fields| expected.consists_of(fields)),
    }
}
