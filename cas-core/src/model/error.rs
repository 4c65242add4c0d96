use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::model::Key;

/// A result whose error defaults to this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, and whether it may have written anything.
///
/// Messages name keys and fields, never stored values or passwords. They show keys
/// [abridged](Key::abridged), since an id may be a secret.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    key: Option<Key>,
    message: String,
    value: Option<i128>,
    constraint: Option<&'static str>,
    is_final: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The classes of [`Error`] that a caller would handle differently.
///
/// Nothing was written, except with [`OutcomeUnknown`](Self::OutcomeUnknown) and
/// [`NotReplicated`](Self::NotReplicated).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The entity does not exist.
    NotFound,
    /// The entity exists already.
    AlreadyExists,
    /// The message of [`Transaction::ack`](crate::Transaction::ack) is no longer due: it has been
    /// acknowledged, or has become a dead letter. Go on to the next.
    AlreadyAcknowledged,
    /// Another entity has the same value in a `unique` field.
    Duplicate,
    /// The entity is no longer at the expected version, or the attempt limit was reached.
    Conflict,
    /// An increment would pass its bound or the range of the field's type, or a `counter` its maximum.
    OutOfBounds,
    /// An id, value, duration or transaction cannot be stored as given.
    InvalidInput,
    /// The stored record cannot be read as this type.
    Unreadable,
    /// A URL, credential, namespace, key pattern or index is set up wrongly.
    Configuration,
    /// The server refused the command, for want of memory or permission, say.
    Rejected,
    /// The server could not be reached, or could not serve the key.
    Unavailable,
    /// The deadline passed.
    Timeout,
    /// Too many calls are waiting on this store.
    Overloaded,
    /// The store was closed.
    Closed,
    /// The change was applied once or not at all, and which could not be learned in time.
    OutcomeUnknown,
    /// The change was committed, but too few replicas confirmed it. Do not apply it again.
    NotReplicated,
}

/// Lists the kinds once, so that the compiler sees to it that none is left out of `ALL`.
macro_rules! names {
    ($($kind:ident: $name:literal,)*) => {
        impl ErrorKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];

            /// The kind as metrics and spans spell it, such as `not_found`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

names! {
    NotFound: "not_found",
    AlreadyExists: "already_exists",
    AlreadyAcknowledged: "already_acknowledged",
    Duplicate: "duplicate",
    Conflict: "conflict",
    OutOfBounds: "out_of_bounds",
    InvalidInput: "invalid_input",
    Unreadable: "unreadable",
    Configuration: "configuration",
    Rejected: "rejected",
    Unavailable: "unavailable",
    Timeout: "timeout",
    Overloaded: "overloaded",
    Closed: "closed",
    OutcomeUnknown: "outcome_unknown",
    NotReplicated: "not_replicated",
}

impl Error {
    /// An error of `kind`. The message is a lower-case clause that names the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details {
            kind,
            key: None,
            message,
            value: None,
            constraint: None,
            is_final: false,
            source: None,
        }))
    }

    /// An error of `kind` that concerns `key`.
    pub fn at(key: &Key, kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        // A server's own words may quote the key.
        if message.contains(key.as_str()) {
            message = message.replace(key.as_str(), &key.abridged().to_string());
        }
        Self::new(kind, message).with(|details| details.key = Some(key.clone()))
    }

    /// This error with `source` as its [source](std::error::Error::source).
    #[must_use]
    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.with(|details| details.source = Some(Arc::new(source)))
    }

    /// This error, about `key` unless it has a key already.
    pub(crate) fn or_at(self, key: &Key) -> Self {
        self.with(|details| _ = details.key.get_or_insert_with(|| key.clone()))
    }

    /// This error as one that ends its call whatever its kind, without another attempt.
    pub(crate) fn into_final(self) -> Self {
        self.with(|details| details.is_final = true)
    }

    pub(crate) fn is_final(&self) -> bool {
        self.0.is_final
    }

    pub(crate) fn with_current_value(self, value: i128) -> Self {
        self.with(|details| details.value = Some(value))
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        self.with(|details| details.message = message)
    }

    pub(crate) fn with_constraint(self, name: &'static str) -> Self {
        self.with(|details| details.constraint = Some(name))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The whole key that this error concerns, if it concerns one.
    pub fn key(&self) -> Option<&Key> {
        self.0.key.as_ref()
    }

    /// The cause alone, without the key and the remark on what was written.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// For an increment that was [out of bounds](ErrorKind::OutOfBounds), the value that the field had.
    /// Like every stored value, it is left out of the message.
    pub fn current_value(&self) -> Option<i128> {
        self.0.value
    }

    /// For a [duplicate](ErrorKind::Duplicate), the name that its constraint has in `INDEXES`.
    pub fn constraint(&self) -> Option<&'static str> {
        self.0.constraint
    }

    /// Whether the call may have changed the store. If not, it is safe to repeat.
    pub fn may_have_written(&self) -> bool {
        matches!(self.kind(), ErrorKind::OutcomeUnknown | ErrorKind::NotReplicated)
    }
}

// An error never changes once it is shared, and its source is only ever shown.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = self.key() {
            write!(f, "{}: ", key.abridged())?;
        }
        let written = match self.kind() {
            ErrorKind::OutcomeUnknown => "the change may have been written",
            ErrorKind::NotReplicated => "committed, but not replicated",
            _ => "nothing was written",
        };
        write!(f, "{} ({written})", self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
