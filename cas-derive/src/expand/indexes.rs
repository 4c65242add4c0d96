//! What is generated for the indexes.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::id::hash_tag_fields;
use crate::attr::value;
use crate::entity::{DeclaredIndex, Entity, StructField};

/// The struct behind `INDEXES`, and the items of the impl that name it.
pub fn index_handles(entity: &Entity) -> (TokenStream, TokenStream) {
    let (core, vis, ident) = (entity.attrs.core(), &entity.input.vis, &entity.input.ident);
    if entity.indexes.is_empty() {
        return (quote!(), quote! { type Indexes = (); const INDEXES: () = (); });
    }
    let (impl_generics, ty_generics, where_clause) = entity.input.generics.split_for_impl();
    let members = entity.indexes.iter().map(|index @ DeclaredIndex { name, .. }| {
        let types = index.fields_in(entity).rev().fold(quote!(()), |rest, field| {
            let ty = entity.outside_impl(field.ty);
            quote!((#ty, #rest))
        });
        quote!(#vis #name: #core::Index<#ident #ty_generics, #types>)
    });
    let values = entity
        .indexes
        .iter()
        .enumerate()
        .map(|(place, DeclaredIndex { name, .. })| quote!(#name: #core::Index::__new(#place)));
    let definition = quote! {
        #[doc(hidden)]
        #[allow(dead_code, non_snake_case, private_interfaces, clippy::type_complexity)]
        #vis struct __Indexes #impl_generics #where_clause { #(#members,)* }
    };
    let items = quote! {
        type Indexes = __Indexes #ty_generics;
        const INDEXES: Self::Indexes = __Indexes { #(#values,)* };
    };
    (definition, items)
}

pub fn specs(entity: &Entity) -> Vec<TokenStream> {
    let (core, schema) = (entity.attrs.core(), value(&entity.attrs.schema).copied().unwrap_or(1));
    let tag = hash_tag_fields(entity);
    let specs = entity.indexes.iter().map(|index @ DeclaredIndex { is_unique, .. }| {
        let name = index.name.unraw().to_string();
        let stored_names: Vec<_> = index.fields_in(entity).map(|it| entity.name_of(it)).collect();
        let encodings = index.fields_in(entity).map(
            |StructField { ty, .. }| quote_spanned!(ty.span()=> <#ty as #core::Indexable>::ENCODING),
        );
        let has = |tagged: &&StructField| index.fields_in(entity).any(|it| it.ident == tagged.ident);
        let is_within_tag = entity.prefix().contains('{') || !tag.is_empty();
        let is_within_tag = is_within_tag && tag.iter().all(has);
        quote! {
            __cas::IndexSpec {
                name: #name,
                id: __cas::IndexSpec::id_of(
                    #schema,
                    #is_unique,
                    &[#(__cas::encoding_of(#stored_names, &[#encodings])),*],
                ),
                is_unique: #is_unique,
                is_within_tag: #is_within_tag,
                fields: &[#(#stored_names),*],
            }
        }
    });
    specs.collect()
}

pub fn write_values(entity: &Entity) -> Option<TokenStream> {
    let core = entity.attrs.core();
    let arms = entity.indexes.iter().enumerate().map(|(place, index)| {
        let values = quote!(__values);
        let fields = index.fields_in(entity).map(|StructField { ident, ty, .. }| {
            let value = quote!(&self.#ident);
            quote_spanned!(ty.span()=> <#ty as #core::Indexable>::__encode(#value, #values);)
        });
        quote!(#place => { #(#fields)* })
    });
    (!entity.indexes.is_empty()).then(|| {
        quote! {
            fn __index(&self, __index: usize, __values: &mut __cas::Values) {
                match __index { #(#arms)* _ => {} }
            }
        }
    })
}

/// The form of the keys. It is stored, and is the same for a `prefix` and the `key` that equals it.
pub fn family(entity: &Entity) -> String {
    let form = match entity.pattern() {
        Some(pattern) => pattern.literals.join("<id>"),
        None => entity.prefix() + &":<id>".repeat(entity.ids().count()),
    };
    if hash_tag_fields(entity).is_empty() { form } else { form.replace(['{', '}'], "") }
}
