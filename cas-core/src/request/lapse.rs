//! An expiry that does not expose its record to eviction.
//!
//! A server that is short of memory evicts keys that expire, so the records of requests have no expiry.
//! The commit that writes one adds it to the *list* of its slot instead: a sorted set of keys, by the
//! time at which each lapses.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{
    Backend, Check, Commit, CommitOutcome, Guard, Operation, Predicate, Score, Write,
};
use crate::entity::KeyParts;
use crate::kernel::Client;
use crate::model::{HELPER_PREFIX, Key, Namespace, Result, slot};
use crate::store::Context;

/// The write that has the record under `key` lapse after `lifetime`.
pub(super) fn listing(context: &Context, key: &Key, lifetime: Duration) -> Write {
    let score = Score::After { delay: lifetime, bell: None };
    Write {
        key: list_of(context, key),
        operation: Operation::AddMember { member: member_for(key), score },
    }
}

/// The write that takes `key` off its list, if it is that of a request's record, in any scope.
pub(crate) fn unlisting(context: &Context, key: &Key) -> Option<Write> {
    let prefix = KeyParts::of(key, context.namespace().root_of(key)).prefix;
    let name = key.as_str()[prefix.len()..].strip_prefix(HELPER_PREFIX)?;
    (name.starts_with(":request:") || name.starts_with(":result:")).then(|| Write {
        key: list_of(context, key),
        operation: Operation::RemoveMember(member_for(key)),
    })
}

/// The list of the record under `key`. All scopes share it.
pub(super) fn list_of(context: &Context, key: &Key) -> Key {
    list_in(context.namespace().root_of(key), context.kernel.backend.slot_of(key))
}

/// `root` is a namespace, with the tag of a partition if it has any.
fn list_in(root: &str, slot: u16) -> Key {
    let tag = match slot::tagged_slot(root) {
        Some(_) => String::new(),
        None => format!(":{{{}}}", slot::tag_for(slot)),
    };
    Key::from(&*[root, HELPER_PREFIX, ":lapses", &tag].concat())
}

pub(super) fn all_lists(namespace: &Namespace, backend: &dyn Backend) -> Vec<Key> {
    let root = namespace.root();
    if namespace.partitions().is_some() || slot::tagged_slot(root).is_some() {
        let roots = namespace.keys_everywhere("");
        return roots.iter().map(|root| list_in(root.as_str(), 0)).collect();
    }
    let has_slots = backend.slot_of(&list_in(root, 1)) == 1;
    (0..if has_slots { slot::SLOTS as u16 } else { 1 }).map(|slot| list_in(root, slot)).collect()
}

/// Removes those of `records` that are due in `list`, and says how many were deleted.
///
/// A record that has been given an expiry since it was listed is left to that, and only leaves the list.
/// So does one in another slot, which a server has been given since.
pub(super) async fn remove(
    client: &Client,
    list: &Key,
    records: Vec<Key>,
    deadline: Instant,
) -> Result<usize> {
    let slot_of = |key| client.kernel.backend.slot_of(key);
    let (mut due, mut unlisted): (Vec<&Key>, Vec<&Key>) =
        records.iter().partition(|key| slot_of(key) == slot_of(list));
    while !due.is_empty() || !unlisted.is_empty() {
        let commit = removal(list, &due, &unlisted, deadline);
        let CommitOutcome::Failed(failures) =
            client.commit_upkeep(vec![commit]).await.remove(0).1?
        else {
            return Ok(due.len());
        };
        let has_failed = |check| failures.binary_search_by_key(&check, |it| it.check).is_ok();
        let mut checks = 2 * due.len()..;
        unlisted.retain(|_| !checks.next().is_some_and(has_failed));
        for (place, key) in std::mem::take(&mut due).into_iter().enumerate() {
            match [2 * place, 2 * place + 1].map(has_failed) {
                [false, false] => due.push(key),
                [false, true] => unlisted.push(key),
                [true, _] => {}
            }
        }
    }
    Ok(0)
}

/// Each record that is `due` has two checks. Whoever lists a record anew also writes it, so the guard
/// of the second serves for both. After those comes one check for each that is only `unlisted`.
fn removal(list: &Key, due: &[&Key], unlisted: &[&Key], deadline: Instant) -> Commit {
    let mut commit = Commit::new([], deadline);
    let is_due = |key: &Key| Check {
        key: list.clone(),
        predicate: Predicate::IsDue(member_for(key)),
        guard: Guard::None,
    };
    for &key in due {
        let lasts =
            Check { key: key.clone(), predicate: Predicate::NeverExpires, guard: Guard::OwnKey };
        commit.checks.extend([is_due(key), lasts]);
        commit.writes.push(Write { key: key.clone(), operation: Operation::Delete });
    }
    commit.checks.extend(unlisted.iter().copied().map(is_due));
    let unlist = |key: &&Key| Write {
        key: list.clone(),
        operation: Operation::RemoveMember(member_for(key)),
    };
    commit.writes.extend(due.iter().chain(unlisted).map(unlist));
    commit
}

fn member_for(key: &Key) -> Vec<u8> {
    key.as_str().into()
}
