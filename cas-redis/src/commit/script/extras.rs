//! What a commit does besides its steps, as `steps.lua` and `writes.lua` describe it.

use cas_core::backend::{Action, BELL_LIFETIME, Check, Commit, Operation, Score, Write};

use super::checks::{pack_check, pack_failure};
use super::keys::OtherKeys;
use super::packer::{Options, Runs};
use crate::commit::command::command_for;
use crate::commit::time::{millis, millis_rounded_up};

const AFTER: u64 = 1;
const AT_EXPIRY: u64 = 2;
const AT_TIME: u64 = 3;

/// Adds the checks and writes to `extras`, and their places to the options of the commit's first step.
pub(super) fn pack_extras<'a>(
    options: &mut Options<'_>,
    extras: &mut Runs<'_>,
    commit: &'a Commit,
    keys: &mut OtherKeys<'a>,
) {
    if !commit.checks.is_empty() {
        options.add("checks").integer(extras.series(|runs| pack_checks(runs, commit, keys)));
        pack_tokens(options, commit, keys);
    }
    let is_append = |write: &Write| matches!(write.operation, Operation::Append { .. });
    for (name, appends) in [("appends", true), ("writes", false)] {
        let mut writes = commit.writes.iter().filter(|it| is_append(it) == appends).peekable();
        if writes.peek().is_some() {
            let first = extras.series(|runs| writes.for_each(|it| pack_write(runs, it, keys)));
            options.add(name).integer(first);
        }
    }
    let sets_fields = commit.steps.iter().any(|step| matches!(step.action, Action::Update(_)));
    options.flag("grows", !sets_fields && commit.writes.iter().any(Write::needs_memory));
}

fn pack_checks<'a>(runs: &mut Runs<'_>, commit: &'a Commit, keys: &mut OtherKeys<'a>) {
    let mut repeats = commit.failures(|_, _| None).into_iter().map(|it| it.check).peekable();
    for (number, check) in commit.checks.iter().enumerate() {
        let place = keys.place_of(&check.key);
        match repeats.next_if_eq(&number) {
            Some(_) => pack_failure(runs, place),
            None => pack_check(check, place, |items| runs.begin(items)),
        }
    }
}

fn pack_tokens<'a>(options: &mut Options<'_>, commit: &'a Commit, keys: &mut OtherKeys<'a>) {
    let tokens = commit.checks.iter().filter_map(Check::token);
    let mut tokens: Vec<u64> = tokens.map(|key| keys.place_of(key)).collect();
    tokens.sort_unstable();
    tokens.dedup();
    if !tokens.is_empty() {
        tokens.iter().fold(options.add("tokens").array(tokens.len()), |all, &it| all.integer(it));
    }
}

fn pack_write<'a>(runs: &mut Runs<'_>, write: &'a Write, keys: &mut OtherKeys<'a>) {
    let place = keys.place_of(&write.key);
    match &write.operation {
        Operation::AddMember { member, score: Score::After { delay, bell } } => {
            let packer = runs.begin(if bell.is_some() { 6 } else { 4 });
            packer.integer(AFTER).integer(place).text(member).integer(millis_rounded_up(*delay));
            if let Some(bell) = bell {
                packer.integer(keys.place_of(bell)).integer(millis(BELL_LIFETIME));
            }
        }
        Operation::AddMember { member, score: Score::At { millis: time, bell } } => {
            let packer = runs.begin(6).integer(AT_TIME).integer(place).text(member);
            packer
                .text(time.to_string())
                .integer(keys.place_of(bell))
                .integer(millis(BELL_LIFETIME));
        }
        Operation::AddMember { member, score: Score::ExpiryOf(key) } => {
            runs.begin(4)
                .integer(AT_EXPIRY)
                .integer(place)
                .text(member)
                .integer(keys.place_of(key));
        }
        operation => {
            let (command, arguments) = command_for(operation);
            let packer = runs.begin(2 + arguments.len()).text(command).integer(place);
            arguments.iter().for_each(|argument| _ = packer.text(argument));
        }
    }
}
