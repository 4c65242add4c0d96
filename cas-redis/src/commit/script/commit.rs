//! Commits, as `steps.lua` describes them.

use std::sync::{Arc, LazyLock};

use cas_core::backend::{Action, Check, Commit, CommitOutcome, Expected, Sending, Step, Ttl};
use cas_core::{Key, Record, Result, Version};
use smallvec::SmallVec;

use super::checks::failures_in;
use super::extras::pack_extras;
use super::notes::Note;
use super::packer::{Options, Packer, Runs};
use super::{Known, ScriptRequest, ScriptSource};
use crate::client::read::record_as;
use crate::client::resp::{List, Reply};
use crate::commit::errors::not_applied;

const CONFLICT: i64 = 3;
const DRIFTED: i64 = 4;
const HELD: i64 = 5;
const CHECKS_FAILED: i64 = 6;

/// Stands for the layout of a step that compares only `_version`.
const VERSION_ALONE: usize = 0;
/// These stand for the layout of a step on a string. A swap is a whole commit that only replaces one.
const STRING: i64 = -1;
const SWAP: i64 = -2;

/// A step looks this far back for a layout that it can share.
const LAYOUTS_SEARCHED: usize = 8;

type Changes<'a> = SmallVec<[(&'a [u8], Option<&'a [u8]>); 8]>;

impl ScriptRequest for Commit {
    type Outcome = CommitOutcome;

    fn source() -> &'static ScriptSource {
        static SOURCE: LazyLock<ScriptSource> = LazyLock::new(|| {
            ScriptSource::of(&[
                include_str!("checks.lua"),
                include_str!("writes.lua"),
                include_str!("steps.lua"),
                include_str!("swaps.lua"),
                include_str!("commit.lua"),
            ])
        });
        &SOURCE
    }

    /// A commit without steps is given one that does nothing.
    fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        self.steps.iter().map(|step| &step.key).chain(self.steps.is_empty().then(|| self.key()))
    }

    fn key(&self) -> &Key {
        self.key()
    }

    fn sending(&self) -> &Sending {
        &self.sending
    }

    fn other_keys(&self) -> impl Iterator<Item = &Key> {
        let checked = self.checks.iter().flat_map(|check| [Some(&check.key), check.token()]);
        let written = self.writes.iter().flat_map(|write| [Some(&write.key), write.second_key()]);
        checked.chain(written).flatten()
    }

    fn shared_checks(&self) -> impl Iterator<Item = (usize, &Arc<Check>)> {
        (self.checks.len()..).zip(&self.shared_checks)
    }

    fn pack<'r>(
        commits: impl Iterator<Item = &'r Self>,
        known: &mut Known<'r>,
        packer: &mut Packer,
    ) {
        let (mut layouts, mut extras) = (Layouts::default(), Packer::with_capacity(0));
        extras.runs(|extras| {
            packer.runs(|steps| {
                commits.for_each(|it| pack_commit(it, steps, &mut layouts, extras, known));
            });
        });
        packer.array(layouts.0.len());
        layouts.0.iter().for_each(|expected| pack_layout(packer, expected));
        packer.append(&extras);
    }

    fn plain_outcome() -> Option<CommitOutcome> {
        Some(CommitOutcome::Committed)
    }

    fn outcome(
        &self,
        code: i64,
        note: &mut Note<'_, '_>,
        records: &mut List<'_>,
    ) -> Option<Result<CommitOutcome>> {
        if code == CHECKS_FAILED {
            return failures_in(note, self.all_checks().count()).map(CommitOutcome::Failed).map(Ok);
        }
        let (first, place) = (note.integer()?, note.integer()?);
        // The reply had no room for the records. The next attempt is in a smaller crowd.
        if code == CONFLICT && matches!(records.clone().next(), Some(Reply::Nil)) {
            records.next();
            return Some(Err(not_applied(self.key())));
        }
        let step = place.checked_sub(first).and_then(|it| usize::try_from(it).ok());
        let mut found = || {
            let found = self
                .steps
                .iter()
                .map(|step| Some(record_as(&step.key, step.reads_string(), records.next()?)));
            found.collect::<Option<Vec<Result<Record>>>>()
        };
        Some(match code {
            CONFLICT => found()?.into_iter().collect::<Result<_>>().map(CommitOutcome::Conflict),
            // The commit stands, even if a key has since been given another type.
            DRIFTED => {
                let found = found()?.into_iter().map(Result::unwrap_or_default);
                Ok(CommitOutcome::Drifted(found.collect()))
            }
            HELD => Ok(CommitOutcome::Held { step: step.filter(|&it| it < self.steps.len())? }),
            _ => return None,
        })
    }
}

