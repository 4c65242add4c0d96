//! The indexes of an entity: `index` and `unique` on a field, and their lists on the struct.

use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, Meta, Token, Type};

use crate::attr::name;
use crate::entity::{Absence, DeclaredIndex, Entity, IndexPart, IndexSource, StructField};
use crate::errors::Errors;
use crate::fingerprint;

/// One item of `index(..)`: `name = (a, b)`, or `name: Key = closure`.
struct Listed {
    name: Ident,
    key: Option<Type>,
    value: Expr,
}

impl Parse for Listed {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let name = input.parse()?;
        let key = input.parse::<Option<Token![:]>>()?.map(|_| input.parse()).transpose()?;
        input.parse::<Token![=]>()?;
        Ok(Self { name, key, value: input.parse()? })
    }
}

/// Those of the struct, then those of its fields. An index that is wrong is reported and left out.
pub fn all(entity: &Entity, errors: &mut Errors) -> Vec<DeclaredIndex> {
    let mut declared = Vec::new();
    for meta in &entity.attrs.indexes {
        for item in listed(meta, errors) {
            let source = source_of(&item, meta, entity, errors);
            declared.extend(source.map(|source| (item.name, name(meta) == "unique", source)));
        }
    }
    for StructField { ident, attrs, .. } in &entity.fields {
        if let (Some(index), Some(_)) = (&attrs.index, &attrs.unique) {
            errors.at(index, "`unique` is an index already; remove `index`");
        }
        if attrs.index.is_some() || attrs.unique.is_some() {
            let source = parts_of(&[((*ident).clone(), None)], entity, errors);
            declared.extend(source.map(|it| ((*ident).clone(), attrs.unique.is_some(), it)));
        }
    }
    let mut indexes: Vec<DeclaredIndex> = Vec::new();
    for (name, is_unique, source) in declared {
        if indexes.iter().any(|other| other.name == name) {
            errors.at(&name, format!("there is an index called `{name}` already; rename one"));
        } else if let Some(other) = indexes.iter().find(|other| is_same(&other.source, &source)) {
            let what = if let IndexSource::Fields(_) = source { "fields" } else { "closure" };
            errors.at(&name, format!("index `{}` has the same {what}; remove one", other.name));
        } else {
            indexes.push(DeclaredIndex { name, is_unique, source });
        }
    }
    indexes
}

fn advice(meta: &Meta) -> String {
    let name = name(meta);
    format!("expected `{name}(name = (field, other_field))` or `{name}(name: Key = |it| [key])`")
}

fn listed(meta: &Meta, errors: &mut Errors) -> Vec<Listed> {
    let list = meta.require_list().ok();
    let parse = Punctuated::<Listed, Token![,]>::parse_terminated;
    let items = list.and_then(|list| list.parse_args_with(parse).ok()).unwrap_or_default();
    if items.is_empty() {
        errors.at(meta, advice(meta));
    }
    items.into_iter().collect()
}

fn source_of(
    Listed { name, key, value }: &Listed,
    meta: &Meta,
    entity: &Entity,
    errors: &mut Errors,
) -> Option<IndexSource> {
    match (key, value, fields_in(value)) {
        (Some(key), _, _) => {
            return Some(IndexSource::Closure {
                key: key.clone().into(),
                closure: value.clone().into(),
            });
        }
        (None, _, Some(fields)) => return parts_of(&fields, entity, errors),
        (None, Expr::Closure(_), _) => {
            errors.at(
                name,
                format!("write the type of the closure's keys, as in `{name}: String = ..`"),
            );
        }
        (None, _, None) => errors.at(value, advice(meta)),
    }
    None
}

/// Each field in `(a, b?, nullable(c))`, and what is written about its `None`.
fn fields_in(expr: &Expr) -> Option<Vec<(Ident, Option<Absence>)>> {
    let only = |expr: &Expr, absence| match &fields_in(expr)?[..] {
        [(field, None)] => Some(vec![(field.clone(), Some(absence))]),
        _ => None,
    };
    match expr {
        Expr::Path(only) => Some(vec![(only.path.get_ident()?.clone(), None)]),
        Expr::Try(inner) => only(&inner.expr, Absence::LeavesOut),
        Expr::Call(call)
            if call.func.to_token_stream().to_string() == "nullable" && call.args.len() == 1 =>
        {
            only(&call.args[0], Absence::SortsFirst)
        }
        Expr::Group(inner) => fields_in(&inner.expr),
        Expr::Paren(inner) => fields_in(&inner.expr),
        Expr::Tuple(tuple) if !tuple.elems.is_empty() => {
            Some(tuple.elems.iter().map(fields_in).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

fn parts_of(
    fields: &[(Ident, Option<Absence>)],
    entity: &Entity,
    errors: &mut Errors,
) -> Option<IndexSource> {
    let mut parts: Vec<IndexPart> = Vec::new();
    for (number, (name, absence)) in fields.iter().enumerate() {
        let Some(field) = entity.fields.iter().position(|field| field.ident == name) else {
            errors.at(name, format!("there is no field `{name}`; write the name of one"));
            continue;
        };
        if entity.fields[field].attrs.skip.is_some() {
            errors.at(name, "a skipped field is not stored, so it cannot be indexed");
        } else if parts.iter().any(|part| part.field == field) {
            errors.at(name, format!("`{name}` is in this index twice; remove one"));
        } else {
            // Every query that narrows an index names its first field.
            let unwritten = if number == 0 { Absence::LeavesOut } else { Absence::Refuses };
            if absence.is_none() && number > 0 && is_option(entity.fields[field].ty) {
                let message = format!(
                    "where `{name}` is `None`, queries on the fields before it would miss the entity; \
                     write `{name}?` to leave such entities out, which keeps the entries that release 0.2 \
                     made, or `nullable({name})` to sort them first"
                );
                errors.at(name, message);
            }
            parts.push(IndexPart { field, absence: absence.unwrap_or(unwritten) });
        }
    }
    (parts.len() == fields.len()).then_some(IndexSource::Fields(parts))
}

/// An `Option` under another name is refused when it is written as `None`.
fn is_option(ty: &Type) -> bool {
    match ty {
        Type::Path(path) => path.path.segments.last().is_some_and(|it| it.ident == "Option"),
        Type::Group(inner) => is_option(&inner.elem),
        _ => false,
    }
}

/// Whether two indexes would have the same entries.
fn is_same(left: &IndexSource, right: &IndexSource) -> bool {
    let stored = |part: &IndexPart| (part.field, part.absence == Absence::SortsFirst);
    match (left, right) {
        (IndexSource::Fields(left), IndexSource::Fields(right)) => {
            left.iter().map(stored).eq(right.iter().map(stored))
        }
        (
            IndexSource::Closure { closure: left, .. },
            IndexSource::Closure { closure: right, .. },
        ) => fingerprint::words_of(left) == fingerprint::words_of(right),
        _ => false,
    }
}
