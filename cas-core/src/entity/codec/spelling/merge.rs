//! Makes a change to stored JSON, and leaves the rest of it as it was written.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::digits::{is_number, quoted_number};
use crate::entity::codec::json_text::{self, JsonMember, JsonNode};

/// What becomes of stored members that the type does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unknown {
    Keep,
    Drop,
}

/// `stored`, with the changes that lead from `old` to `new`.
pub(super) fn merge(stored: &str, old: &str, new: &str, unknown: Unknown) -> String {
    if stored == old {
        return new.into();
    }
    match [stored, old, new].map(JsonNode::of) {
        [JsonNode::Object(stored), JsonNode::Object(old), JsonNode::Object(new)] => {
            objects(&stored, &old, &new, unknown)
        }
        [JsonNode::Array(stored), JsonNode::Array(old), JsonNode::Array(new)]
            if stored.len() == old.len() =>
        {
            arrays(&stored, &old, &new, unknown)
        }
        _ if old == new => stored.into(),
        _ => scalar(stored, old, new).into(),
    }
}

fn scalar<'a>(stored: &str, old: &str, new: &'a str) -> &'a str {
    if !is_number(stored) {
        return new;
    }
    // A decimal that was stored as a number, or a float that was stored without a fraction.
    let bare = quoted_number(old).and(quoted_number(new));
    let whole = || new.strip_suffix(".0").filter(|_| old.strip_suffix(".0") == Some(stored));
    bare.or_else(whole).unwrap_or(new)
}

fn objects(
    stored: &[JsonMember<'_>],
    old: &[JsonMember<'_>],
    new: &[JsonMember<'_>],
    unknown: Unknown,
) -> String {
    let [in_stored, in_old, in_new] = [stored, old, new].map(json_text::by_name);
    let mut members = Vec::new();
    for (name, value) in new {
        let value = match (in_stored.get(&**name), in_old.get(&**name)) {
            (Some(stored), Some(old)) => merge(stored, old, value, unknown),
            _ => (*value).into(),
        };
        members.push((&**name, value));
    }
    if unknown == Unknown::Keep {
        let known = |name: &str| in_old.contains_key(name) || in_new.contains_key(name);
        let others = stored.iter().filter(|(name, _)| !known(name));
        members.extend(others.map(|(name, value)| (&**name, (*value).into())));
    }
    json_text::object(members)
}

/// Elements have no names, so one is recognised by being unchanged, wherever it has moved.
fn arrays(stored: &[&str], old: &[&str], new: &[&str], unknown: Unknown) -> String {
    let mut places = HashMap::<&str, VecDeque<usize>>::default();
    for (place, element) in old.iter().enumerate() {
        places.entry(element).or_default().push_back(place);
    }
    let origins: Vec<_> = new.iter().map(|it| places.get_mut(it)?.pop_front()).collect();
    let mut vacated: Vec<_> = places.into_values().flatten().collect();
    vacated.sort_unstable();
    let mut vacated = vacated.into_iter();
    let elements = new.iter().zip(origins).map(|(element, origin)| match origin {
        Some(place) => merge(stored[place], old[place], element, unknown),
        // This may be another element altogether, so it takes on spellings but no members.
        None => match vacated.next().or(old.len().checked_sub(1)) {
            Some(place) => merge(stored[place], old[place], element, Unknown::Drop),
            None => (*element).into(),
        },
    });
    json_text::array(elements)
}
