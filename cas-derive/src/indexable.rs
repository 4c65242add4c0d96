//! `#[derive(Indexable)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DataEnum, DeriveInput, Fields, Path, parse_quote};

use crate::attr::StructAttrs;
use crate::errors::Errors;

/// The `ENCODING` of a type, its `OPTIONS`, and the body of its `__encode`.
type Encoding = (TokenStream, TokenStream, TokenStream);

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let core = StructAttrs::parse(&input.attrs, &mut errors).core();
    let encoding = match &input.data {
        Data::Struct(data) => Some(of_struct(&data.fields, &core)),
        Data::Enum(data) => of_enum(data, &core, &mut errors),
        Data::Union(data) => {
            errors.at(data.union_token, "a union has no order; index a struct or a unit enum");
            None
        }
    };
    let (encoding, options, encode) = encoding.unwrap_or((quote!(0), quote!(0), quote!()));
    let (ident, mut generics) = (&input.ident, input.generics.clone());
    if let (Data::Struct(data), false) = (&input.data, generics.params.is_empty()) {
        let bounds = &mut generics.make_where_clause().predicates;
        for ty in data.fields.iter().map(|field| &field.ty) {
            bounds.push(parse_quote!(#ty: #core::Indexable));
        }
    }
    let (impl_generics, ty_generics, where_clause) = generics.split_for_impl();
    let errors = errors.into_tokens();
    quote! {
        #(#errors)*

        #[automatically_derived]
        impl #impl_generics #core::Indexable for #ident #ty_generics #where_clause {
            type Value = Self;

            const ENCODING: u64 = #encoding;
            const OPTIONS: u64 = #options;

            fn __encode(&self, __values: &mut #core::__private::Values) {
                #encode
            }
        }
    }
}

fn of_struct(fields: &Fields, core: &Path) -> Encoding {
    let types = fields.iter().map(|it| &it.ty);
    let types: Vec<_> =
        types.map(|ty| quote_spanned!(ty.span()=> <#ty as #core::Indexable>)).collect();
    let members: Vec<_> = fields.members().collect();
    let (encoding, options) = match &types[..] {
        // Wrapping a field in a newtype leaves its index as it is.
        [only] => (quote!(#only::ENCODING), quote!(#only::OPTIONS)),
        _ => {
            let names: Vec<_> = members.iter().map(|it| quote!(#it).to_string()).collect();
            let names = names.join(" ");
            let hash = |part: TokenStream| quote!(#core::__private::encoding_of(#names, &[#(#types::#part),*]));
            (hash(quote!(ENCODING)), hash(quote!(OPTIONS)))
        }
    };
    (encoding, options, quote!(#(#types::__encode(&self.#members, __values);)*))
}

fn of_enum(data: &DataEnum, core: &Path, errors: &mut Errors) -> Option<Encoding> {
    if let Some(variant) = data.variants.iter().find(|it| !matches!(it.fields, Fields::Unit)) {
        let message = "only an enum whose variants have no fields can be indexed; \
                       keep its kind in a field of its own";
        errors.at(&variant.fields, message);
        return None;
    }
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    // Numbers that are written out are taken to stay. Others shift when a variant is put before them.
    let names = match data.variants.iter().all(|variant| variant.discriminant.is_some()) {
        true => "enum".to_owned(),
        false => variants.iter().fold("enum".to_owned(), |names, it| format!("{names} {it}")),
    };
    let encode = quote! {
        let __number: i64 = match *self { #(Self::#variants => Self::#variants as i64,)* };
        #core::Indexable::__encode(&__number, __values);
    };
    Some((quote!(#core::__private::encoding_of(#names, &[])), quote!(0), encode))
}
