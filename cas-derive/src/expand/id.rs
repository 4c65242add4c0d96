//! The id: its type, and how it goes into a key.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Index;

use super::fields::adapter;
use crate::entity::{Entity, StructField};

pub fn id_type(entity: &Entity) -> TokenStream {
    let part = |field: &StructField, text: TokenStream| {
        let ty = field.ty;
        if field.is_string() { text } else { quote!(#ty) }
    };
    match entity.ids().collect::<Vec<_>>()[..] {
        [only] => part(only, quote!(::core::primitive::str)),
        ref ids => {
            let parts = ids.iter().map(|field| part(field, quote!(&'__id ::core::primitive::str)));
            quote!((#(#parts),*))
        }
    }
}

/// The type in which an entity, or a kept id, lends its id.
pub fn lent_id() -> TokenStream {
    quote!(impl ::core::borrow::Borrow<Self::Id<'_>> + ::core::marker::Send + ::core::marker::Sync)
}

/// The id whose parts are in `places`, one for each id field.
fn lend(entity: &Entity, places: impl Iterator<Item = TokenStream>) -> TokenStream {
    let composite = entity.ids().count() > 1;
    let parts =
        entity.ids().zip(places).map(|(field, place)| match (field.is_string(), composite) {
            (true, _) => quote!(#place.as_str()),
            (false, true) => quote!(::core::clone::Clone::clone(&#place)),
            (false, false) => quote!(&#place),
        });
    if composite { quote!((#(#parts),*)) } else { quote!(#(#parts)*) }
}

/// The id in its fields' own types, for a call that outlives the id that it was given.
fn kept(entity: &Entity) -> TokenStream {
    let (count, lent) = (entity.ids().count(), lent_id());
    let members = || (0..count).map(Index::from);
    let types = entity.ids().map(|field| field.ty);
    let parts = entity.ids().zip(members()).map(|(field, member)| {
        let part = if count > 1 { quote!(&__id.#member) } else { quote!(__id) };
        match field.is_string() {
            true => quote!(::std::string::ToString::to_string(#part)),
            false => quote!(::core::clone::Clone::clone(#part)),
        }
    });
    let (owned_type, owned, id) = if count > 1 {
        let id = lend(entity, members().map(|member| quote!(__id.#member)));
        (quote!((#(#types),*)), quote!((#(#parts),*)), id)
    } else {
        (quote!(#(#types)*), quote!(#(#parts)*), lend(entity, [quote!((*__id))].into_iter()))
    };
    quote! {
        type OwnedId = #owned_type;

        fn __keep_id(__id: &Self::Id<'_>) -> Self::OwnedId {
            #owned
        }

        fn __lend_id(__id: &Self::OwnedId) -> #lent {
            #id
        }
    }
}

pub fn methods(entity: &Entity) -> TokenStream {
    let composite = entity.ids().count() > 1;
    let id = lend(entity, entity.ids().map(|StructField { ident, .. }| quote!(self.#ident)));
    let segments = in_key_order(entity).enumerate().map(|(position, (member, index, field))| {
        let (member, adapter) = (Index::from(member), adapter(index, field));
        let mut part = if composite { quote!(&__id.#member) } else { quote!(__id) };
        if field.is_adapted() {
            if field.is_string() {
                part = quote!(&::std::string::ToString::to_string(#part));
            }
            part = quote!(&__cas::Through::<#adapter>(#part));
        }
        quote!(__key.part::<#adapter>(#position, #part)?;)
    });
    let (lent, kept) = (lent_id(), kept(entity));
    quote! {
        fn id(&self) -> #lent {
            #id
        }

        #kept

        fn __write_id(__id: &Self::Id<'_>, __key: &mut __cas::KeyWriter<'_>) -> __cas::Result<()> {
            #(#segments)*
            __cas::Ok(())
        }
    }
}

/// The `IdPart`s of the schema.
pub fn parts(entity: &Entity) -> Vec<TokenStream> {
    let parts = in_key_order(entity).enumerate().map(|(position, (_, index, field))| {
        let hash_tag = is_in_hash_tag(entity, position, field);
        let (adapter, is_key_only) = (adapter(index, field), field.is_key_only);
        quote! {
            __cas::IdPart {
                field: #index,
                hash_tag: #hash_tag,
                is_key_only: #is_key_only,
                spelling: __cas::spelling::<#adapter>,
            }
        }
    });
    parts.collect()
}

/// The id fields that stand within the braces of a key.
pub fn hash_tag_fields<'e>(entity: &'e Entity) -> Vec<&'e StructField<'e>> {
    let fields = in_key_order(entity).map(|(_, _, field)| field).enumerate();
    fields.filter(|(at, field)| is_in_hash_tag(entity, *at, field)).map(|(_, it)| it).collect()
}

fn is_in_hash_tag(entity: &Entity, position: usize, field: &StructField) -> bool {
    entity.pattern().map_or(field.attrs.hash_tag.is_some(), |it| it.is_in_hash_tag(position))
}

/// Each id field, after its position in the id that calls give and its index in the schema.
fn in_key_order<'e>(
    entity: &'e Entity,
) -> impl Iterator<Item = (usize, usize, &'e StructField<'e>)> {
    let ids: Vec<_> = entity.stored().filter(|(_, field)| field.is_id).collect();
    let order: Vec<_> = match entity.pattern() {
        Some(pattern) => pattern.placeholders.iter().flat_map(|it| entity.id_called(it)).collect(),
        None => (0..ids.len()).collect(),
    };
    order.into_iter().map(move |member| (member, ids[member].0, ids[member].1))
}
