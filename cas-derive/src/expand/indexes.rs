//! What is generated for the indexes.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::Type;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::id::hash_tag_fields;
use crate::entity::{Absence, DeclaredIndex, Entity, IndexSource, StructField};
use crate::fingerprint;

/// The struct behind `INDEXES`, and the items of the impl that name it.
pub fn index_handles(entity: &Entity) -> (TokenStream, TokenStream) {
    let (core, vis, ident) = (entity.attrs.core(), &entity.input.vis, &entity.input.ident);
    if entity.indexes.is_empty() {
        return (quote!(), quote! { type Indexes = (); const INDEXES: () = (); });
    }
    let (impl_generics, ty_generics, where_clause) = entity.input.generics.split_for_impl();
    let members = entity.indexes.iter().map(|index @ DeclaredIndex { name, .. }| {
        let types = index.values_in(entity).into_iter().rev().fold(quote!(()), |rest, value| {
            let ty = type_in_index(entity, value);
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

/// The type that stands for one value of a key, in queries and in the index's id.
fn type_in_index(entity: &Entity, (ty, absence): (&Type, Absence)) -> TokenStream {
    let (core, ty) = (entity.attrs.core(), entity.outside_impl(ty));
    if absence == Absence::SortsFirst { quote!(#core::Nullable<#ty>) } else { ty }
}

pub fn specs(entity: &Entity) -> Vec<TokenStream> {
    entity.indexes.iter().map(|index| spec(entity, index)).collect()
}

fn spec(entity: &Entity, index @ DeclaredIndex { is_unique, .. }: &DeclaredIndex) -> TokenStream {
    let (core, name) = (entity.attrs.core(), index.name.unraw().to_string());
    let values = index.values_in(entity);
    let encodings = values.iter().map(|&value| {
        let ty = type_in_index(entity, value);
        quote_spanned!(value.0.span()=> <#ty as #core::Indexable>::ENCODING)
    });
    let (definition, fields, has_many_keys) = match &index.source {
        IndexSource::Fields(_) => {
            let names: Vec<_> = index.fields_in(entity).map(|it| entity.name_of(it)).collect();
            let parts = quote!(&[#(__cas::encoding_of(#names, &[#encodings])),*]);
            let fields = quote!(__cas::Some(&[#(#names),*]));
            (quote!(__cas::encoding_of("fields", #parts)), fields, quote!(false))
        }
        IndexSource::Closure { key, closure } => {
            let words = fingerprint::words_of(closure);
            let has_many_keys =
                quote_spanned!(closure.span()=> __cas::gives_many_keys::<Self, #key, _>(#closure));
            (
                quote!(__cas::encoding_of(#words, &[#(#encodings),*])),
                quote!(__cas::None),
                has_many_keys,
            )
        }
    };
    let (tag, width) = (hash_tag_fields(entity), values.len());
    let has = |tagged: &&StructField| index.fields_in(entity).any(|it| it.ident == tagged.ident);
    let is_within_tag = (entity.prefix().contains('{') || !tag.is_empty()) && tag.iter().all(has);
    quote! {{
        let __definition = #definition;
        __cas::IndexSpec {
            name: #name,
            definition: __definition,
            id: __cas::IndexSpec::id_of(1, #is_unique, __definition),
            is_unique: #is_unique,
            is_within_tag: #is_within_tag,
            fields: #fields,
            width: #width,
            has_many_keys: #has_many_keys,
        }
    }}
}

pub fn write_values(entity: &Entity) -> Option<TokenStream> {
    let arms = entity.indexes.iter().enumerate().map(|(place, index)| {
        let add = add_keys(entity, index);
        quote!(#place => { #add })
    });
    (!entity.indexes.is_empty()).then(|| {
        quote! {
            fn __index(&self, __index: usize, __keys: &mut __cas::KeyList) {
                match __index { #(#arms)* _ => {} }
            }
        }
    })
}

fn add_keys(entity: &Entity, index: &DeclaredIndex) -> TokenStream {
    let (core, this, keys, values) =
        (entity.attrs.core(), quote!(self), quote!(__keys), quote!(__values));
    if let IndexSource::Closure { key, closure } = &index.source {
        return quote_spanned!(closure.span()=> __cas::add_keys::<Self, #key, _>(#this, #closure, #keys););
    }
    let fields = index.fields_in(entity).zip(index.values_in(entity));
    let adds = fields.map(|(StructField { ident, .. }, (ty, absence))| {
        let absence = match absence {
            Absence::LeavesOut => quote!(LeavesOut),
            Absence::Refuses => quote!(Refuses),
            Absence::SortsFirst => quote!(SortsFirst),
        };
        let value = quote!(&#this.#ident);
        let encode =
            quote_spanned!(ty.span()=> <#ty as #core::Indexable>::__encode(#value, #values));
        quote!(#values.add(__cas::Absence::#absence, |#values| #encode);)
    });
    quote! {
        let mut #values = <__cas::Values as ::core::default::Default>::default();
        #(#adds)*
        #keys.push(#values);
    }
}

/// The form of the keys. It is stored, and is the same for a `prefix` and the `key` that equals it.
pub fn family(entity: &Entity) -> String {
    let form = match entity.pattern() {
        Some(pattern) => pattern.literals.join("<id>"),
        None => entity.prefix() + &":<id>".repeat(entity.ids().count()),
    };
    if hash_tag_fields(entity).is_empty() { form } else { form.replace(['{', '}'], "") }
}
