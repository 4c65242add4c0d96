use std::sync::{Arc, LazyLock};

use super::Record;

/// The fields of a record on which an attempt depends, whether they are present or not.
///
/// A commit fails if one of them has changed. Others may change freely, so that a client which keeps
/// writing a field of its own starves nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope(Option<Arc<[Box<str>]>>);

impl Scope {
    /// Every field, whatever its name.
    pub const WHOLE: Self = Self(None);

    /// The version, and the fields called `names`.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names: Vec<&str> = names.into_iter().chain([Record::VERSION_FIELD]).collect();
        names.sort_unstable();
        names.dedup();
        Self(Some(names.into_iter().map(Box::from).collect()))
    }

    /// The version, and no other field.
    pub fn version_alone() -> Self {
        static ALONE: LazyLock<Scope> = LazyLock::new(|| Scope::of([]));
        ALONE.clone()
    }

    /// Whether this is [`version_alone`](Self::version_alone).
    #[inline]
    pub fn is_version_alone(&self) -> bool {
        self.names().is_some_and(|names| names.len() == 1)
    }

    /// The names of the fields, unless this is the whole record.
    pub fn names(&self) -> Option<&[Box<str>]> {
        self.0.as_deref()
    }

    /// Whether the field called `name` is in this scope.
    pub fn covers(&self, name: &[u8]) -> bool {
        self.names()
            .is_none_or(|names| names.binary_search_by(|it| it.as_bytes().cmp(name)).is_ok())
    }

    /// Whether `other` is a clone of this scope, which is quicker to tell than equality.
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.names().map(<[_]>::as_ptr) == other.names().map(<[_]>::as_ptr)
    }

    /// Takes in the fields of `other`.
    #[inline]
    pub(crate) fn widen(&mut self, other: &Self) {
        if self.is(other) {
            return;
        }
        match self.names().zip(other.names()) {
            Some((_, theirs)) if theirs.iter().all(|name| self.covers(name.as_bytes())) => {}
            Some((ours, theirs)) => *self = Self::of(ours.iter().chain(theirs).map(|name| &**name)),
            None => *self = Self::WHOLE,
        }
    }
}
