//! Keeps a field that another client wrote in that client's spelling.
//!
//! Three texts are compared: what is *stored*, our own encoding of that *old* value, and our
//! encoding of the *new* one. Where the first two differ, the third is made to differ likewise. No
//! type is consulted, so the caller takes a proposal only if it reads back equal.

mod digits;
mod merge;

pub(super) use digits::{loses_digits, quote_decimals};

use merge::Unknown;

/// True and false as other clients write them.
const BOOLS: [(&str, &str); 6] =
    [("true", "false"), ("1", "0"), ("True", "False"), ("TRUE", "FALSE"), ("t", "f"), ("T", "F")];

/// The bool that `text` spells, if any.
pub(super) fn parse_bool(text: &[u8]) -> Option<bool> {
    BOOLS.iter().find_map(|(yes, no)| {
        (text == yes.as_bytes()).then_some(true).or((text == no.as_bytes()).then_some(false))
    })
}

/// Our `true` or `false`, in the spelling of the bool `model`.
pub(super) fn bool_like(model: &[u8], ours: &[u8]) -> Option<&'static str> {
    let (yes, no) =
        BOOLS.iter().find(|(yes, no)| [yes.as_bytes(), no.as_bytes()].contains(&model))?;
    match ours {
        b"true" => Some(yes),
        b"false" => Some(no),
        _ => None,
    }
}

/// Ways to write `new` as `stored` is written, the closest first.
pub(super) fn proposals(stored: &[u8], old: &[u8], new: &[u8]) -> Vec<String> {
    let [Ok(stored), Ok(old), Ok(new)] = [stored, old, new].map(str::from_utf8) else {
        return Vec::new();
    };
    let mut proposals = Vec::new();
    if stored == old {
        return proposals;
    }
    proposals.extend(bool_like(stored.as_bytes(), new.as_bytes()).map(String::from));
    // The name of a variant, written as JSON.
    if stored.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) == Some(old) {
        proposals.extend(serde_json::to_string(new));
    }
    // A member that seems unknown may be an alias, and then cannot stay beside its other name.
    for unknown in [Unknown::Keep, Unknown::Drop] {
        proposals.push(merge::merge(stored, old, new, unknown));
    }
    proposals.dedup();
    proposals.retain(|proposal| proposal != new);
    proposals
}
