//! The impl that goes with errors, so that uses of the type raise no further ones.

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use crate::attr::StructAttrs;
use crate::entity::Entity;
use crate::expand::{field_handles, id_signature, id_type};

pub fn versioned(
    input: &DeriveInput,
    attrs: &StructAttrs,
    entity: Option<&Entity>,
    errors: Option<TokenStream>,
) -> TokenStream {
    let (core, ident) = (attrs.core(), &input.ident);
    let mut generics = input.generics.clone();
    // The binder keeps the bound from being checked here when the struct has no parameters.
    generics.make_where_clause().predicates.push(syn::parse_quote! {
        for<'__any> Self: ::core::clone::Clone + ::core::marker::Send + ::core::marker::Sync + 'static
    });
    let (impl_generics, ty_generics, where_clause) = generics.split_for_impl();
    let no_fields = || {
        (
            quote!(),
            quote!(
                type Fields = ();
                const FIELDS: () = ();
            ),
        )
    };
    let (fields_struct, fields) = entity.map_or_else(no_fields, field_handles);
    // Where the id's type is unknown or unbounded, an error type stands in: it fits every use.
    let id_type = entity
        .filter(|entity| entity.ids().next().is_some() && input.generics.params.is_empty())
        .map(id_type);
    let (id_type, errors) = match id_type {
        Some(id_type) => (id_type, errors),
        None => (
            quote!(__errors!()),
            Some(quote! { macro_rules! __errors { () => { [(); { #errors }] } } }),
        ),
    };
    let id = id_signature();
    let never = quote!(::core::unreachable!());
    quote! {
        const _: () = {
            use #core::__private as __cas;

            #errors
            #fields_struct

            #[automatically_derived]
            impl #impl_generics #core::Versioned for #ident #ty_generics #where_clause {
                type Id<'__id> = #id_type;
                #fields
                #id { None::<&Self::Id<'_>>.unwrap() }
                const SCHEMA: __cas::Schema = #never;
                fn __write_id(_: &Self::Id<'_>, _: &mut __cas::KeyWriter<'_>) -> __cas::Result<()> { #never }
                fn __read(_: &mut __cas::Reader<'_>) -> __cas::Result<Self> { #never }
                fn __visit(&self, _: &mut impl __cas::FieldVisitor) -> __cas::Result<()> { #never }
            }
        };
    }
}
