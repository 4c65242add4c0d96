//! Where names are kept: under `[namespace:][{tag}:][_scope:<scope>:]name`.
//!
//! With partitions, the slots are cut into equal ranges. A name belongs to the range that its own
//! slot is in, and the tag puts it in the middle slot of that range.

use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;

use super::Key;
use super::slot::{self, SLOTS, hash_tag};

/// The keys of a store, or of one of its scopes. It is cheap to clone.
///
/// A *name* is a key without what the namespace puts before it.
#[derive(Clone)]
pub struct Namespace(Arc<NamespaceParts>);

struct NamespaceParts {
    /// The root and then the scope. Each is empty or ends with a colon.
    text: String,
    root_len: usize,
    /// `{tag}:` for each partition. It is empty without partitions.
    tags: Arc<[CompactString]>,
}

/// What the keys that a scan looks for begin with. It is text, and never a pattern.
#[derive(Clone, Debug)]
pub struct KeyPrefix {
    /// What they begin with.
    pub start: String,
    /// With partitions, what follows after any `{tag}:`.
    pub after_tag: Option<String>,
    /// What they have somewhere after that, unless it is empty.
    pub containing: String,
}

impl Namespace {
    /// `root` is empty or ends with a colon.
    pub(super) fn new(root: &str, partitions: u32) -> Self {
        let count = partitions as usize;
        let middle = |index| ((2 * index + 1) * SLOTS / (2 * count)) as u16;
        let tags = (0..count).map(|index| format!("{{{}}}:", slot::tag_for(middle(index))).into());
        Self(Arc::new(NamespaceParts {
            text: root.into(),
            root_len: root.len(),
            tags: tags.collect(),
        }))
    }

    /// The namespace whose keys have `segments`, which end with a colon, before their names.
    pub(crate) fn within(&self, segments: &str) -> Self {
        let NamespaceParts { text, root_len, tags } = &*self.0;
        let text = format!("{text}{segments}");
        Self(Arc::new(NamespaceParts { text, root_len: *root_len, tags: Arc::clone(tags) }))
    }

    /// The namespace of the store, outside any scope.
    pub(crate) fn outermost(&self) -> Self {
        let (root_len, tags) = (self.0.root_len, Arc::clone(&self.0.tags));
        Self(Arc::new(NamespaceParts { text: self.root().into(), root_len, tags }))
    }

    /// The number of partitions, if there are any.
    #[inline]
    pub fn partitions(&self) -> Option<usize> {
        Some(self.0.tags.len()).filter(|&count| count > 0)
    }

    /// The key of `name`, in the partition of its own hash tag, or else of the whole name.
    pub fn key(&self, name: &str) -> Key {
        match hash_tag(name) {
            Some(tag) => self.key_by_tag(tag, name),
            None if self.scope().is_empty() => self.key_by_tag(name, name),
            None => self.key_by_tag(&format!("{}{name}", self.scope()), name),
        }
    }

    /// The key of `name` in the partition of the names whose hash tag is `tag`, given without braces.
    pub fn key_by_tag(&self, tag: &str, name: &str) -> Key {
        let index = |count| usize::from(slot::hash(tag)) * count / SLOTS;
        self.join(self.partitions().map_or("", |count| &self.0.tags[index(count)]), name)
    }

    /// The key of `name` in the partition of `other`, whatever hash tag the name has.
    pub fn key_beside(&self, other: &Key, name: &str) -> Key {
        self.join(self.tag_of(other), name)
    }

    /// The key of `name` in each partition. There is one if the name has its own hash tag.
    pub fn keys_everywhere(&self, name: &str) -> Vec<Key> {
        match self.is_everywhere(name) {
            true => self.0.tags.iter().map(|tag| self.join(tag, name)).collect(),
            false => vec![self.key(name)],
        }
    }

    /// Whether something called `name`, such as an outbox, is kept in each partition.
    pub fn is_everywhere(&self, name: &str) -> bool {
        self.partitions().is_some() && hash_tag(name).is_none()
    }

