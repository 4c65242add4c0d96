//! Commits, as `steps.lua` describes them.

use std::mem;
use std::sync::LazyLock;

use cas_core::backend::index::Indexing;
use cas_core::backend::{Action, Check, Commit, CommitOutcome, Sending, Step, Ttl};
use cas_core::{Key, Record, Result};
use smallvec::SmallVec;

use super::effect::{effect_keys, pack_effect};
use super::indexes::{Sites, objection};
use super::notes::Note;
use super::packer::{Options, Packer, Runs};
use super::{Known, Request, Source};
use crate::client::read::record_from;
use crate::client::resp::{List, Reply};
use crate::commit::not_applied;

const CONFLICT: i64 = 3;
const DRIFTED: i64 = 4;
const HELD: i64 = 5;

/// Stands for the layout of a step that compares only `_version`.
const VERSION_ALONE: usize = 0;

/// A step looks this far back for a layout that it can share.
const LAYOUTS_SEARCHED: usize = 8;

type Changes<'a> = SmallVec<[(&'a [u8], Option<&'a [u8]>); 8]>;

impl Request for Commit {
    type Outcome = CommitOutcome;

    fn source() -> &'static Source {
        static SOURCE: LazyLock<Source> = LazyLock::new(|| {
            Source::of(&[
                include_str!("statuses.lua"),
                include_str!("indexes.lua"),
                include_str!("effects.lua"),
                include_str!("steps.lua"),
                include_str!("commit.lua"),
            ])
        });
        &SOURCE
    }

    /// Effects go first: `XADD` is the one write that opening a receipt cannot try out.
    fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        effect_keys(&self.effects).chain(self.steps.iter().map(|step| &step.key))
    }

    fn key(&self) -> &Key {
        self.key()
    }

    fn sending(&self) -> &Sending {
        &self.sending
    }

    fn indexing(&self) -> impl Iterator<Item = (&Key, &Indexing)> {
        self.steps.iter().filter_map(|step| Some((&step.key, step.indexing.as_ref()?)))
    }

    fn pack<'r>(commits: impl Iterator<Item = &'r Self>, known: &Known<'_>, packer: &mut Packer) {
        let mut layouts = Layouts::default();
        packer.runs(|runs| {
            for commit in commits {
                let mut more = effect_keys(&commit.effects).count() + commit.steps.len() - 1;
                for effect in &commit.effects {
                    pack_effect(runs, effect, mem::take(&mut more));
                }
                for step in &commit.steps {
                    let is_compared = known.compared.binary_search(&&step.key).is_ok();
                    let is_quick = is_compared || step.check.is_of_version_alone();
                    let layout = (!is_quick).then(|| layouts.place_of(&step.check));
                    pack_step(runs, step, &known.sites, layout, mem::take(&mut more));
                }
            }
        });
        packer.array(layouts.0.len());
        layouts.0.iter().for_each(|check| pack_layout(packer, check));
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
        let (first, place) = (note.integer()?, note.integer()?);
        // The reply had no room for the records. The next attempt is in a smaller crowd.
        if code == CONFLICT && matches!(records.clone().next(), Some(Reply::Nil)) {
            records.next();
            return Some(Err(not_applied(self.key())));
        }
        let effect_steps = effect_keys(&self.effects).count();
        let step = place.checked_sub(first).and_then(|it| usize::try_from(it).ok());
        let step = step.and_then(|it| it.checked_sub(effect_steps));
        let mut found = || {
            records.take(effect_steps).for_each(drop);
            let found = self.steps.iter().map(|step| Some(record_from(&step.key, records.next()?)));
            found.collect::<Option<Vec<Result<Record>>>>()
        };
        Some(match code {
            CONFLICT => found()?.into_iter().collect::<Result<_>>().map(CommitOutcome::Conflict),
            // The commit stands, even if a key has since been given another type.
            DRIFTED => {
                let found = found()?.into_iter().map(Result::unwrap_or_default);
                Ok(CommitOutcome::Drifted(found.collect()))
            }
            HELD => Ok(CommitOutcome::Held { step: step? }),
            _ => {
                let step =
                    step.filter(|&at| self.steps.get(at).is_some_and(|it| it.reindex().is_some()))?;
                Ok(CommitOutcome::Objected { step, objection: objection(code, note)? })
            }
        })
    }
}

