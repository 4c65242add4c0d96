//! The struct being derived, with its attributes parsed and their defaults filled in.

use heck::ToSnakeCase;
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Attribute, DeriveInput, Expr, Ident, LitStr, Type, Visibility};

use crate::attr::{FieldAttrs, StructAttrs, value};
use crate::case::Case;
use crate::pattern::Pattern;

pub struct Entity<'a> {
    pub input: &'a DeriveInput,
    pub attrs: &'a StructAttrs,
    pub fields: Vec<StructField<'a>>,
    pub indexes: Vec<DeclaredIndex>,
    /// The rule of `rename_all`, ours or serde's.
    pub case: Option<Case>,
}

pub struct StructField<'a> {
    pub ident: &'a Ident,
    pub vis: &'a Visibility,
    pub ty: &'a Type,
    pub raw_attrs: &'a [Attribute],
    pub attrs: FieldAttrs,
    pub is_id: bool,
    /// Whether it is a skipped id of a JSON string, which is read from the key and never written.
    pub is_key_only: bool,
}

pub struct DeclaredIndex {
    pub name: Ident,
    pub is_unique: bool,
    pub source: IndexSource,
}

/// Where the keys of an index come from.
pub enum IndexSource {
    Fields(Vec<IndexPart>),
    Closure { key: Box<Type>, closure: Box<Expr> },
}

pub struct IndexPart {
    /// A place in [`Entity::fields`].
    pub field: usize,
    pub absence: Absence,
}

/// As the type of that name in `cas-core`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    LeavesOut,
    Refuses,
    SortsFirst,
}

impl<'a> Entity<'a> {
    /// What the keys begin with, or else their whole pattern.
    pub fn prefix(&self) -> String {
        match (self.pattern(), value(&self.attrs.prefix)) {
            (Some(pattern), _) => pattern.text.clone(),
            (None, Some(prefix)) => prefix.value(),
            (None, None) => self.input.ident.unraw().to_string().to_snake_case(),
        }
    }

    pub fn pattern(&self) -> Option<&Pattern> {
        value(&self.attrs.key)
    }

    /// The name under which `field` is stored.
    pub fn name_of(&self, field: &StructField) -> String {
        let by_rule = || self.case.unwrap_or(Case::Snake).apply(&field.rust_name());
        value(&field.attrs.rename).map_or_else(by_rule, LitStr::value)
    }

    /// The other names of `field`. serde lets an alias repeat the name.
    pub fn aliases_of<'f>(&self, field: &'f StructField) -> Vec<&'f LitStr> {
        let name = self.name_of(field);
        let aliases = field.attrs.aliases.iter().filter_map(|alias| {
            alias.value.as_ref().filter(|text| !alias.followed || text.value() != name)
        });
        aliases.collect()
    }

    /// Whether the members of `field` are stored beside the other fields, each under its own name.
    pub fn flattens(&self, field: &StructField) -> bool {
        field.attrs.flatten.is_some() && self.attrs.bincode.is_none()
    }

    pub fn is_packed(&self) -> bool {
        self.is_json() || self.attrs.bincode.is_some()
    }

    pub fn is_json(&self) -> bool {
        self.attrs.json.is_some() || self.is_json_string()
    }

    pub fn is_json_string(&self) -> bool {
        self.attrs.string.is_some() && self.attrs.bincode.is_none()
    }

    /// The fields that are not skipped, each with its index in the schema.
    pub fn stored(&self) -> impl Iterator<Item = (usize, &StructField<'a>)> {
        self.fields.iter().filter(|field| field.attrs.skip.is_none()).enumerate()
    }

    /// The id fields, in the order in which calls give them.
    pub fn ids(&self) -> impl Iterator<Item = &StructField<'a>> {
        self.fields.iter().filter(|field| field.is_id)
    }

    /// The position among [`ids`](Self::ids) of the field that a placeholder stands for.
    ///
    /// `<id>` also stands for an only id field of another name.
    pub fn id_called(&self, placeholder: &str) -> Option<usize> {
        let only = placeholder == "id" && self.ids().count() == 1;
        self.ids().position(|field| only || field.rust_name() == placeholder)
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

impl StructField<'_> {
    pub fn rust_name(&self) -> String {
        self.ident.unraw().to_string()
    }

    /// Whether functions other than the type's own serialize or deserialize it.
    pub fn is_adapted(&self) -> bool {
        self.serializer().is_some() || self.deserializer().is_some()
    }

    pub fn serializer(&self) -> Option<TokenStream> {
        let in_module = value(&self.attrs.with).map(|with| quote!(#with::serialize));
        in_module.or_else(|| value(&self.attrs.serialize_with).map(ToTokens::to_token_stream))
    }

    pub fn deserializer(&self) -> Option<TokenStream> {
        let in_module = value(&self.attrs.with).map(|with| quote!(#with::deserialize));
        in_module.or_else(|| value(&self.attrs.deserialize_with).map(ToTokens::to_token_stream))
    }

    /// Whether calls borrow this id field as a `str`.
    pub fn is_string(&self) -> bool {
        let ty = self.ty.to_token_stream().to_string().replace(' ', "");
        let ty = ty.trim_start_matches("::");
        matches!(ty, "String" | "std::string::String" | "alloc::string::String")
    }
}

impl DeclaredIndex {
    /// It has none if a closure computes its keys.
    pub fn fields_in<'e>(
        &'e self,
        entity: &'e Entity,
    ) -> impl Iterator<Item = &'e StructField<'e>> {
        let parts = if let IndexSource::Fields(parts) = &self.source { &parts[..] } else { &[] };
        parts.iter().map(|part| &entity.fields[part.field])
    }

    /// The type of each value of a key, and what becomes of a `None` there.
    pub fn values_in<'e>(&'e self, entity: &'e Entity) -> Vec<(&'e Type, Absence)> {
        match &self.source {
            IndexSource::Fields(parts) => {
                parts.iter().map(|part| (entity.fields[part.field].ty, part.absence)).collect()
            }
            IndexSource::Closure { key, .. } => match &**key {
                Type::Tuple(tuple) => {
                    tuple.elems.iter().map(|it| (it, Absence::SortsFirst)).collect()
                }
                key => vec![(key, Absence::SortsFirst)],
            },
        }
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
