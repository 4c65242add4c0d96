//! The derive macros. Use them through `cas-core`, which re-exports them.

mod attr;
mod case;
mod check;
mod entity;
mod errors;
mod expand;
mod fingerprint;
mod follow;
mod index;
mod indexable;
mod parse;
mod pattern;
mod stub;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

use crate::attr::StructAttrs;
use crate::errors::Errors;

/// Makes a struct with named fields an entity that a repository can store.
///
/// Each field may be of any type that implements serde's `Serialize` and `Deserialize`. The struct
/// itself needs only `Clone`. Options go in `#[versioned(..)]`:
///
/// | On the struct | Effect |
/// |---|---|
/// | `prefix = "account"` | Keys are `account:<id>`. The default is the type's name in snake case. |
/// | `key = "member:<id>:profile"` | The whole key, instead of `prefix`. Ids stand in it as they are. |
/// | `serde = "follow"`, `serde = "ignore"` | Whether `#[serde(..)]` on the struct and its fields applies to storage. |
/// | `rename_all = "camelCase"` | Stores the fields under names in another case, by serde's rules. |
/// | `ttl = "30m"` | Entities expire. |
/// | `json`, `bincode` | Packs all fields into the one hash field `value`. |
/// | `string` | Keeps the entity in a Redis string, as its JSON and nothing else. With `bincode` it is the fastest layout. |
/// | `schema = 2, upgrade = path` | Runs `path` on reading a record of a lower schema number. |
/// | `counter = "version"` | Checks and raises an integer hash field that other clients share. |
/// | `trust_version` | Commits compare only `_version`. That is faster, and loses any edit that leaves it alone. |
/// | `index(name = (a, b))`, `unique(name = (a, b))` | An index on several fields. Repeatable. An `Option` after the first is written `b?` to leave out entities that have `None`, or `nullable(b)` to sort them first. |
/// | `index(name: Key = closure)`, `unique(name: Key = closure)` | An index on the keys that the closure gives for an entity: an array, an `Option`, a `Vec` or a set of `Key`. |
/// | `crate = path` | Where to find `cas_core`. |
///
/// | On a field | Effect |
/// |---|---|
/// | `id` | The id, or one part of it. The default is the field called `id`. |
/// | `hash_tag` | Puts this id field in braces, so that it chooses the Cluster slot. |
/// | `index`, `unique` | An index on this field, under its name. With `unique`, no two entities have the same value. |
/// | `rename = "name"` | Stores the field under another name. |
/// | `alias = "name"` | Also reads this name, and writes to it where it is stored. Repeatable. |
/// | `default`, `default = path` | The value of a field that is not stored. |
/// | `skip` | Never stores the field. It reads as its default. |
/// | `with = path` | Stores the field through `path::serialize` and `path::deserialize`. |
/// | `serde = "follow"`, `serde = "ignore"` | Overrides the struct's choice for this field's attributes. |
/// | `bincode` | Stores the field in bincode rather than as text or JSON. |
#[proc_macro_derive(Versioned, attributes(versioned))]
pub fn derive_versioned(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut errors = Errors::default();
    let attrs = StructAttrs::parse(&input.attrs, &mut errors);
    let entity = parse::entity(&input, &attrs, &mut errors);
    if let Some(entity) = &entity {
        check::all(entity, &mut errors);
    }
    let errors = errors.into_tokens();
    match &entity {
        Some(entity) if errors.is_empty() => expand::versioned(entity),
        _ => stub::versioned(&input, &attrs, entity.as_ref(), errors),
    }
    .into()
}

/// Lets a struct, or an enum whose variants have no fields, be the type of an indexed field.
///
/// A struct sorts by its fields in order, and an enum by its variants' numbers. Changing the list of
/// variants makes it another index, which must be built, unless each has its number written out.
#[proc_macro_derive(Indexable, attributes(versioned))]
pub fn derive_indexable(input: TokenStream) -> TokenStream {
    indexable::derive(&parse_macro_input!(input as DeriveInput)).into()
}
