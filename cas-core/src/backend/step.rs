//! A commit's check and write of one record.

use std::mem;

use super::TurnId;
use crate::model::{Key, Patch, Record, Scope, Ttl};

/// What a commit expects of one key, and what it does to it.
#[derive(Clone, Debug)]
pub struct Step {
    /// The key.
    pub key: Key,
    /// What must be stored under it.
    pub expected: Expected,
    /// What to do if every check of the commit holds.
    pub action: Action,
    /// The turn under which the step acts.
    pub turn: Option<TurnId>,
    /// Whether that turn is released if the commit is applied.
    pub ends_turn: bool,
}

/// What a step expects to find: a version, and the fields in a scope.
#[derive(Clone, Debug)]
pub struct Expected {
    /// The record that the step was planned on. It is empty if the key must be absent.
    pub record: Record,
    /// The fields that must be as in `record`. They include all that the step changes.
    pub scope: Scope,
}

/// What a step does.
#[derive(Clone, Debug, Default)]
pub enum Action {
    /// Nothing: the step is only a check.
    #[default]
    Keep,
    /// Create or change the record.
    Update(Update),
    /// Change only when the record expires.
    Expire(Ttl),
    /// Remove the record.
    Delete,
}

/// A new state of a record.
#[derive(Clone, Debug)]
pub struct Update {
    /// The expected record as the step leaves it, with a new version. Of a hash, a backend writes only the
    /// [difference](Step::changes), so that fields outside the check's scope are left alone.
    pub record: Record,
    /// Whether the record was deleted on the way, so that no other field may stay.
    pub replace: bool,
    /// When the record expires.
    pub ttl: Ttl,
}

impl Step {
    /// A step under no turn.
    pub fn new(key: Key, expected: Expected, action: Action) -> Self {
        Self { key, expected, action, turn: None, ends_turn: false }
    }

    /// Whether the key is read as a string, to be compared. Otherwise it is read as a hash.
    #[inline]
    pub fn reads_string(&self) -> bool {
        let expected = &self.expected.record;
        expected.is_string()
            || self.key.is_for_string() && (expected.is_absent() || expected.is_other_type())
    }

    /// Whether the caller must hear that `stored`, which passed the check, is not just as expected.
    pub fn has_drifted(&self, stored: &Record) -> bool {
        !self.expected.is_of_version_alone() && self.expected.record != *stored
    }

    /// Each field but the version that `update` sets to a value, or removes. If it replaces the
    /// record, those are all of its fields, and every other one is to be removed.
    #[inline]
    pub fn changes<'a>(
        &'a self,
        update: &'a Update,
    ) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone {
        let before = if update.replace { Record::absent() } else { &self.expected.record };
        // A garbled version is an ordinary field, which the new version overwrites.
        let changes = before.changes_to(&update.record);
        changes.filter(|(name, _)| *name != Record::VERSION_FIELD.as_bytes())
    }

    /// What is stored after this step, if `stored` was and passed its check.
    pub fn apply_to(&self, stored: &Record) -> Record {
        match &self.action {
            Action::Keep | Action::Expire(_) => stored.clone(),
            Action::Delete => Record::default(),
            Action::Update(update) => match update.record.version() {
                Some(version)
                    if !update.replace
                        && !stored.is_string()
                        && *stored != self.expected.record =>
                {
                    let mut patch = Patch::default();
                    for (name, value) in self.changes(update) {
                        match value {
                            Some(value) => patch.set(name, value),
                            None => patch.remove(name),
                        }
                    }
                    stored.written(&patch, version)
                }
                _ => update.record.clone(),
            },
        }
    }
}

impl Expected {
    /// Whether `stored` is what this check expects.
    pub fn holds(&self, stored: &Record) -> bool {
        if self.is_of_version_alone() {
            return self.record.version() == stored.version();
        }
        self.record == *stored || self.record.agrees_with(stored, &self.scope)
    }

    /// Whether a backend need look at no field but `_version`, which the expected record has.
    #[inline]
    pub fn is_of_version_alone(&self) -> bool {
        self.scope.trusts_version() && self.record.version().is_some() && !self.record.is_string()
    }
}

impl Action {
    /// Whether this action changes a record or its expiry.
    #[inline]
    pub fn writes(&self) -> bool {
        match self {
            Self::Keep => false,
            Self::Update(_) | Self::Expire(_) | Self::Delete => true,
        }
    }

    /// What this action does to the expiry of a record that it leaves present.
    pub fn ttl(&self) -> Ttl {
        match self {
            Self::Update(Update { ttl, .. }) | Self::Expire(ttl) => *ttl,
            Self::Keep | Self::Delete => Ttl::Keep,
        }
    }

    pub(crate) fn expire(ttl: Ttl) -> Self {
        if ttl == Ttl::Keep { Self::Keep } else { Self::Expire(ttl) }
    }

    /// The record that this action makes of the expected one, if it changes it.
    #[inline]
    pub(crate) fn result(&self) -> Option<&Record> {
        match self {
            Self::Update(update) => Some(&update.record),
            Self::Delete => Some(Record::absent()),
            Self::Keep | Self::Expire(_) => None,
        }
    }

    /// Makes this the one action that has the effect of itself followed by `later`.
    #[inline]
    pub(crate) fn then(&mut self, later: Self) {
        *self = match (mem::take(self), later) {
            (earlier, Self::Keep) => earlier,
            (Self::Keep, later) | (_, later @ Self::Delete) => later,
            (Self::Update(earlier), Self::Update(later)) => Self::Update(Update {
                replace: earlier.replace || later.replace,
                ttl: later.ttl.or(earlier.ttl),
                ..later
            }),
            (Self::Expire(ttl), Self::Update(later)) => {
                Self::Update(Update { ttl: later.ttl.or(ttl), ..later })
            }
            (Self::Delete, Self::Update(later)) => {
                Self::Update(Update { replace: true, ttl: later.ttl.or(Ttl::Remove), ..later })
            }
            (Self::Update(update), Self::Expire(ttl)) => Self::Update(Update { ttl, ..update }),
            (Self::Expire(_), later @ Self::Expire(_)) => later,
            (Self::Delete, Self::Expire(_)) => Self::Delete,
        };
    }
}
