//! The fingerprint of a struct that is packed in bincode.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use xxhash_rust::xxh3::xxh3_64;

use crate::entity::Entity;

/// A hash of the stored fields' names and types, in order. It is stored, so it must never change.
pub fn of(entity: &Entity) -> String {
    let mut words = Vec::new();
    for (_, field) in entity.stored() {
        words.push(field.name());
        spell(entity.outside_impl(field.ty), &mut words);
        words.push(";".into());
    }
    format!("{:016x}", xxh3_64(words.join(" ").as_bytes()))
}

/// Lists a type's tokens without module paths and commas, which imports and formatting may change.
fn spell(ty: TokenStream, words: &mut Vec<String>) {
    let mut tokens = ty.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_module =
            matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
        match token {
            TokenTree::Ident(_) if is_module => {}
            TokenTree::Punct(mark) if matches!(mark.as_char(), ':' | ',') => {}
            TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                spell(group.stream(), words)
            }
            TokenTree::Group(group) => {
                words.push("(".into());
                spell(group.stream(), words);
                words.push(")".into());
            }
            word => words.push(word.to_string()),
        }
    }
}