/// The distinct layouts of a call's steps, each as the expectation of a step that has it.
#[derive(Default)]
struct Layouts<'a>(SmallVec<[&'a Expected; 2]>);

impl<'a> Layouts<'a> {
    /// Counted from 1.
    fn place_of(&mut self, expected: &'a Expected) -> usize {
        let is_alike = |other: &&Expected| {
            other.scope.shares_names(&expected.scope)
                && other.record.has_same_names(&expected.record)
        };
        let age = self.0.iter().rev().take(LAYOUTS_SEARCHED).position(is_alike);
        if age.is_none() {
            self.0.push(expected);
        }
        self.0.len() - age.unwrap_or(0)
    }
}

fn pack_commit<'a>(
    commit: &'a Commit,
    steps: &mut Runs<'_>,
    layouts: &mut Layouts<'a>,
    extras: &mut Runs<'_>,
    known: &mut Known<'a>,
) {
    let mut stage_of = |step: &Step| {
        let found = known.staged.binary_search_by_key(&&step.key, |it| it.target).ok();
        found.map(|at| known.other_keys.push(&known.staged[at].key))
    };
    let stages: Vec<Option<u64>> =
        commit.steps.iter().take_while(|_| !known.staged.is_empty()).map(&mut stage_of).collect();
    let mut of_commit = |options: &mut Options<'_>| {
        if let more @ 1.. = commit.steps.len().saturating_sub(1) {
            options.add("more").integer(more as u64);
        }
        if !commit.checks.is_empty() || !commit.writes.is_empty() {
            pack_extras(options, extras, commit, &mut known.other_keys);
        }
    };
    if commit.steps.is_empty() {
        steps.begin(2).boolean(false).options(&mut of_commit);
    }
    for (place, step) in commit.steps.iter().enumerate() {
        let is_compared = known.compared.binary_search(&&step.key).is_ok();
        let more_options = (place == 0).then_some(&mut of_commit);
        if step.reads_string() {
            let is_swap = !is_compared && is_swap(commit);
            let staged_at = stages.get(place).copied().flatten();
            pack_string_step(steps, step, is_swap, is_compared, staged_at, more_options);
        } else {
            let is_quick = is_compared || step.expected.is_of_version_alone();
            let layout = (!is_quick).then(|| layouts.place_of(&step.expected));
            pack_step(steps, step, layout, more_options);
        }
    }
}

fn is_swap(Commit { steps, checks, writes, .. }: &Commit) -> bool {
    let [Step { expected, action: Action::Update(update), turn: None, .. }] = &steps[..] else {
        return false;
    };
    expected.record.is_string()
        && update.record.is_string()
        && update.ttl == Ttl::Keep
        && checks.is_empty()
        && writes.is_empty()
}

fn field_count(record: &Record) -> usize {
    usize::from(record.version().is_some()) + record.fields().len()
}

fn pack_layout(packer: &mut Packer, Expected { record: expected, scope }: &Expected) {
    let version = expected.version().map(|_| Record::VERSION_FIELD.as_bytes());
    let names = version.into_iter().chain(expected.fields().map(|(name, _)| name));
    packer.map(3).text("size").integer(field_count(expected) as u64);
    packer.text("places").map(field_count(expected));
    for (place, name) in (1..).zip(names) {
        packer.text(name).integer(place);
    }
    // Packed twice, so that the server unpacks it only for a record that is not as expected.
    match scope.names() {
        Some(names) => packer.text("scope").nested(|packer| {
            names.iter().fold(packer.array(names.len()), |list, name| list.text(&**name));
        }),
        None => packer.text("scope").boolean(false),
    };
}

