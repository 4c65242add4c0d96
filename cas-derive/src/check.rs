//! The rules that span several options or fields, one function each.

use std::collections::HashMap;

use quote::ToTokens;
use syn::Meta;

use crate::attr::{name, value};
use crate::entity::{Entity, StructField};
use crate::errors::Errors;

/// What the keys of helpers and of scopes begin with.
const RESERVED_PREFIXES: &[&str] = &["_cas", "_scope"];

/// The hash fields that the library keeps for itself.
const RESERVED_NAMES: &[&str] = &["_version", "_schema", "_shape"];

/// The hash field that holds a packed entity.
const PACKED_FIELD: &str = "value";

pub fn all(entity: &Entity, errors: &mut Errors) {
    owns_its_data(entity, errors);
    has_an_id(entity, errors);
    prefix_is_not_reserved(entity, errors);
    pattern_holds_the_id(entity, errors);
    has_one_layout(entity, errors);
    schema_comes_with_upgrade(entity, errors);
    has_one_hash_tag(entity, errors);
    names_are_free(entity, errors);
    counter_is_free(entity, errors);
    shared_counter_is_checked(entity, errors);
    options_suit_a_string(entity, errors);
    for field in &entity.fields {
        id_is_stored_plainly(field, errors);
        skipped_field_has_no_storage(field, errors);
        flattened_field_has_no_name(field, errors);
        field_suits_layout(entity, field, errors);
    }
}

fn owns_its_data(entity: &Entity, errors: &mut Errors) {
    for lifetime in entity.input.generics.lifetimes() {
        errors.at(lifetime, "an entity cannot borrow; use owned types such as `String`");
    }
}

fn has_an_id(entity: &Entity, errors: &mut Errors) {
    if entity.ids().next().is_none() && entity.attrs.key.is_none() {
        let message = "no id; call a field `id`, or mark one or more with `#[versioned(id)]`";
        errors.at(&entity.input.ident, message);
    }
}

fn prefix_is_not_reserved(entity: &Entity, errors: &mut Errors) {
    let prefix = entity.prefix();
    if let Some(first) = prefix.split(':').next().filter(|it| RESERVED_PREFIXES.contains(it)) {
        let message =
            format!("keys that begin with `{first}:` are reserved; choose another prefix");
        match &entity.attrs.key {
            Some(key) => errors.at(key, message),
            None => errors.at(&entity.attrs.prefix, message),
        }
    }
}

fn pattern_holds_the_id(entity: &Entity, errors: &mut Errors) {
    let (Some(pattern), key) = (entity.pattern(), &entity.attrs.key) else { return };
    if let Some(prefix) = &entity.attrs.prefix {
        errors.at(prefix, "`key` gives the whole key; remove `prefix`");
    }
    let mut uses = vec![0; entity.ids().count()];
    for name in &pattern.placeholders {
        let Some(position) = entity.id_called(name) else {
            return errors.at(key, format!("`<{name}>` names no id field; write the name of one"));
        };
        uses[position] += 1;
    }
    for (field, _) in entity.ids().zip(uses).filter(|(_, uses)| *uses != 1) {
        errors.at(key, format!("the key must hold `<{}>` exactly once", field.rust_name()));
    }
}

fn has_one_layout(entity: &Entity, errors: &mut Errors) {
    if let (Some(_), Some(bincode)) = (&entity.attrs.json, &entity.attrs.bincode) {
        errors.at(bincode, "an entity is packed as `json` or as `bincode`; remove one");
    }
}

fn schema_comes_with_upgrade(entity: &Entity, errors: &mut Errors) {
    let number = entity.attrs.schema.as_ref().map_or(Some(1), |schema| schema.value);
    match (number, &entity.attrs.upgrade) {
        (Some(1), Some(upgrade)) => {
            errors.at(upgrade, "`upgrade` would never run; add `schema = 2` or higher");
        }
        (Some(2..), None) => {
            let message = "older records need converting; add `upgrade = path::to::function`";
            errors.at(&entity.attrs.schema, message);
        }
        _ => {}
    }
}

fn has_one_hash_tag(entity: &Entity, errors: &mut Errors) {
    if entity.attrs.key.is_some() {
        for tag in entity.fields.iter().filter_map(|field| field.attrs.hash_tag.as_ref()) {
            errors.at(tag, "`key` gives the whole key; put the braces there, as in `{<shop>}`");
        }
        return;
    }
    let mut taken = entity.prefix().contains('{');
    for field in &entity.fields {
        let Some(tag) = &field.attrs.hash_tag else { continue };
        if !field.is_id {
            errors
                .at(tag, "only an id field can be a hash tag; write `#[versioned(id, hash_tag)]`");
        } else if std::mem::replace(&mut taken, true) {
            errors.at(tag, "Redis uses only the first braces in a key; remove this `hash_tag`");
        }
    }
}