/// The distinct layouts of a call's steps, each as a check that has it.
#[derive(Default)]
struct Layouts<'a>(SmallVec<[&'a Check; 2]>);

impl<'a> Layouts<'a> {
    /// Counted from 1.
    fn place_of(&mut self, check: &'a Check) -> usize {
        let is_alike = |other: &&Check| {
            other.scope.shares_names(&check.scope) && other.expected.has_same_names(&check.expected)
        };
        let age = self.0.iter().rev().take(LAYOUTS_SEARCHED).position(is_alike);
        if age.is_none() {
            self.0.push(check);
        }
        self.0.len() - age.unwrap_or(0)
    }
}

fn field_count(record: &Record) -> usize {
    usize::from(record.version().is_some()) + record.fields().len()
}

fn pack_layout(packer: &mut Packer, Check { expected, scope }: &Check) {
    let version = expected.version().map(|_| Record::VERSION_FIELD.as_bytes());
    let names = version.into_iter().chain(expected.fields().map(|(name, _)| name));
    packer.map(3).text("size").integer(field_count(expected) as u64);
    packer.text("places").map(field_count(expected));
    for (place, name) in (1..).zip(names) {
        packer.text(name).integer(place);
    }
    // Packed twice, so that the server unpacks it only for a record that is not as expected.
    match scope.names() {
        Some(names) => {
            let mut inner = Packer::with_capacity(16 * names.len());
            names.iter().fold(inner.array(names.len()), |inner, name| inner.text(&**name));
            packer.text("scope").text(inner.as_bytes())
        }
        None => packer.text("scope").boolean(false),
    };
}

/// A step has no `layout` if the script is to compare only its version.
fn pack_step(
    runs: &mut Runs<'_>,
    step: &Step,
    sites: &Sites<'_>,
    layout: Option<usize>,
    more: usize,
) {
    let (version, changes): (_, Changes<'_>) = match &step.action {
        Action::Update(update) => (update.record.version(), step.changes(update).collect()),
        Action::Keep | Action::Expire(_) | Action::Delete => (None, Changes::new()),
    };
    let set = || changes.iter().filter_map(|&(name, value)| Some((name, value?)));
    let expected = &step.check.expected;
    let value_count = layout.map_or(1, |_| field_count(expected));
    let packer = runs.begin(2 + value_count + 2 * (usize::from(version.is_some()) + set().count()));
    packer.integer(layout.unwrap_or(VERSION_ALONE) as u64);
    packer.options(|options| {
        if more > 0 {
            options.add("more").integer(more as u64);
        }
        if let Some(turn) = step.turn {
            options.add("turn").integer(turn.get());
            options.flag("ends_turn", step.ends_turn);
        }
        if step.reindex().is_some() {
            sites.pack_reindex(options.add("reindex"), step);
        }
        pack_action(options, &step.action, &changes);
    });
    expected.version().iter().for_each(|version| _ = packer.text(version.to_bytes()));
    if layout.is_some() {
        expected.fields().for_each(|(_, value)| _ = packer.text(value));
    }
    if let Some(version) = version {
        packer.text(Record::VERSION_FIELD).text(version.to_bytes());
    }
    set().for_each(|(name, value)| _ = packer.text(name).text(value));
}

fn pack_action(options: &mut Options<'_>, action: &Action, changes: &Changes<'_>) {
    match action {
        Action::Keep | Action::Expire(_) => {}
        Action::Update(update) => options.flag("replace", update.replace),
        Action::Delete => options.flag("delete", true),
    }
    let removed = changes.iter().filter(|(_, value)| value.is_none());
    if let count @ 1.. = removed.clone().count() {
        removed.fold(options.add("remove").array(count), |names, (name, _)| names.text(name));
    }
    if action.ttl() != Ttl::Keep {
        options.add("ttl").ttl(action.ttl());
    }
}
