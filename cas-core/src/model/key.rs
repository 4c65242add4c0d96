use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use compact_str::CompactString;

use super::abridged::{Abridged, IdFinder};

/// The full name of a record in a store: `[namespace:]prefix:id`.
///
/// `Display` and [`as_str`](Self::as_str) give all of it. `Debug` gives it
/// [abridged](Self::abridged).
#[derive(Clone)]
pub struct Key {
    text: CompactString,
    /// Present if the key is known to be of an entity type. It is no part of the key's identity.
    form: Option<&'static KeyForm>,
}

/// What all the keys of one entity type have in common.
pub(crate) struct KeyForm {
    pub find_ids: IdFinder,
    /// Whether they hold strings, and not hashes.
    pub is_string: bool,
}

impl Key {
    #[inline]
    pub(crate) fn new(text: impl Into<CompactString>) -> Self {
        Self { text: text.into(), form: None }
    }

    /// The same key, as that of an entity.
    #[inline]
    pub(crate) fn of_form(self, form: &'static KeyForm) -> Self {
        Self { form: Some(form), ..self }
    }

    /// The same key, to be read as a string. It is for the tests of backends.
    #[doc(hidden)]
    #[must_use]
    pub fn for_string(self) -> Self {
        self.of_form(&KeyForm { find_ids: |_| None, is_string: true })
    }

    /// Whether a backend reads it as a string, and not as a hash.
    #[doc(hidden)]
    #[inline]
    pub fn is_for_string(&self) -> bool {
        self.form.is_some_and(|form| form.is_string)
    }

    /// The key as the server sees it.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The key as errors and logs show it. An id may be a secret, such as a session's cookie, so one
    /// of 16 characters or more is cut short, unless it is an integer.
    ///
    /// ```
    /// # use cas_core::Key;
    /// let key = Key::from("session:q3Zr8LmP0vXk27TbWy5NcA1d");
    /// assert_eq!(key.abridged().to_string(), "session:q3Zr8L…");
    /// ```
    pub fn abridged(&self) -> impl fmt::Display {
        Abridged { key: &self.text, find_ids: self.form.map(|form| form.find_ids) }
    }

    /// The memory that this key takes beyond its own size. A short one takes none.
    pub(crate) fn heap_size(&self) -> usize {
        if self.text.is_heap_allocated() { self.text.capacity() } else { 0 }
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Key {}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.abridged().to_string()).finish()
    }
}
