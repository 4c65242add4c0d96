use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::catalog::Catalog;
use super::once::{Repeats, Sweeper};
use super::trimming::Trimming;
use crate::backend::{Backend, TurnId};
use crate::engine::{Engine, Tick};
use crate::entity::codec;
use crate::model::{Error, ErrorKind, Key, Message, Namespace, Result, RetryPolicy, Settings};

/// A store, with what can differ between two handles on it.
#[derive(Clone)]
pub(crate) struct Context {
    store: Arc<Store>,
    /// The store's, or that of a scope within it.
    namespace: Namespace,
    pub policy: RetryPolicy,
    pub replicas: u32,
}

/// What every handle on a store shares.
pub(crate) struct Store {
    pub engine: Arc<Engine>,
    pub settings: Settings,
    pub catalog: Catalog,
    pub repeats: Repeats,
    pub sweeper: Sweeper,
    pub trimming: Trimming,
    /// Keeps this store's turn ids apart from those of others.
    turn_seed: u64,
    /// Keeps a badly contended store from flooding the log.
    quiet_until: Mutex<Instant>,
}

impl Context {
    pub fn new(backend: Box<dyn Backend>, settings: Settings) -> Result<Self> {
        let namespace = settings.root_namespace()?;
        codec::allow_size(settings.max_entity_size);
        let (policy, replicas) = (settings.policy, settings.replicas);
        let store = Store {
            engine: Arc::new(Engine::new(backend, &settings)),
            catalog: Catalog::new(&settings),
            repeats: Repeats::default(),
            sweeper: Sweeper::default(),
            trimming: Trimming::default(),
            settings,
            turn_seed: rand::random(),
            quiet_until: Mutex::new(Instant::now()),
        };
        Ok(Self { store: Arc::new(store), namespace, policy, replicas })
    }

    pub fn scoped(&self, name: &str) -> Result<Self> {
        Ok(Self { namespace: codec::scope_namespace(&self.namespace, name)?, ..self.clone() })
    }

    /// For a task that must not keep the store alive.
    pub(super) fn downgrade(&self) -> Weak<Store> {
        Arc::downgrade(&self.store)
    }

    /// The store's own, outside any scope.
    pub fn outermost(&self) -> Self {
        Self { namespace: self.namespace.outermost(), ..self.clone() }
    }

    /// The context of the scope that `key` is in, unless that is this one.
    pub fn other_scope_of(&self, key: &Key) -> Option<Self> {
        let scopes = codec::leading_scopes(&key.as_str()[self.namespace.root_of(key).len()..]);
        let other =
            || Self { namespace: self.namespace.outermost().within(scopes), ..self.clone() };
        (scopes != self.namespace.scope()).then(other)
    }

    #[inline]
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The part of `key` before its name, which is what the codec knows as its namespace.
    #[inline]
    pub fn prefix_of<'a>(&'a self, key: &'a Key) -> &'a str {
        self.namespace.prefix_of(key)
    }

    /// Checks a message, and moves it into the namespace.
    pub fn address(&self, message: Message) -> Result<Message> {
        let (name, limit) = (message.stream.as_str(), self.settings.max_entity_size);
        let stream = self.namespace.key(name);
        let problem = if name.is_empty() || codec::is_reserved_key(name) {
            "an outbox's name cannot be empty, or begin with `_cas:` or `_scope:`".into()
        } else if message.body.len() > limit {
            format!("a message is over the `max_entity_size` of {limit} bytes")
        } else {
            return Ok(Message { stream, ..message });
        };
        Err(Error::at(&stream, ErrorKind::InvalidInput, problem))
    }
}

impl Deref for Context {
    type Target = Store;

    #[inline]
    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Store {
    /// The id under which `call` claims turns.
    pub(super) fn turn_id(&self, call: Tick) -> TurnId {
        TurnId::from_bits(self.turn_seed.wrapping_add(call))
    }

    /// Says yes once a second at most.
    pub(super) fn may_warn(&self) -> bool {
        let (mut quiet_until, now) = (self.quiet_until.lock(), Instant::now());
        let is_due = now >= *quiet_until;
        if is_due {
            *quiet_until = now + Duration::from_secs(1);
        }
        is_due
    }
}
