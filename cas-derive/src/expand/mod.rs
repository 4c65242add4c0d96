//! Generates the impl. It only lists the fields; all logic stays in `cas-core`.

mod fields;
mod id;
mod indexes;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, parse_quote};

pub use id::{id_type, lent_id};
pub use indexes::index_handles;

use crate::attr::{DefaultSource, value};
use crate::entity::{Entity, StructField};
use crate::fingerprint;
use fields::optional;

pub fn versioned(entity: &Entity) -> TokenStream {
    let (core, ident) = (entity.attrs.core(), &entity.input.ident);
    let generics = bounded_generics(entity);
    let (impl_generics, ty_generics, where_clause) = generics.split_for_impl();
    let (fields_struct, fields) = field_handles(entity);
    let ((indexes_struct, indexes), index) = (index_handles(entity), indexes::write_values(entity));
    let (id_type, id) = (id_type(entity), id::methods(entity));
    let (schema, read, visit) = (schema(entity), fields::read(entity), fields::visit(entity));
    let (adapters, plain_size) = (fields::adapters(entity, &generics), fields::plain_size(entity));
    let on_write = value(&entity.attrs.on_write).map(|function| {
        quote!(const ON_WRITE: ::core::option::Option<__cas::OnWrite<Self>> = __cas::Some(#function);)
    });
    quote! {
        const _: () = {
            use #core::__private as __cas;

            #fields_struct
            #indexes_struct
            #adapters

            #[automatically_derived]
            impl #impl_generics #core::Versioned for #ident #ty_generics #where_clause {
                type Id<'__id> = #id_type;
                #fields
                #indexes
                #id
                #schema
                #on_write
                #read
                #visit
                #plain_size
                #index
            }
        };
    }
}

/// Bounds the fields' types rather than the parameters, which a skipped field leaves free.
fn bounded_generics(entity: &Entity) -> Generics {
    let mut generics = entity.input.generics.clone();
    if generics.params.is_empty() {
        return generics;
    }
    let bounds = &mut generics.make_where_clause().predicates;
    let shared = shared_bounds();
    bounds.push(parse_quote!(Self: #shared + 'static));
    for field in entity.fields.iter().filter(|field| entity.is_generic(field.ty)) {
        let (ty, attrs) = (field.ty, &field.attrs);
        match (field.serializer(), field.deserializer()) {
            _ if attrs.skip.is_some() => {}
            (None, None) => bounds.push(parse_quote!(#ty: __cas::Storable)),
            (None, Some(_)) => bounds.push(parse_quote!(#ty: __cas::serde::Serialize)),
            (Some(_), None) => bounds.push(parse_quote!(#ty: __cas::serde::de::DeserializeOwned)),
            (Some(_), Some(_)) => {}
        }
        if field.is_id {
            bounds.push(parse_quote!(#ty: #shared + ::core::fmt::Debug));
        }
        if value(&attrs.default)
            .map_or(attrs.skip.is_some(), |it| matches!(it, DefaultSource::OfField(None)))
        {
            bounds.push(parse_quote!(#ty: ::core::default::Default));
        }
    }
    let core = entity.attrs.core();
    let indexed = entity.indexes.iter().flat_map(|index| index.values_in(entity));
    for ty in indexed.map(|(ty, _)| ty).filter(|ty| entity.is_generic(ty)) {
        bounds.push(parse_quote!(#ty: #core::Indexable));
    }
    let mut defaults = entity.fields.iter().filter_map(|field| value(&field.attrs.default));
    if defaults.any(|default| matches!(default, DefaultSource::OfStruct(None))) {
        bounds.push(parse_quote!(Self: ::core::default::Default));
    }
    generics
}

pub fn shared_bounds() -> TokenStream {
    quote!(::core::clone::Clone + ::core::marker::Send + ::core::marker::Sync)
}

/// The struct behind `FIELDS`, and the items of the impl that name it.
pub fn field_handles(entity: &Entity) -> (TokenStream, TokenStream) {
    let (core, vis, ident) = (entity.attrs.core(), &entity.input.vis, &entity.input.ident);
    let (impl_generics, ty_generics, where_clause) = entity.input.generics.split_for_impl();
    let fields = || entity.stored().filter(|(_, field)| !field.is_id);
    let members = fields().map(|(_, StructField { ident: name, vis, ty, .. })| {
        let ty = entity.outside_impl(ty);
        quote!(#vis #name: #core::Field<#ident #ty_generics, #ty>)
    });
    let values = fields().map(|(index, StructField { ident: name, .. })| {
        quote!(#name: #core::Field::<Self, _>::__new(#index, |__entity| &mut __entity.#name))
    });
    let definition = quote! {
        #[doc(hidden)]
        #[allow(dead_code, non_snake_case)]
        #vis struct __Fields #impl_generics #where_clause {
            #(#members,)*
            __entity: ::core::marker::PhantomData<fn() -> #ident #ty_generics>,
        }
    };
    let items = quote! {
        type Fields = __Fields #ty_generics;
        const FIELDS: Self::Fields = __Fields { #(#values,)* __entity: ::core::marker::PhantomData };
    };
    (definition, items)
}

fn schema(entity: &Entity) -> TokenStream {
    let attrs = entity.attrs;
    let (prefix, id) = (entity.prefix(), id::parts(entity));
    let explicit_prefix = attrs.prefix.is_some() || attrs.key.is_some();
    let literals = entity.pattern().map(|pattern| &pattern.literals);
    let pattern = optional(literals.map(|literals| quote!(&[#(#literals),*])));
    let ttl = optional(value(&attrs.ttl).map(|ttl| {
        let (seconds, nanos) = (ttl.as_secs(), ttl.subsec_nanos());
        quote!(::core::time::Duration::new(#seconds, #nanos))
    }));
    let counter = optional(value(&attrs.counter));
    let (trusts_version, is_string) = (attrs.trust_version.is_some(), attrs.string.is_some());
    let number = value(&attrs.schema).copied().unwrap_or(1);
    let upgrade = optional(value(&attrs.upgrade));
    let layout = if attrs.bincode.is_some() {
        let fingerprint = fingerprint::of(entity);
        quote!(Bincode { fingerprint: #fingerprint })
    } else if entity.is_json() {
        quote!(Json)
    } else {
        quote!(Hash)
    };
    let fields = entity.stored().map(|(index, field)| fields::spec(entity, index, field));
    let by_name = fields::by_name(entity);
    let (family, indexes) = (indexes::family(entity), indexes::specs(entity));
    quote! {
        const SCHEMA: __cas::Schema = __cas::Schema {
            prefix: #prefix,
            explicit_prefix: #explicit_prefix,
            pattern: #pattern,
            id: &[#(#id),*],
            ttl: #ttl,
            counter: #counter,
            trusts_version: #trusts_version,
            number: #number,
            upgrade: #upgrade,
            layout: __cas::Layout::#layout,
            is_string: #is_string,
            fields: &[#(#fields),*],
            by_name: &[#(#by_name),*],
            family: #family,
            indexes: &[#(#indexes),*],
        };
    }
}
