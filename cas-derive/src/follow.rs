//! Turns `#[serde(..)]` into options of our own, for `serde = "follow"`.
//!
//! Some users mean these attributes for storage and others for their API alone. So one that would
//! change what is stored is an error until the struct, or its field, says which it is.

use syn::punctuated::Punctuated;
use syn::{Attribute, LitStr, Meta, Token};

use crate::attr::{self, DefaultSource, Parser, SerdeMode, Setting, name};
use crate::case::Case;
use crate::entity::{Entity, StructField};
use crate::errors::Errors;

/// The attributes that change nothing about how a struct's fields are serialized.
const NEUTRAL_ON_STRUCT: &[&str] = &["rename", "bound", "crate", "expecting"];
const NEUTRAL_ON_FIELD: &[&str] = &["bound", "borrow"];

pub fn serde_attributes(entity: &mut Entity, errors: &mut Errors) {
    let mode = entity.attrs.serde.as_ref().map(Setting::mode);
    let mut undecided = Vec::new();
    let mut own = metas(&entity.input.attrs, NEUTRAL_ON_STRUCT);
    own.retain(|meta| name(meta) != "rename_all" || entity.attrs.rename_all.is_none());
    let mut inherited = None;
    match mode {
        Some(SerdeMode::Follow) => inherited = follow_struct(own, entity, errors),
        Some(SerdeMode::Ignore) => {}
        None => undecided = own,
    }
    let (positional, may_skip_id) = (entity.attrs.bincode.is_some(), entity.is_json_string());
    for field in &mut entity.fields {
        let mut own = metas(field.raw_attrs, NEUTRAL_ON_FIELD);
        own.retain(|meta| !is_overridden(meta, field));
        match field.attrs.serde.as_ref().map(Setting::mode).or(mode) {
            Some(SerdeMode::Follow) => follow_field(own, field, may_skip_id, errors),
            Some(SerdeMode::Ignore) => {}
            None => undecided.extend(own),
        }
        field.attrs.default = field.attrs.default.take().or_else(|| inherited.clone());
        drop_unneeded(field, positional);
    }
    if let Some(meta) = undecided.first() {
        let message = format!(
            "`#[serde({})]` may or may not be meant for storage; say which on the struct:\n\
             `#[versioned(serde = \"follow\")]` stores the fields as their serde attributes say\n\
             `#[versioned(serde = \"ignore\")]` disregards those attributes, as release 0.1 did",
            name(meta)
        );
        errors.at(meta, message);
    }
    if mode != Some(SerdeMode::Ignore) {
        serde_as_has_run(entity, errors);
    }
}

/// The items of `#[serde(..)]` but the `neutral` ones. serde reports those that are malformed.
fn metas(attrs: &[Attribute], neutral: &[&str]) -> Vec<Meta> {
    let serde = attrs.iter().filter(|attr| attr.path().is_ident("serde"));
    let lists = serde.flat_map(|attr| attr.parse_args_with(MetaList::parse_terminated));
    lists.flatten().filter(|meta| !neutral.contains(&name(meta).as_str())).collect()
}

type MetaList = Punctuated<Meta, Token![,]>;

/// Whether `#[versioned(..)]` has settled the matter.
fn is_overridden(meta: &Meta, StructField { attrs, .. }: &StructField) -> bool {
    match name(meta).as_str() {
        "default" => attrs.default.is_some() || attrs.skip.is_some() && attr::flag(meta).is_ok(),
        _ if attrs.skip.is_some() => true,
        "rename" => attrs.rename.is_some(),
        "with" | "serialize_with" | "deserialize_with" => attrs.with.is_some(),
        _ => false,
    }
}

/// Gives the default that the struct lends to its fields.
fn follow_struct(
    metas: Vec<Meta>,
    entity: &mut Entity,
    errors: &mut Errors,
) -> Option<Setting<DefaultSource>> {
    let mut default = None;
    for meta in metas {
        match name(&meta).as_str() {
            "rename_all" => entity.case = followed(meta, case, errors).value,
            "default" => default = Some(followed(meta, struct_default, errors)),
            other => errors.at(
                &meta,
                format!(
                    "storage cannot follow `#[serde({other})]`; write `serde = \"ignore\"`, and \
                     give the names and defaults that are stored in `#[versioned(..)]`"
                ),
            ),
        }
    }
    default
}

