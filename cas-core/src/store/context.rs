//! What every part of a store works with: the kernel, a namespace, and the layers' own state.

use std::any::{Any, TypeId};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::backend::Backend;
use crate::entity::codec;
use crate::kernel::{Client, Kernel, Topic};
use crate::model::{Key, Namespace, Result, Settings};

/// A store, with what can differ between two handles on it.
#[derive(Clone)]
pub(crate) struct Context {
    client: Client,
    /// The store's, or that of a scope within it.
    namespace: Namespace,
    states: Arc<RwLock<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>>,
}

impl Context {
    pub fn new(backend: Box<dyn Backend>, settings: Settings) -> Result<Self> {
        let namespace = settings.root_namespace()?;
        codec::allow_size(settings.max_entity_size);
        let (policy, replicas) = (settings.policy, settings.replicas);
        let client = Client { kernel: Arc::new(Kernel::new(backend, settings)), policy, replicas };
        Ok(Self { client, namespace, states: Arc::default() })
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.kernel.settings
    }

    /// The store's one value of type `S`, which `make` gives at first use. It must hold no `Context`,
    /// or the store would never be freed.
    pub fn state<S: Any + Send + Sync>(&self, make: impl FnOnce() -> S) -> Arc<S> {
        let known = self.states.read().get(&TypeId::of::<S>()).cloned();
        let state = known.unwrap_or_else(|| {
            let mut states = self.states.write();
            Arc::clone(states.entry(TypeId::of::<S>()).or_insert_with(|| Arc::new(make())))
        });
        state.downcast().expect("each state is kept under its own type")
    }

    /// A topic that is called `name`. Those with the same `index` share their statistics.
    pub fn new_topic(&self, index: usize, name: &'static str) -> Topic {
        Topic::new(
            index,
            self.settings().key_prefix.strip_suffix(':').unwrap_or_default(),
            name,
            super::span::open_span,
        )
    }

    /// A copy for work that serves every caller, and so follows the options of none.
    pub fn for_upkeep(&self) -> Self {
        let mut context = self.outermost();
        (context.policy, context.replicas) = (self.settings().policy, self.settings().replicas);
        context
    }

    pub fn scoped(&self, name: &str) -> Result<Self> {
        Ok(Self { namespace: codec::scope_namespace(&self.namespace, name)?, ..self.clone() })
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
}

impl Deref for Context {
    type Target = Client;

    #[inline]
    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}
