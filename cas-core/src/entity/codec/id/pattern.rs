//! Keys by a pattern such as `member:<id>:profile`, in which ids stand as they are.
//!
//! Nothing is escaped, so an id is accepted only if its key splits into that very id again.

use super::reserved::is_reserved_key;
use crate::entity::{IdPart, Schema};

/// Whether a text can stand for an id field.
pub(super) type Fits = fn(&IdPart, &[u8]) -> bool;

/// The id in `name`, a key without its namespace. Earlier parts are as short as their types allow.
pub(super) fn split<'k>(
    schema: &Schema,
    literals: &[&str],
    name: &'k str,
    fits: Fits,
) -> Option<Vec<&'k str>> {
    let mut parts = Vec::with_capacity(schema.id.len());
    let rest = name.strip_prefix(literals[0]).filter(|_| !is_reserved_key(name))?;
    let splitter = KeySplitter { id: schema.id, literals, fits };
    splitter.split(rest, &mut parts).then_some(parts)
}

/// Finds the part that makes `name` unfit as the key of an id whose parts have these `lengths`.
pub(super) fn check(
    schema: &'static Schema,
    literals: &[&str],
    name: &[u8],
    lengths: &[usize],
) -> Result<(), (&'static IdPart, &'static str)> {
    let mut start = 0;
    for (position, (part, len)) in schema.id.iter().zip(lengths).enumerate() {
        start += literals[position].len();
        let text = str::from_utf8(&name[start..start + len]);
        let text = text.map_err(|_| (part, "must be UTF-8 to stand in a key as it is"))?;
        if chooses_slot(literals, position, text) {
            return Err((part, "has a brace, with which it would choose the Cluster slot"));
        }
        start += len;
    }
    let name = str::from_utf8(name).expect("each part is UTF-8");
    if is_reserved_key(name) {
        return Err((&schema.id[0], "would make a key that is reserved for the library"));
    }
    if lengths.len() == 1 {
        return Ok(());
    }
    let parts = split(schema, literals, name, IdPart::spells).unwrap_or_default();
    let found = |position: usize| parts.get(position).map(|text| text.len());
    match (0..lengths.len()).find(|&position| found(position) != Some(lengths[position])) {
        Some(position) => {
            Err((&schema.id[position], "holds the text that follows it, so its key is ambiguous"))
        }
        None => Ok(()),
    }
}

/// Redis heeds only the first pair of braces, so after the pattern's own an id may have more.
fn chooses_slot(literals: &[&str], position: usize, text: &str) -> bool {
    text.contains(['{', '}']) && !literals[..=position].iter().any(|it| it.contains('}'))
}

struct KeySplitter<'a> {
    id: &'a [IdPart],
    literals: &'a [&'a str],
    fits: Fits,
}

impl KeySplitter<'_> {
    /// Adds the remaining parts, which `rest` begins with, to `parts`.
    fn split<'k>(&self, rest: &'k str, parts: &mut Vec<&'k str>) -> bool {
        let position = parts.len();
        let (part, after) = (&self.id[position], self.literals[position + 1]);
        let fits = |text: &&str| {
            !(chooses_slot(self.literals, position, text) || part.hash_tag && text.is_empty())
                && (self.fits)(part, text.as_bytes())
        };
        if position + 1 == self.id.len() {
            return rest.strip_suffix(after).filter(fits).map(|text| parts.push(text)).is_some();
        }
        let ends =
            rest.char_indices().map(|(end, _)| end).filter(|&end| rest[end..].starts_with(after));
        for text in ends.map(|end| &rest[..end]).filter(fits) {
            parts.push(text);
            if self.split(&rest[text.len() + after.len()..], parts) {
                return true;
            }
            parts.pop();
        }
        false
    }
}