fn follow_field(metas: Vec<Meta>, field: &mut StructField, may_skip_id: bool, errors: &mut Errors) {
    let has = |wanted: &str| metas.iter().any(|meta| name(meta) == wanted);
    let skipped = has("skip") || has("skip_serializing") && has("skip_deserializing");
    let skipped = skipped && (may_skip_id || !field.is_id);
    let attrs = &mut field.attrs;
    for meta in metas {
        match name(&meta).as_str() {
            "default" => attrs.default = Some(followed(meta, attr::fallback, errors)),
            "skip" | "skip_serializing" | "skip_deserializing" if skipped => {
                attrs.skip = Some(followed(meta, attr::flag, errors));
            }
            _ if skipped => {}
            "rename" => attrs.rename = Some(followed(meta, one_name, errors)),
            "alias" => attrs.aliases.push(followed(meta, attr::string, errors)),
            "with" => attrs.with = Some(followed(meta, attr::path, errors)),
            "serialize_with" => attrs.serialize_with = Some(followed(meta, attr::path, errors)),
            "deserialize_with" => attrs.deserialize_with = Some(followed(meta, attr::path, errors)),
            "skip_serializing_if" => attrs.omit_if = Some(followed(meta, attr::path, errors)),
            "flatten" if !field.is_id => attrs.flatten = Some(followed(meta, attr::flag, errors)),
            other => {
                let (place, or_skip) = match field.is_id {
                    true => (" on an id", ""),
                    false => ("", ", or `#[versioned(skip)]` not to"),
                };
                let message = format!(
                    "storage cannot follow `#[serde({other})]`{place}, since what is written must \
                     read back; add `#[versioned(serde = \"ignore\")]` to this field to store \
                     it{or_skip}"
                );
                errors.at(&meta, message);
            }
        }
    }
}

/// Drops what serde allows but could never apply, and our own checks would therefore refuse.
fn drop_unneeded(field: &mut StructField, positional: bool) {
    let attrs = &mut field.attrs;
    // An id is in the key, and packed bincode holds every field.
    if field.is_id || positional && attrs.skip.is_none() {
        attrs.default.take_if(|default| default.followed);
        attrs.omit_if = None;
    }
    if positional {
        attrs.aliases.retain(|alias| !alias.followed);
    }
    // As in serde, the members of a flattened field have names and defaults of their own.
    if attrs.flatten.is_some() {
        attrs.default.take_if(|default| default.followed);
    }
}

/// `#[serde_as]` writes its `#[serde(with)]` only for the derives that come after it.
fn serde_as_has_run(entity: &Entity, errors: &mut Errors) {
    for attr in &entity.input.attrs {
        if attr.path().segments.last().is_some_and(|last| last.ident == "serde_as") {
            errors.at(attr, "`#[serde_as]` has no effect on storage here; put it above the derive");
        }
    }
}

fn followed<T>(meta: Meta, parse: Parser<T>, errors: &mut Errors) -> Setting<T> {
    Setting { followed: true, ..attr::setting(meta, parse, errors) }
}

fn case(meta: &Meta) -> Result<Case, String> {
    Case::named(&one_name(meta)?.value())
}

fn struct_default(meta: &Meta) -> Result<DefaultSource, String> {
    attr::optional_path(meta).map(DefaultSource::OfStruct)
}

/// Reads `rename = ".."`, or `rename(serialize = "..", deserialize = "..")` if the two agree.
fn one_name(meta: &Meta) -> Result<LitStr, String> {
    let Meta::List(list) = meta else { return attr::string(meta) };
    let halves = list.parse_args_with(MetaList::parse_terminated).unwrap_or_default();
    match &halves.iter().flat_map(attr::string).collect::<Vec<_>>()[..] {
        [one, other] if one.value() == other.value() => Ok(one.clone()),
        _ => Err(format!(
            "storage reads the names that it writes; choose them with `#[versioned({} = \"..\")]`",
            name(meta)
        )),
    }
}

impl Setting<SerdeMode> {
    /// A mode that was reported as wrong raises no further errors.
    fn mode(&self) -> SerdeMode {
        self.value.unwrap_or(SerdeMode::Ignore)
    }
}
