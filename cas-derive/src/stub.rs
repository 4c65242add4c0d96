//! The impl that goes with errors, so that uses of the type raise no further ones.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, parse_quote};

use crate::attr::StructAttrs;
use crate::entity::Entity;
use crate::expand::{field_handles, id_type, index_handles, lent_id, shared_bounds};

pub fn versioned(
    input: &DeriveInput,
    attrs: &StructAttrs,
    entity: Option<&Entity>,
    errors: Vec<TokenStream>,
) -> TokenStream {
    let (core, ident, bounds) = (attrs.core(), &input.ident, shared_bounds());
    let mut generics = input.generics.clone();
    // The binder keeps the bound from being checked here when the struct has no parameters.
    generics.make_where_clause().predicates.push(parse_quote!(for<'__any> Self: #bounds + 'static));
    let (impl_generics, ty_generics, where_clause) = generics.split_for_impl();
    let no_fields = || (quote!(), quote! { type Fields = (); const FIELDS: () = (); });
    let (fields_struct, fields) = entity.map_or_else(no_fields, field_handles);
    let no_indexes = || (quote!(), quote! { type Indexes = (); const INDEXES: () = (); });
    let (indexes_struct, indexes) = entity.map_or_else(no_indexes, index_handles);
    // Without an id, take the type to which most ids coerce.
    let any_id = || quote!(dyn ::core::fmt::Debug + ::core::marker::Sync + '__id);
    let has_id = |entity: &&Entity| {
        entity.ids().next().is_some() && entity.ids().all(|id| !entity.is_generic(id.ty))
    };
    let id_type = entity.filter(has_id).map_or_else(any_id, id_type);
    let (lent, never) = (lent_id(), quote!(::core::unreachable!()));
    quote! {
        const _: () = {
            use #core::__private as __cas;

            #(#errors)*
            #fields_struct
            #indexes_struct

            #[automatically_derived]
            impl #impl_generics #core::Versioned for #ident #ty_generics #where_clause {
                type Id<'__id> = #id_type;
                #fields
                #indexes
                fn id(&self) -> #lent { __cas::None::<&Self::Id<'_>>.unwrap() }
                type OwnedId = ();
                fn __keep_id(_: &Self::Id<'_>) {}
                fn __lend_id(_: &()) -> #lent { __cas::None::<&Self::Id<'_>>.unwrap() }
                const SCHEMA: __cas::Schema = #never;
                fn __write_id(_: &Self::Id<'_>, _: &mut __cas::KeyWriter<'_>) -> __cas::Result<()> { #never }
                fn __read(_: &mut __cas::Reader<'_>) -> __cas::Result<Self> { #never }
                fn __visit(&self, _: &mut impl __cas::FieldVisitor) -> __cas::Result<()> { #never }
            }
        };
    }
}