    /// The part of `key` before its scope: `[namespace:][{tag}:]`.
    pub fn root_of<'k>(&self, key: &'k Key) -> &'k str {
        key.as_str().get(..self.0.root_len + self.tag_of(key).len()).unwrap_or_default()
    }

    /// The part of `key` before its name.
    #[inline]
    pub fn prefix_of<'a>(&'a self, key: &'a Key) -> &'a str {
        match self.partitions() {
            None => &self.0.text,
            Some(_) => {
                key.as_str().get(..self.0.text.len() + self.tag_of(key).len()).unwrap_or_default()
            }
        }
    }

    /// The name of `key`, which is in this namespace.
    pub fn name_of<'k>(&self, key: &'k Key) -> &'k str {
        key.as_str().get(self.prefix_of(key).len()..).unwrap_or_default()
    }

    /// What the keys of the names that begin with `start` begin with, in every partition.
    pub fn keys_from(&self, start: &str) -> KeyPrefix {
        let rest = format!("{}{start}", self.scope());
        let (start, after_tag) = match self.partitions() {
            None => (format!("{}{rest}", self.root()), None),
            Some(_) => (self.root().into(), Some(rest)),
        };
        KeyPrefix { start, after_tag, containing: String::new() }
    }

    /// The same for these names here and in every scope within. Some other keys match too.
    pub(crate) fn keys_within(&self, start: &str) -> KeyPrefix {
        KeyPrefix { containing: start.into(), ..self.keys_from("") }
    }

    /// Whether `key` has the tag of one of these partitions.
    pub(crate) fn has_partition_of(&self, key: &Key) -> bool {
        self.0.tags.iter().any(|tag| tag == self.tag_of(key))
    }

    /// Whether two keys are in one partition, if only by chance.
    pub fn share_partition(&self, key: &Key, other: &Key) -> bool {
        self.tag_of(key) == self.tag_of(other)
    }

    /// Whether two keys that their names have placed are in one partition, and not by chance.
    pub(crate) fn belong_together(&self, key: &Key, other: &Key) -> bool {
        let hashed = |key| {
            let rest = &Key::as_str(key)[self.root_of(key).len()..];
            hash_tag(rest).unwrap_or(rest)
        };
        self.0.tags.len() <= 1 || hashed(key) == hashed(other)
    }

    /// What is before every name, but for the partition's tag.
    #[inline]
    pub(crate) fn untagged(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn root(&self) -> &str {
        &self.0.text[..self.0.root_len]
    }

    pub(crate) fn scope(&self) -> &str {
        &self.0.text[self.0.root_len..]
    }

    /// The `{tag}:` of `key`, or nothing without partitions.
    fn tag_of<'k>(&self, key: &'k Key) -> &'k str {
        let rest = key.as_str().get(self.0.root_len..).filter(|_| self.partitions().is_some());
        rest.and_then(leading_tag).unwrap_or_default()
    }

    fn join(&self, tag: &str, name: &str) -> Key {
        let mut key = CompactString::with_capacity(self.0.text.len() + tag.len() + name.len());
        key.extend([self.root(), tag, self.scope(), name]);
        Key::new(key)
    }
}

/// The `{tag}:` of a partition that `text` begins with.
pub(crate) fn leading_tag(text: &str) -> Option<&str> {
    let digits = text.strip_prefix('{')?.bytes().take_while(u8::is_ascii_digit).count();
    text.get(..digits + 3).filter(|tag| digits > 0 && tag.ends_with("}:"))
}

impl KeyPrefix {
    /// Whether `key` begins so.
    pub fn matches(&self, key: &str) -> bool {
        let Some(rest) = key.strip_prefix(&self.start) else { return false };
        rest.contains(&self.containing)
            && self.after_tag.as_ref().is_none_or(|after| {
                leading_tag(rest).is_some_and(|tag| rest[tag.len()..].starts_with(after))
            })
    }
}

impl From<&str> for KeyPrefix {
    fn from(start: &str) -> Self {
        Self { start: start.into(), after_tag: None, containing: String::new() }
    }
}

impl fmt::Display for KeyPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.start)?;
        self.after_tag.as_ref().map_or(Ok(()), |after| write!(f, "{{*}}:{after}"))
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = Key::new(self.keys_from("").to_string());
        fmt::Debug::fmt(&start.abridged().to_string(), f)
    }
}