/// A step has no `layout` if the script is to compare only its version. The first of a commit has
/// `more_options`.
fn pack_step(
    runs: &mut Runs<'_>,
    step: &Step,
    layout: Option<usize>,
    more_options: Option<impl FnOnce(&mut Options<'_>)>,
) {
    let (expected, written) = (&step.expected.record, Written::by(step));
    let value_count = layout.map_or(1, |_| field_count(expected));
    let packer = runs.begin(2 + value_count + written.item_count());
    packer.integer(layout.unwrap_or(VERSION_ALONE) as u64);
    pack_options(packer, step, &written, more_options);
    expected.version().iter().for_each(|version| _ = packer.text(version.to_bytes()));
    if layout.is_some() {
        expected.fields().for_each(|(_, value)| _ = packer.text(value));
    }
    written.pack(packer);
}

/// If it `is_compared` already, the script is not told what to expect. If its new string is staged, the script
/// is told the place of that key instead.
fn pack_string_step(
    runs: &mut Runs<'_>,
    step: &Step,
    is_swap: bool,
    is_compared: bool,
    staged_at: Option<u64>,
    more_options: Option<impl FnOnce(&mut Options<'_>)>,
) {
    let (expected, written) = (&step.expected.record, Written::by(step));
    let packer = runs.begin(3 + written.item_count()).signed(if is_swap { SWAP } else { STRING });
    pack_options(packer, step, &written, more_options);
    match expected.as_string() {
        _ if is_compared => packer.integer(0),
        Some(bytes) => packer.text(bytes),
        None => packer.boolean(expected.is_other_type()),
    };
    match staged_at {
        Some(place) => _ = packer.integer(place),
        None => written.pack(packer),
    }
}

/// What a step stores.
#[derive(Default)]
struct Written<'a> {
    string: Option<&'a [u8]>,
    version: Option<Version>,
    changes: Changes<'a>,
}

impl<'a> Written<'a> {
    #[inline]
    fn by(step: &'a Step) -> Self {
        let Action::Update(update) = &step.action else { return Self::default() };
        match update.record.as_string() {
            None => Self {
                string: None,
                version: update.record.version(),
                changes: step.changes(update).collect(),
            },
            string => Self { string, ..Self::default() },
        }
    }

    fn set_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.changes.iter().filter_map(|&(name, value)| Some((name, value?)))
    }

    fn item_count(&self) -> usize {
        let fields = usize::from(self.version.is_some()) + self.set_fields().count();
        usize::from(self.string.is_some()) + 2 * fields
    }

    fn pack(&self, packer: &mut Packer) {
        self.string.iter().for_each(|bytes| _ = packer.text(bytes));
        if let Some(version) = self.version {
            packer.text(Record::VERSION_FIELD).text(version.to_bytes());
        }
        self.set_fields().for_each(|(name, value)| _ = packer.text(name).text(value));
    }
}

fn pack_options(
    packer: &mut Packer,
    step: &Step,
    written: &Written<'_>,
    more_options: Option<impl FnOnce(&mut Options<'_>)>,
) {
    packer.options(|options| {
        if let Some(add) = more_options {
            add(options);
        }
        if let Some(turn) = step.turn {
            options.add("turn").integer(turn.get());
            options.flag("ends_turn", step.ends_turn);
        }
        match &step.action {
            Action::Keep | Action::Expire(_) => {}
            Action::Update(update) => {
                options.flag("replace", update.replace && written.string.is_none())
            }
            Action::Delete => options.flag("delete", true),
        }
        let removed = written.changes.iter().filter(|(_, value)| value.is_none());
        if let count @ 1.. = removed.clone().count() {
            removed.fold(options.add("remove").array(count), |names, (name, _)| names.text(name));
        }
        if step.action.ttl() != Ttl::Keep {
            options.add("ttl").ttl(step.action.ttl());
        }
    });
}
