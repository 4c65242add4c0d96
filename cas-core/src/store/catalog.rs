//! The entity types that a store has met.

use std::any::{TypeId, type_name};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Context, EntityType, Layer};
use crate::entity::{Family, Versioned, codec};
use crate::kernel::Topic;
use crate::model::{Error, ErrorKind, Result};

/// It keeps two types from sharing keys by accident.
pub(crate) struct Catalog {
    context: Context,
    pub layer: &'static dyn Layer,
    entries: RwLock<HashMap<TypeId, Listed>>,
    transactions: OnceLock<Topic>,
}

struct Listed {
    name: &'static str,
    prefix: &'static str,
    explicit_prefix: bool,
    id_parts: usize,
    pattern: Option<&'static [&'static str]>,
    entity_type: Arc<EntityType>,
}

impl Catalog {
    pub fn new(context: Context, layer: &'static dyn Layer) -> Self {
        Self { context, layer, entries: RwLock::default(), transactions: OnceLock::new() }
    }

    pub fn transactions(&self) -> &Topic {
        self.transactions.get_or_init(|| self.context.new_topic(0, "_transaction"))
    }

    /// What is kept for `T`, unless its keys could be those of a type that was here first.
    pub fn enter<T: Versioned>(&self) -> Result<Arc<EntityType>> {
        let id = TypeId::of::<T>();
        if let Some(entry) = self.entries.read().get(&id) {
            return Ok(Arc::clone(&entry.entity_type));
        }
        let mut entries = self.entries.write();
        let schema = T::SCHEMA;
        let topic = Arc::new(self.context.new_topic(entries.len() + 1, schema.prefix));
        let deriver = self.layer.deriver(&self.context, Family::of::<T>(), &topic);
        let mapped_fields = codec::mapped_fields(&schema).trusting(schema.trusts_version);
        let entry = Listed {
            name: type_name::<T>(),
            prefix: schema.prefix,
            explicit_prefix: schema.explicit_prefix,
            id_parts: schema.id.len(),
            pattern: schema.pattern,
            entity_type: Arc::new(EntityType::new(topic, mapped_fields, deriver)),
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
        Ok(Arc::clone(&entries.entry(id).or_insert(entry).entity_type))
    }
}

impl Listed {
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
