//! Every Rust snippet in `README.md` and `docs/*.md`, as a doctest named for its page and line.
//!
//! - A fenced block is a snippet if its language is `rust`, or if it names none. It follows
//!   rustdoc's rules, except that `ignore` is an error.
//! - A snippet that connects to Redis is compiled, but not run.
//! - A block marked `rust,setup` is put before each later snippet of its page that has no `main`.
//!   Both then run in an async function, where `?` works on any error.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/snippets.rs"));
