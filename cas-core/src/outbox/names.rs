//! The keys of an outbox's stream, and of what is kept beside it.

use crate::entity::codec;
use crate::model::{Error, ErrorKind, HELPER_PREFIX, Key, Result, slot};
use crate::store::Context;

impl Context {
    /// The key that the name of an outbox leads to.
    pub(super) fn stream_of(&self, name: &str) -> Result<Key> {
        let stream = self.namespace().key(name);
        if name.is_empty() || codec::is_reserved_key(name) {
            let message = "an outbox's name cannot be empty, or begin with `_cas:` or `_scope:`";
            return Err(Error::at(&stream, ErrorKind::InvalidInput, message));
        }
        Ok(stream)
    }

    /// The key that notes when a group of `stream` was last created.
    pub(super) fn joins_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "joins")
    }

    pub fn schedule_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "delayed")
    }

    pub fn bell_of(&self, stream: &Key) -> Key {
        self.companion_of(stream, "bell")
    }

    /// The key of what is kept for `stream` under the name `kind`, in the same scope and slot.
    pub fn companion_of(&self, stream: &Key, kind: &str) -> Key {
        let (prefix, name) = (self.prefix_of(stream), self.namespace().name_of(stream));
        let tag = match slot::tagged_slot(stream.as_str()) {
            Some(_) => String::new(),
            None => format!("{{{}}}:", slot::tag_for(slot::slot_of(stream.as_str()))),
        };
        Key::from(&*format!("{prefix}{HELPER_PREFIX}:{tag}{kind}:{name}"))
    }
}
