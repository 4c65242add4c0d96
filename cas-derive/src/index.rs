//! The indexes of an entity: `index` and `unique` on a field, and their lists on the struct.

use syn::punctuated::Punctuated;
use syn::{Expr, Ident, Meta, MetaNameValue, Token};

use crate::attr::name;
use crate::entity::{DeclaredIndex, Entity, StructField};
use crate::errors::Errors;

/// Those of the struct, then those of its fields. An index that is wrong is reported and left out.
pub fn all(entity: &Entity, errors: &mut Errors) -> Vec<DeclaredIndex> {
    let mut declared = Vec::new();
    for meta in &entity.attrs.indexes {
        let is_unique = name(meta) == "unique";
        declared.extend(listed(meta, errors).into_iter().map(|(name, on)| (name, is_unique, on)));
    }
    for StructField { ident, attrs, .. } in &entity.fields {
        if let (Some(index), Some(_)) = (&attrs.index, &attrs.unique) {
            errors.at(index, "`unique` is an index already; remove `index`");
        }
        if attrs.index.is_some() || attrs.unique.is_some() {
            declared.push(((*ident).clone(), attrs.unique.is_some(), vec![(*ident).clone()]));
        }
    }
    let mut indexes: Vec<DeclaredIndex> = Vec::new();
    for (name, is_unique, on) in declared {
        let Some(fields) = places_of(&on, entity, errors) else { continue };
        if indexes.iter().any(|other| other.name == name) {
            errors.at(&name, format!("there is an index called `{name}` already; rename one"));
        } else if let Some(other) = indexes.iter().find(|other| other.fields == fields) {
            errors.at(&name, format!("index `{}` has the same fields; remove one", other.name));
        } else {
            indexes.push(DeclaredIndex { name, is_unique, fields });
        }
    }
    indexes
}

/// Each name in `index(by_seat = (event, seat), ..)`, with the names of its fields.
fn listed(meta: &Meta, errors: &mut Errors) -> Vec<(Ident, Vec<Ident>)> {
    let advice = format!("expected `{}(name = (field, other_field))`", name(meta));
    let items = meta.require_list().and_then(|list| {
        list.parse_args_with(Punctuated::<MetaNameValue, Token![,]>::parse_terminated)
    });
    let Some(items) = items.ok().filter(|items| !items.is_empty()) else {
        errors.at(meta, advice);
        return Vec::new();
    };
    let parse = |item: MetaNameValue| {
        let index = item.path.get_ident().cloned().zip(field_names(&item.value));
        if index.is_none() {
            errors.at(item, &advice);
        }
        index
    };
    items.into_iter().filter_map(parse).collect()
}

fn field_names(expr: &Expr) -> Option<Vec<Ident>> {
    match expr {
        Expr::Path(only) => Some(vec![only.path.get_ident()?.clone()]),
        Expr::Group(inner) => field_names(&inner.expr),
        Expr::Paren(inner) => field_names(&inner.expr),
        Expr::Tuple(tuple) if !tuple.elems.is_empty() => {
            Some(tuple.elems.iter().map(field_names).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

fn places_of(names: &[Ident], entity: &Entity, errors: &mut Errors) -> Option<Vec<usize>> {
    let mut places = Vec::new();
    for name in names {
        match entity.fields.iter().position(|field| field.ident == name) {
            None => errors.at(name, format!("there is no field `{name}`; write the name of one")),
            Some(place) if entity.fields[place].attrs.skip.is_some() => {
                errors.at(name, "a skipped field is not stored, so it cannot be indexed");
            }
            Some(place) if places.contains(&place) => {
                errors.at(name, format!("`{name}` is in this index twice; remove one"));
            }
            Some(place) => places.push(place),
        }
    }
    (places.len() == names.len()).then_some(places)
}
