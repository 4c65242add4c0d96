//! Parses `#[versioned(..)]`. Each option keeps its tokens, for errors to point at.

use std::time::Duration;

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, ExprPath, Lit, LitStr, Meta, Path, Token, parse_quote};

use crate::case::Case;
use crate::errors::Errors;
use crate::pattern::Pattern;

#[rustfmt::skip]
const STRUCT_OPTIONS: &[&str] = &[
    "prefix", "key", "serde", "rename_all", "ttl", "json", "bincode", "string", "schema", "upgrade",
    "counter", "trust_version", "on_write", "index", "unique", "crate",
];
#[rustfmt::skip]
const FIELD_OPTIONS: &[&str] = &[
    "id", "hash_tag", "index", "unique", "rename", "alias", "default", "skip", "with", "serde",
    "bincode",
];

/// Far above any real use, and far below what overflows a server's clock.
const MAX_TTL: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// An option as it was written, and its value unless that was already reported as wrong.
#[derive(Clone)]
pub struct Setting<T> {
    pub meta: Meta,
    pub value: Option<T>,
    /// Whether it was written in `#[serde(..)]`.
    pub followed: bool,
}

/// What to make of `#[serde(..)]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SerdeMode {
    Follow,
    Ignore,
}

/// Where a default comes from: from a function, or without one from `Default`.
#[derive(Clone)]
pub enum DefaultSource {
    OfField(Option<ExprPath>),
    /// The field is taken out of a whole struct.
    OfStruct(Option<ExprPath>),
}

/// The value of an option that was given and is valid.
pub fn value<T>(setting: &Option<Setting<T>>) -> Option<&T> {
    setting.as_ref()?.value.as_ref()
}

impl<T> ToTokens for Setting<T> {
    fn to_tokens(&self, tokens: &mut proc_macro2::TokenStream) {
        self.meta.to_tokens(tokens);
    }
}

#[derive(Default)]
pub struct StructAttrs {
    pub prefix: Option<Setting<LitStr>>,
    pub key: Option<Setting<Pattern>>,
    pub serde: Option<Setting<SerdeMode>>,
    pub rename_all: Option<Setting<Case>>,
    pub ttl: Option<Setting<Duration>>,
    pub json: Option<Setting<()>>,
    pub bincode: Option<Setting<()>>,
    pub string: Option<Setting<()>>,
    pub schema: Option<Setting<u32>>,
    pub upgrade: Option<Setting<ExprPath>>,
    pub counter: Option<Setting<LitStr>>,
    pub trust_version: Option<Setting<()>>,
    pub on_write: Option<Setting<ExprPath>>,
    /// Each `index(..)` and `unique(..)`.
    pub indexes: Vec<Meta>,
    krate: Option<Setting<ExprPath>>,
}

impl StructAttrs {
    pub fn parse(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut this = Self::default();
        for (name, meta) in options(attrs, errors) {
            match name.as_str() {
                "prefix" => set(&mut this.prefix, meta, string, errors),
                "key" => set(&mut this.key, meta, pattern, errors),
                "serde" => set(&mut this.serde, meta, serde_mode, errors),
                "rename_all" => set(&mut this.rename_all, meta, case, errors),
                "ttl" => set(&mut this.ttl, meta, ttl, errors),
                "json" => set(&mut this.json, meta, flag, errors),
                "bincode" => set(&mut this.bincode, meta, bincode, errors),
                "string" => set(&mut this.string, meta, flag, errors),
                "schema" => set(&mut this.schema, meta, schema_number, errors),
                "upgrade" => set(&mut this.upgrade, meta, path, errors),
                "counter" => set(&mut this.counter, meta, string, errors),
                "trust_version" => set(&mut this.trust_version, meta, flag, errors),
                "on_write" => set(&mut this.on_write, meta, path, errors),
                "index" | "unique" => this.indexes.push(meta),
                "crate" => set(&mut this.krate, meta, path, errors),
                _ if FIELD_OPTIONS.contains(&name.as_str()) => {
                    errors.at(meta.path(), format!("`{name}` goes on a field, not on the struct"));
                }
                _ => unknown(&meta, STRUCT_OPTIONS, errors),
            }
        }
        this
    }