fn names_are_free(entity: &Entity, errors: &mut Errors) {
    let mut owners = HashMap::new();
    for (_, field) in entity.stored().filter(|(_, field)| !entity.flattens(field)) {
        let own = value(&field.attrs.rename)
            .map_or(field.ident.to_token_stream(), ToTokens::to_token_stream);
        let aliases = entity
            .aliases_of(field)
            .into_iter()
            .map(|alias| (alias.value(), alias.to_token_stream()));
        for (name, culprit) in [(entity.name_of(field), own)].into_iter().chain(aliases) {
            // Inside a packed entity, names cannot meet the library's own.
            if entity.is_json_string() && name == "_schema" {
                errors.at(culprit, "the member `_schema` is reserved; choose another name");
            } else if RESERVED_NAMES.contains(&name.as_str()) && !entity.is_packed() {
                let message = format!(
                    "the hash field `{name}` is reserved; choose another name with \
                     `rename = \"name\"`, or `skip` the field"
                );
                errors.at(culprit, message);
            } else if let Some(owner) = owners.insert(name.clone(), field.ident) {
                errors.at(
                    culprit,
                    format!("field `{owner}` already uses the name `{name}`; choose another"),
                );
            }
        }
    }
}

fn counter_is_free(entity: &Entity, errors: &mut Errors) {
    let Some(counter) = value(&entity.attrs.counter) else { return };
    let name = counter.value();
    let uses_name = |field: &StructField| {
        entity.name_of(field) == name
            || entity.aliases_of(field).iter().any(|alias| alias.value() == name)
    };
    let is_beside_fields = !entity.is_packed() || entity.is_json_string();
    let is_reserved = match entity.is_json_string() {
        true => name == "_schema",
        false => {
            RESERVED_NAMES.contains(&name.as_str()) || entity.is_packed() && name == PACKED_FIELD
        }
    };
    if is_reserved {
        errors.at(counter, format!("the hash field `{name}` is reserved; choose another counter"));
    } else if is_beside_fields && entity.stored().any(|(_, field)| uses_name(field)) {
        let message = format!(
            "the counter is kept outside the struct; remove the field `{name}` and read \
             `version.number()` instead"
        );
        errors.at(counter, message);
    }
}

fn shared_counter_is_checked(entity: &Entity, errors: &mut Errors) {
    if let (Some(_), Some(trust)) = (&entity.attrs.counter, &entity.attrs.trust_version) {
        let message = "`trust_version` would lose the writes of the clients that share the \
                       `counter`; remove one of the two";
        errors.at(trust, message);
    }
}

fn options_suit_a_string(Entity { attrs, .. }: &Entity, errors: &mut Errors) {
    if attrs.string.is_none() {
        return;
    }
    if let Some(trust) = &attrs.trust_version {
        errors.at(trust, "a string is compared whole, which is as quick; remove `trust_version`");
    }
    if let (Some(counter), Some(_)) = (&attrs.counter, &attrs.bincode) {
        errors.at(counter, "no other client can raise a counter inside bincode; remove `counter`");
    }
}

fn id_is_stored_plainly(field: &StructField, errors: &mut Errors) {
    if field.is_id {
        let attrs = &field.attrs;
        let options = [
            attrs.skip.as_ref().map(|option| &option.meta),
            attrs.default.as_ref().map(|option| &option.meta),
            attrs.bincode.as_ref().map(|option| &option.meta),
        ];
        refuse(options.into_iter().flatten(), "an id field", errors);
    }
}

fn skipped_field_has_no_storage(field: &StructField, errors: &mut Errors) {
    if field.attrs.skip.is_some() && !field.is_id {
        let names =
            field.attrs.rename.iter().chain(&field.attrs.aliases).map(|option| &option.meta);
        let format = field.attrs.bincode.iter().map(|option| &option.meta);
        let with = field.attrs.with.iter().map(|option| &option.meta);
        refuse(names.chain(format).chain(with), "a skipped field", errors);
    }
}

fn flattened_field_has_no_name(StructField { attrs, .. }: &StructField, errors: &mut Errors) {
    if attrs.flatten.is_some() {
        let names = attrs.rename.iter().chain(&attrs.aliases).filter(|name| !name.followed);
        let default = attrs.default.iter().map(|option| &option.meta);
        let format = attrs.bincode.iter().map(|option| &option.meta);
        let options = names.map(|option| &option.meta).chain(default).chain(format);
        refuse(options, "a flattened field", errors);
    }
}

fn field_suits_layout(entity: &Entity, field: &StructField, errors: &mut Errors) {
    if field.attrs.skip.is_some() {
        return;
    }
    if entity.is_packed() && !field.is_id {
        let format = field.attrs.bincode.iter().map(|option| &option.meta);
        refuse(format, "a field of a packed entity", errors);
    }
    if entity.attrs.bincode.is_some() {
        let aliases = field.attrs.aliases.iter().map(|option| &option.meta);
        for meta in aliases.chain(field.attrs.default.iter().map(|option| &option.meta)) {
            let message = format!(
                "packed bincode has no field names, so `{}` cannot work; use `schema` and `upgrade`",
                name(meta)
            );
            errors.at(meta, message);
        }
    }
}

fn refuse<'a>(options: impl Iterator<Item = &'a Meta>, place: &str, errors: &mut Errors) {
    for meta in options {
        errors.at(meta, format!("`{}` does not apply to {place}; remove it", name(meta)));
    }
}
