//! What is generated for each stored field.

use proc_macro2::{Literal, TokenStream};
use quote::{quote, quote_spanned};
use syn::Generics;
use syn::spanned::Spanned;

use crate::attr::{DefaultSource, value};
use crate::entity::{Entity, StructField};

pub fn spec(entity: &Entity, index: usize, field: &StructField) -> TokenStream {
    let (name, aliases) = (entity.name_of(field), entity.aliases_of(field));
    let (bincode, flatten) = (field.attrs.bincode.is_some(), entity.flattens(field));
    let custom = field.is_adapted() || field.attrs.omit_if.is_some();
    let adapter = adapter(index, field);
    quote! {
        __cas::FieldSpec {
            name: #name,
            aliases: &[#(#aliases),*],
            bincode: #bincode,
            custom: #custom,
            flatten: #flatten,
            shape: __cas::shape_of::<#adapter>,
        }
    }
}

/// The places of the stored fields, in the order in which a record has their names.
pub fn by_name(entity: &Entity) -> Vec<Literal> {
    let mut names: Vec<_> =
        entity.stored().map(|(at, field)| (entity.name_of(field), at)).collect();
    names.sort_by_cached_key(|(name, _)| (name.len(), name.clone()));
    names.into_iter().map(|(_, at)| Literal::usize_unsuffixed(at)).collect()
}

pub fn read(entity: &Entity) -> TokenStream {
    let stored = entity.stored().map(|(index, field @ StructField { ident, ty, .. })| {
        let (format, adapter) = (format(entity, field), adapter(index, field));
        let (default, reader, this) = (fallback(field), quote!(__reader), quote!(Self));
        let copying = copying(field);
        // The span makes a type without serde an error at its field.
        match entity.flattens(field) {
            true => quote_spanned!(ty.span()=> #ident: #reader.flattened::<#adapter>(#index)?),
            false => quote_spanned! {ty.span()=>
                #ident: #reader.field::<#this, #format, #adapter>(#index, #default, #copying)?
            },
        }
    });
    let skipped = entity.fields.iter().filter(|field| field.attrs.skip.is_some()).map(|field| {
        let (ident, default) = (field.ident, default_value(field));
        quote!(#ident: #default)
    });
    quote! {
        fn __read(__reader: &mut __cas::Reader<'_>) -> __cas::Result<Self> {
            #[allow(unused_imports)]
            use __cas::Lacking as _;
            __cas::Ok(Self { #(#stored,)* #(#skipped,)* })
        }
    }
}

pub fn visit(entity: &Entity) -> TokenStream {
    let calls = entity.stored().map(|(index, field @ StructField { ident, ty, .. })| {
        let (format, adapter) = (format(entity, field), adapter(index, field));
        let (rules, visitor, value) = (rules(field), quote!(__visitor), quote!(&self.#ident));
        match entity.flattens(field) {
            true => quote_spanned!(ty.span()=> #visitor.flattened::<#adapter>(#index, #value)?;),
            false => quote_spanned! {ty.span()=>
                #visitor.field::<#format, #adapter>(#index, #value, #rules)?;
            },
        }
    });
    quote! {
        fn __visit(&self, __visitor: &mut impl __cas::FieldVisitor) -> __cas::Result<()> {
            #[allow(unused_imports)]
            use __cas::Lacking as _;
            #(#calls)*
            __cas::Ok(())
        }
    }
}

/// A skipped field gets its default anew for each caller, so a struct with one is never plain.
pub fn plain_size(entity: &Entity) -> Option<TokenStream> {
    let sizes = entity.fields.iter().map(
        |StructField { ident, ty, .. }| quote!(__cas::Abilities::<#ty>::HEAP_SIZE?(&self.#ident)),
    );
    entity.fields.iter().all(|field| field.attrs.skip.is_none()).then(|| {
        quote! {
            fn __plain_size(&self) -> ::core::option::Option<usize> {
                #[allow(unused_imports)]
                use __cas::Lacking as _;
                __cas::Some([#(#sizes),*].iter().sum())
            }
        }
    })
}

/// The type through which the field at `index` meets serde.
pub fn adapter(index: usize, field @ StructField { ty, .. }: &StructField) -> TokenStream {
    if field.is_adapted() {
        quote!(__cas::With<Self, #ty, #index>)
    } else {
        quote_spanned!(ty.span()=> __cas::Own<#ty>)
    }
}

/// The functions behind each `With`. They are on the struct, so that their paths can use `Self`.
pub fn adapters(entity: &Entity, generics: &Generics) -> TokenStream {
    let (ident, (impl_generics, ty_generics, where_clause)) =
        (&entity.input.ident, generics.split_for_impl());
    let adapted = entity.stored().filter(|(_, field)| field.is_adapted());
    let impls = adapted.map(|(index, field)| {
        let ty = entity.outside_impl(field.ty);
        let serialize = field.serializer().unwrap_or(quote!(__cas::serde::Serialize::serialize));
        let deserialize =
            field.deserializer().unwrap_or(quote!(__cas::serde::Deserialize::deserialize));
        quote! {
            #[automatically_derived]
            impl #impl_generics __cas::Adapts<#ty, #index> for #ident #ty_generics #where_clause {
                fn __serialize<__S: __cas::serde::Serializer>(
                    __value: &#ty,
                    __serializer: __S,
                ) -> ::core::result::Result<__S::Ok, __S::Error> {
                    #serialize(__value, __serializer)
                }

                fn __deserialize<'__de, __D: __cas::serde::Deserializer<'__de>>(
                    __deserializer: __D,
                ) -> ::core::result::Result<#ty, __D::Error> {
                    #deserialize(__deserializer)
                }
            }
        }
    });
    impls.collect()
}

fn rules(field @ StructField { ty, .. }: &StructField) -> TokenStream {
    let default = fallback(field);
    let omit = optional(value(&field.attrs.omit_if).map(|test| quote!(|__it: &#ty| #test(__it))));
    let len = match field.is_adapted() {
        true => quote!(__cas::Abilities::<#ty>::LEN),
        false => quote!(__cas::None),
    };
    let equal = quote!(__cas::Abilities::<#ty>::EQUAL);
    let copying = copying(field);
    quote! {
        __cas::Rules { default: #default, omit: #omit, equal: #equal, len: #len, copying: #copying }
    }
}

/// An adapter may read back another value than it wrote, and so may a default in place of an omitted one.
fn copying(field @ StructField { ty, attrs, .. }: &StructField) -> TokenStream {
    match field.is_adapted() || attrs.omit_if.is_some() {
        true => quote!(__cas::None),
        false => quote!(__cas::Abilities::<#ty>::COPYING),
    }
}

fn format(entity: &Entity, field: &StructField) -> TokenStream {
    if entity.attrs.bincode.is_some() && field.attrs.flatten.is_some() {
        quote!(__cas::JsonInBincode)
    } else if entity.attrs.bincode.is_some() || field.attrs.bincode.is_some() {
        quote!(__cas::Bincode)
    } else if entity.is_json() {
        quote!(__cas::Json)
    } else {
        quote!(__cas::Text)
    }
}

fn fallback(field: &StructField) -> TokenStream {
    let default = default_value(field);
    optional(field.attrs.default.as_ref().map(|_| quote!(|| #default)))
}

fn default_value(StructField { ident, ty, attrs, .. }: &StructField) -> TokenStream {
    match value(&attrs.default) {
        Some(DefaultSource::OfField(Some(path))) => quote_spanned!(path.span()=> #path()),
        Some(DefaultSource::OfStruct(Some(path))) => quote!(#path().#ident),
        Some(DefaultSource::OfStruct(None)) => {
            quote!(<Self as ::core::default::Default>::default().#ident)
        }
        _ => quote_spanned!(ty.span()=> <#ty as ::core::default::Default>::default()),
    }
}

pub fn optional(value: Option<impl quote::ToTokens>) -> TokenStream {
    value.map_or_else(|| quote!(__cas::None), |value| quote!(__cas::Some(#value)))
}
