use std::any::{TypeId, type_name};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Topic;
use crate::entity::index::Family;
use crate::entity::{Versioned, codec};
use crate::model::{Error, ErrorKind, Result, Scope, Settings};

/// The entity types that a store has met. It keeps two of them from sharing keys by accident.
pub(crate) struct Catalog {
    namespace: String,
    entries: RwLock<HashMap<TypeId, Entry>>,
    transactions: OnceLock<Topic>,
    consumers: OnceLock<Topic>,
}

struct Entry {
    name: &'static str,
    prefix: &'static str,
    explicit_prefix: bool,
    id_parts: usize,
    pattern: Option<&'static [&'static str]>,
    topic: Arc<Topic>,
}

impl Catalog {
    pub fn new(settings: &Settings) -> Self {
        let namespace = settings.key_prefix.strip_suffix(':').unwrap_or_default().to_owned();
        let (transactions, consumers) = Default::default();
        Self { namespace, entries: RwLock::default(), transactions, consumers }
    }

    pub fn transactions(&self) -> &Topic {
        self.transactions
            .get_or_init(|| Topic::new(0, &self.namespace, "_transaction", Scope::WHOLE))
    }

    /// The topic of the requests that consumers make for themselves.
    pub fn consumers(&self) -> &Topic {
        self.consumers.get_or_init(|| Topic::new(0, &self.namespace, "_consumer", Scope::WHOLE))
    }

    /// The topic of a type that has entered.
    pub fn topic_of(&self, family: &Family) -> Option<Arc<Topic>> {
        self.entries.read().get(&(family.type_id)()).map(|entry| Arc::clone(&entry.topic))
    }

    /// The topic of `T`, unless its keys could be those of a type that was here first.
    pub fn enter<T: Versioned>(&self) -> Result<Arc<Topic>> {
        let id = TypeId::of::<T>();
        if let Some(entry) = self.entries.read().get(&id) {
            return Ok(Arc::clone(&entry.topic));
        }
        let mut entries = self.entries.write();
        let schema = T::SCHEMA;
        let entry = Entry {
            name: type_name::<T>(),
            prefix: schema.prefix,
            explicit_prefix: schema.explicit_prefix,
            id_parts: schema.id.len(),
            pattern: schema.pattern,
            topic: Arc::new(Topic::new(
                entries.len() + 1,
                &self.namespace,
                schema.prefix,
                codec::mapped_fields(&schema).trusting(schema.trusts_version),
            )),
        };
        if let Some((_, other)) =
            entries.iter().find(|(o, other)| **o != id && entry.clashes(other))
        {
            let message = format!(
                "`{}` (prefix `{}`) and `{}` (prefix `{}`) would share keys: give one of them another \
                 `#[versioned(prefix = \"..\")]`, or write that prefix on both if it is meant",
                entry.name, entry.prefix, other.name, other.prefix,
            );
            return Err(Error::new(ErrorKind::Configuration, message));
        }
        Ok(Arc::clone(&entries.entry(id).or_insert(entry).topic))
    }
}

impl Entry {
    fn clashes(&self, other: &Self) -> bool {
        // A pattern describes keys that exist, so only a prefix that nobody chose can be at fault.
        if self.pattern.is_some() || other.pattern.is_some() {
            return self.is_pattern_of(other) || other.is_pattern_of(self);
        }
        if self.prefix == other.prefix {
            return !(self.explicit_prefix && other.explicit_prefix);
        }
        // The id ("profile", 7) under `user` would name the id 7 under `user:profile`.
        let segments = |entry: &Self| entry.prefix.split(':').count() + entry.id_parts;
        let nested = self.prefix.split(':').zip(other.prefix.split(':')).all(|(a, b)| a == b);
        nested && segments(self) == segments(other)
    }

    /// Whether this pattern spells the keys that `other` has by the name of its type.
    fn is_pattern_of(&self, other: &Self) -> bool {
        let by_name = format!("{}{}", other.prefix, ":".repeat(other.id_parts));
        !other.explicit_prefix && self.pattern.is_some_and(|literals| literals.concat() == by_name)
    }
}