    /// The path of `cas_core`.
    pub fn core(&self) -> Path {
        value(&self.krate).map_or_else(|| parse_quote!(::cas_core), |expr| expr.path.clone())
    }
}

#[derive(Default)]
pub struct FieldAttrs {
    pub id: Option<Setting<()>>,
    pub hash_tag: Option<Setting<()>>,
    pub index: Option<Setting<()>>,
    pub unique: Option<Setting<()>>,
    pub rename: Option<Setting<LitStr>>,
    pub aliases: Vec<Setting<LitStr>>,
    pub default: Option<Setting<DefaultSource>>,
    pub skip: Option<Setting<()>>,
    pub with: Option<Setting<ExprPath>>,
    pub serde: Option<Setting<SerdeMode>>,
    pub bincode: Option<Setting<()>>,
    // The rest come from `#[serde(..)]` alone.
    pub serialize_with: Option<Setting<ExprPath>>,
    pub deserialize_with: Option<Setting<ExprPath>>,
    pub omit_if: Option<Setting<ExprPath>>,
    pub flatten: Option<Setting<()>>,
}

impl FieldAttrs {
    pub fn parse(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut this = Self::default();
        for (name, meta) in options(attrs, errors) {
            match name.as_str() {
                "id" => set(&mut this.id, meta, flag, errors),
                "hash_tag" => set(&mut this.hash_tag, meta, flag, errors),
                "index" => set(&mut this.index, meta, flag, errors),
                "unique" => set(&mut this.unique, meta, flag, errors),
                "rename" => set(&mut this.rename, meta, string, errors),
                "alias" => this.aliases.push(setting(meta, string, errors)),
                "default" => set(&mut this.default, meta, fallback, errors),
                "skip" => set(&mut this.skip, meta, flag, errors),
                "with" => set(&mut this.with, meta, path, errors),
                "serde" => set(&mut this.serde, meta, serde_mode, errors),
                "bincode" => set(&mut this.bincode, meta, bincode, errors),
                _ if STRUCT_OPTIONS.contains(&name.as_str()) => {
                    errors.at(meta.path(), format!("`{name}` goes on the struct, not on a field"));
                }
                _ => unknown(&meta, FIELD_OPTIONS, errors),
            }
        }
        this
    }
}

/// Every option in `attrs`, with its name.
fn options(attrs: &[Attribute], errors: &mut Errors) -> Vec<(String, Meta)> {
    let mut options = Vec::new();
    for attr in attrs.iter().filter(|attr| attr.path().is_ident("versioned")) {
        match attr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated) {
            Ok(metas) => options.extend(metas.into_iter().map(|meta| (name(&meta), meta))),
            Err(error) => errors.push(error),
        }
    }
    options
}

pub fn name(meta: &Meta) -> String {
    meta.path().to_token_stream().to_string()
}

fn unknown(meta: &Meta, known: &[&str], errors: &mut Errors) {
    let message = format!("unknown option; expected one of `{}`", known.join("`, `"));
    errors.at(meta.path(), message);
}

/// Reads an option's value, or says what to write instead.
pub type Parser<T> = fn(&Meta) -> Result<T, String>;

pub fn setting<T>(meta: Meta, parse: Parser<T>, errors: &mut Errors) -> Setting<T> {
    let value = parse(&meta).map_err(|message| errors.at(&meta, message)).ok();
    Setting { meta, value, followed: false }
}

