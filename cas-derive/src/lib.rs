//! The `Versioned` derive macro.
