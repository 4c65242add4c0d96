use std::sync::Arc;

use super::version::VERSION_FIELD;

/// The fields of a record on which an attempt depends, whether they are present or not.
///
/// A commit fails if one of them has changed. Others may change freely, so that a client which keeps
/// writing a field of its own starves nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    names: Option<Arc<[Box<str>]>>,
    trusts_version: bool,
}

impl Scope {
    /// Every field, whatever its name.
    pub const WHOLE: Self = Self { names: None, trusts_version: false };

    /// The version, and the fields called `names`.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names: Vec<&str> = names.into_iter().chain([VERSION_FIELD]).collect();
        names.sort_unstable();
        names.dedup();
        Self { names: Some(names.into_iter().map(Box::from).collect()), trusts_version: false }
    }

    /// The same fields. If `trusts_version`, they count as unchanged while `_version` is.
    #[inline]
    #[must_use]
    pub fn trusting(self, trusts_version: bool) -> Self {
        Self { trusts_version, ..self }
    }

    /// Whether the fields count as unchanged while `_version` is.
    #[inline]
    pub fn trusts_version(&self) -> bool {
        self.trusts_version
    }

    /// The names of the fields, unless this is the whole record.
    pub fn names(&self) -> Option<&[Box<str>]> {
        self.names.as_deref()
    }

    /// Whether the field called `name` is in this scope.
    pub fn covers(&self, name: &[u8]) -> bool {
        self.names()
            .is_none_or(|names| names.binary_search_by(|it| it.as_bytes().cmp(name)).is_ok())
    }

    /// Whether `other` shares its names with this scope, which is quicker to tell than equality.
    #[inline]
    pub fn shares_names(&self, other: &Self) -> bool {
        self.names().map(<[_]>::as_ptr) == other.names().map(<[_]>::as_ptr)
    }

    /// Takes in the fields of `other`. The result trusts the version only if both do.
    #[inline]
    pub(crate) fn widen(&mut self, other: &Self) {
        self.trusts_version &= other.trusts_version;
        if self.shares_names(other) {
            return;
        }
        self.names = match self.names().zip(other.names()) {
            Some((_, theirs)) if theirs.iter().all(|name| self.covers(name.as_bytes())) => return,
            Some((ours, theirs)) => Self::of(ours.iter().chain(theirs).map(|name| &**name)).names,
            None => None,
        };
    }
}
