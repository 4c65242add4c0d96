//! The struct being derived, with its attributes parsed and their defaults filled in.

use heck::ToSnakeCase;
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Data, DataStruct, DeriveInput, Fields, Ident, LitStr, Type, Visibility};

use crate::attr::{FieldAttrs, StructAttrs, value};
use crate::errors::Errors;

pub struct Entity<'a> {
    pub input: &'a DeriveInput,
    pub attrs: &'a StructAttrs,
    pub fields: Vec<Field<'a>>,
}

pub struct Field<'a> {
    pub ident: &'a Ident,
    pub vis: &'a Visibility,
    pub ty: &'a Type,
    pub attrs: FieldAttrs,
    pub is_id: bool,
}

impl<'a> Entity<'a> {
    /// `None` if the input has no named fields.
    pub fn parse(
        input: &'a DeriveInput,
        attrs: &'a StructAttrs,
        errors: &mut Errors,
    ) -> Option<Self> {
        let Data::Struct(DataStruct { fields: Fields::Named(named), .. }) = &input.data else {
            let message = "`Versioned` needs a struct with named fields; \
                           wrap this type in one that has an `id`";
            errors.at(&input.ident, message);
            return None;
        };
        let parse = |field: &'a syn::Field| {
            let attrs = FieldAttrs::parse(&field.attrs, errors);
            let is_id = attrs.id.is_some();
            Some(Field {
                ident: field.ident.as_ref()?,
                vis: &field.vis,
                ty: &field.ty,
                attrs,
                is_id,
            })
        };
        let mut fields: Vec<_> = named.named.iter().filter_map(parse).collect();
        if !fields.iter().any(|field| field.is_id) {
            fields.iter_mut().for_each(|field| field.is_id = field.ident.unraw() == "id");
        }
        Some(Self { input, attrs, fields })
    }

    pub fn prefix(&self) -> String {
        let default = || self.input.ident.unraw().to_string().to_snake_case();
        value(&self.attrs.prefix).map_or_else(default, LitStr::value)
    }

    pub fn is_packed(&self) -> bool {
        self.attrs.json.is_some() || self.attrs.bincode.is_some()
    }

    /// The fields that are not skipped, each with its index in the schema.
    pub fn stored(&self) -> impl Iterator<Item = (usize, &Field<'a>)> {
        self.fields.iter().filter(|field| field.attrs.skip.is_none()).enumerate()
    }

    /// The id fields in key order.
    pub fn ids(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| field.is_id)
    }

    /// Whether `ty` depends on a type or const parameter of the struct.
    pub fn is_generic(&self, ty: &Type) -> bool {
        let generics = &self.input.generics;
        let types = generics.type_params().map(|param| &param.ident);
        let params: Vec<_> =
            types.chain(generics.const_params().map(|param| &param.ident)).collect();
        mentions(self.outside_impl(ty), &params)
    }

    /// `ty` with `Self` spelt out, for use in another struct.
    pub fn outside_impl(&self, ty: &Type) -> TokenStream {
        let (ident, (_, generics, _)) = (&self.input.ident, self.input.generics.split_for_impl());
        replace_self(ty.to_token_stream(), &quote!(#ident #generics))
    }
}

impl Field<'_> {
    /// The name under which the field is stored.
    pub fn name(&self) -> String {
        value(&self.attrs.rename).map_or_else(|| self.ident.unraw().to_string(), LitStr::value)
    }

    pub fn aliases(&self) -> impl Iterator<Item = &LitStr> {
        self.attrs.aliases.iter().filter_map(|alias| alias.value.as_ref())
    }

    /// Whether calls borrow this id field as a `str`.
    pub fn is_string(&self) -> bool {
        let ty = self.ty.to_token_stream().to_string().replace(' ', "");
        let ty = ty.trim_start_matches("::");
        matches!(ty, "String" | "std::string::String" | "alloc::string::String")
    }
}

fn mentions(tokens: TokenStream, params: &[&Ident]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => params.contains(&&ident),
        TokenTree::Group(group) => mentions(group.stream(), params),
        _ => false,
    })
}

fn replace_self(tokens: TokenStream, entity: &TokenStream) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(ident) if ident == "Self" => entity.clone(),
        TokenTree::Group(group) => {
            Group::new(group.delimiter(), replace_self(group.stream(), entity)).into_token_stream()
        }
        other => other.into(),
    };
    tokens.into_iter().map(replace).collect()
}
