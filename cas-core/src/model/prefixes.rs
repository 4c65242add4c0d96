//! The first segments of the keys that the library reserves for itself.

/// The key prefix of receipts and other helper keys, which no entity may use.
pub(crate) const HELPER_PREFIX: &str = "_cas";

/// The first segment, after the namespace, of every key in a scope.
pub(crate) const SCOPE_PREFIX: &str = "_scope";
