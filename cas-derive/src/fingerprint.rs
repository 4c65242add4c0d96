//! What tells one version of some source code from another: a struct that is packed in bincode, or the
//! closure of an index.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, ExprPath};
use xxhash_rust::xxh3::xxh3_64;

use crate::entity::Entity;

/// A hash of the stored fields' names and types, in order. It is stored, so it must never change.
pub fn of(entity: &Entity) -> String {
    let mut words = Vec::new();
    for (_, field) in entity.stored() {
        words.push(entity.name_of(field));
        spell(entity.outside_impl(field.ty), &mut words);
        // An adapter decides the bytes as much as the type does.
        if let Some(function) = field.serializer() {
            spell_adapter(function, &mut words);
        }
        words.extend(field.attrs.flatten.as_ref().map(|_| "flatten".into()));
        words.push(";".into());
    }
    format!("{:016x}", xxh3_64(words.join(" ").as_bytes()))
}

/// The tokens of a closure, which no space or comment changes. It is stored, so it must never change.
pub fn words_of(closure: &Expr) -> String {
    spell_exactly(closure.to_token_stream())
}

fn spell_exactly(tokens: TokenStream) -> String {
    let word = |token| {
        let TokenTree::Group(group) = token else { return token.to_string() };
        let inside = spell_exactly(group.stream());
        match group.delimiter() {
            Delimiter::Parenthesis => format!("( {inside} )"),
            Delimiter::Brace => format!("{{ {inside} }}"),
            Delimiter::Bracket => format!("[ {inside} ]"),
            Delimiter::None => inside,
        }
    };
    Vec::from_iter(tokens.into_iter().map(word)).join(" ")
}

/// Lists the last two segments of a function's path, which name the adapter, and their arguments.
fn spell_adapter(function: TokenStream, words: &mut Vec<String>) {
    let Ok(ExprPath { path, .. }) = syn::parse2(function) else { return };
    for segment in path.segments.iter().rev().take(2) {
        words.push(segment.ident.to_string());
        spell(segment.arguments.to_token_stream(), words);
    }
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