fn set<T>(slot: &mut Option<Setting<T>>, meta: Meta, parse: Parser<T>, errors: &mut Errors) {
    if slot.is_some() {
        errors.at(&meta, format!("`{}` is given twice; remove one", name(&meta)));
    } else {
        *slot = Some(setting(meta, parse, errors));
    }
}

fn expression(meta: &Meta) -> Option<&Expr> {
    let mut expr = &meta.require_name_value().ok()?.value;
    // A `macro_rules!` fragment arrives in invisible brackets.
    while let Expr::Group(group) = expr {
        expr = &group.expr;
    }
    Some(expr)
}

fn literal(meta: &Meta) -> Option<&Lit> {
    match expression(meta)? {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

pub fn flag(meta: &Meta) -> Result<(), String> {
    match meta {
        Meta::Path(_) => Ok(()),
        _ => Err(format!("this option takes no value; write just `{}`", name(meta))),
    }
}

fn bincode(meta: &Meta) -> Result<(), String> {
    if !cfg!(feature = "bincode") {
        return Err(
            "`bincode` needs the `bincode` feature of cas-core; enable it in Cargo.toml".into()
        );
    }
    flag(meta)
}

pub fn string(meta: &Meta) -> Result<LitStr, String> {
    match literal(meta) {
        Some(Lit::Str(text)) if !text.value().is_empty() => Ok(text.clone()),
        _ => Err(format!("expected a string that is not empty: `{} = \"name\"`", name(meta))),
    }
}

/// Also takes the path in quotes, out of the habit that serde teaches.
pub fn path(meta: &Meta) -> Result<ExprPath, String> {
    let path = match expression(meta) {
        Some(Expr::Path(path)) => Some(path.clone()),
        Some(Expr::Lit(ExprLit { lit: Lit::Str(text), .. })) => text.parse().ok(),
        _ => None,
    };
    path.ok_or_else(|| format!("expected a path: `{} = path::to::item`", name(meta)))
}

pub fn optional_path(meta: &Meta) -> Result<Option<ExprPath>, String> {
    if let Meta::Path(_) = meta {
        return Ok(None);
    }
    path(meta).map(Some).map_err(|_| "expected `default`, or `default = path::to::function`".into())
}

pub fn fallback(meta: &Meta) -> Result<DefaultSource, String> {
    optional_path(meta).map(DefaultSource::OfField)
}

fn pattern(meta: &Meta) -> Result<Pattern, String> {
    Pattern::parse(string(meta).map(|text| text.value()).unwrap_or_default())
}

fn case(meta: &Meta) -> Result<Case, String> {
    Case::named(&string(meta).map(|text| text.value()).unwrap_or_default())
}

fn serde_mode(meta: &Meta) -> Result<SerdeMode, String> {
    match string(meta).map(|text| text.value()).as_deref() {
        Ok("follow") => Ok(SerdeMode::Follow),
        Ok("ignore") => Ok(SerdeMode::Ignore),
        _ => Err(r#"expected `serde = "follow"` or `serde = "ignore"`"#.into()),
    }
}

fn schema_number(meta: &Meta) -> Result<u32, String> {
    match literal(meta) {
        Some(Lit::Int(number)) if let Ok(number @ 1..) = number.base10_parse::<u32>() => Ok(number),
        _ => Err("expected a number from 1: `schema = 2`".into()),
    }
}

fn ttl(meta: &Meta) -> Result<Duration, String> {
    let ttl = string(meta).ok().and_then(|text| humantime::parse_duration(&text.value()).ok());
    match ttl {
        None => Err(r#"expected a duration such as `ttl = "500ms"`, `"30m"` or `"1d 12h"`"#.into()),
        Some(ttl) if ttl < Duration::from_millis(1) => {
            Err("a `ttl` under 1 ms would delete each entity at once; write a longer one".into())
        }
        Some(ttl) if ttl > MAX_TTL => {
            Err("`ttl` is over 100 years; remove it to keep entities for good".into())
        }
        Some(ttl) => Ok(ttl),
    }
}
