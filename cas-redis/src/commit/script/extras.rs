//! What a commit does besides its steps, as `steps.lua` and `writes.lua` describe it.

use cas_core::backend::{BELL_LIFETIME, Check, Commit, Operation, Score, Write};

use super::checks::{pack_check, pack_failure};
use super::keys::OtherKeys;
use super::packer::{Options, Packer};
use crate::commit::command::command_for;
use crate::commit::time::{millis, millis_rounded_up};

const AFTER: u64 = 1;
const AT_EXPIRY: u64 = 2;

/// Adds to the options of the commit's first step.
pub(super) fn pack_extras<'a>(
    options: &mut Options<'_>,
    commit: &'a Commit,
    keys: &mut OtherKeys<'a>,
) {
    if !commit.checks.is_empty() {
        pack_checks(options, commit, keys);
    }
    let is_append = |write: &Write| matches!(write.operation, Operation::Append { .. });
    for (name, appends) in [("appends", true), ("writes", false)] {
        let writes = commit.writes.iter().filter(|write| is_append(write) == appends);
        if let count @ 1.. = writes.clone().count() {
            let packer = options.add(name).array(count);
            writes.for_each(|write| pack_write(packer, write, keys));
        }
    }
    options.flag("grows", commit.writes.iter().any(Write::needs_memory));
}

fn pack_checks<'a>(options: &mut Options<'_>, commit: &'a Commit, keys: &mut OtherKeys<'a>) {
    let mut repeats = commit.failures(|_, _| None).into_iter().map(|it| it.check).peekable();
    let packer = options.add("checks").array(commit.checks.len());
    for (number, check) in commit.checks.iter().enumerate() {
        match repeats.next_if_eq(&number) {
            Some(_) => pack_failure(packer, keys.place_of(&check.key)),
            None => pack_check(packer, check, keys.place_of(&check.key)),
        }
    }
    let tokens = commit.checks.iter().filter_map(Check::token);
    let mut tokens: Vec<u64> = tokens.map(|key| keys.place_of(key)).collect();
    tokens.sort_unstable();
    tokens.dedup();
    if !tokens.is_empty() {
        tokens.iter().fold(options.add("tokens").array(tokens.len()), |all, &it| all.integer(it));
    }
}

fn pack_write<'a>(packer: &mut Packer, write: &'a Write, keys: &mut OtherKeys<'a>) {
    let place = keys.place_of(&write.key);
    match &write.operation {
        Operation::AddMember { member, score: Score::After { delay, bell } } => {
            packer.array(if bell.is_some() { 6 } else { 4 }).integer(AFTER).integer(place);
            packer.text(member).integer(millis_rounded_up(*delay));
            if let Some(bell) = bell {
                packer.integer(keys.place_of(bell)).integer(millis(BELL_LIFETIME));
            }
        }
        Operation::AddMember { member, score: Score::ExpiryOf(key) } => {
            packer
                .array(4)
                .integer(AT_EXPIRY)
                .integer(place)
                .text(member)
                .integer(keys.place_of(key));
        }
        operation => {
            let (command, arguments) = command_for(operation);
            packer.array(2 + arguments.len()).text(command).integer(place);
            arguments.iter().for_each(|argument| _ = packer.text(argument));
        }
    }
}
