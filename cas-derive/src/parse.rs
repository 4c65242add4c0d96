//! Reads the struct being derived into an [`Entity`].

use syn::{Data, DataStruct, DeriveInput, Fields};

use crate::attr::{FieldAttrs, StructAttrs, value};
use crate::entity::{Entity, StructField};
use crate::errors::Errors;
use crate::{follow, index};

/// Returns `None` if the input is not a struct with named fields.
pub fn entity<'a>(
    input: &'a DeriveInput,
    attrs: &'a StructAttrs,
    errors: &mut Errors,
) -> Option<Entity<'a>> {
    let Data::Struct(DataStruct { fields: Fields::Named(named), .. }) = &input.data else {
        let message = "`Versioned` needs a struct with named fields; \
                       wrap this type in one that has an `id`";
        errors.at(&input.ident, message);
        return None;
    };
    let parse = |field: &'a syn::Field| {
        let attrs = FieldAttrs::parse(&field.attrs, errors);
        let is_id = attrs.id.is_some();
        Some(StructField {
            ident: field.ident.as_ref()?,
            vis: &field.vis,
            ty: &field.ty,
            raw_attrs: &field.attrs,
            attrs,
            is_id,
            is_key_only: false,
        })
    };
    let mut fields: Vec<_> = named.named.iter().filter_map(parse).collect();
    if !fields.iter().any(|field| field.is_id) {
        let in_key = value(&attrs.key).map(|pattern| &pattern.placeholders);
        for field in &mut fields {
            let name = field.rust_name();
            field.is_id = in_key.map_or(name == "id", |names| names.contains(&name));
        }
    }
    let case = value(&attrs.rename_all).copied();
    let mut entity = Entity { input, attrs, fields, indexes: Vec::new(), case };
    follow::serde_attributes(&mut entity, errors);
    if entity.is_json_string() {
        for id in entity.fields.iter_mut().filter(|field| field.is_id) {
            id.is_key_only = id.attrs.skip.take().is_some();
        }
    }
    entity.indexes = index::all(&entity, errors);
    Some(entity)
}
