//! JSON numbers with more digits than the `f64` through which serde hands them over.

use foldhash::{HashMap, HashSet};

use crate::entity::codec::json_text::{self, JsonNode};

/// An `f64` keeps every number that is no longer than this.
const SAFE_LEN: usize = 15;

/// `stored` with quotes around each number that the type itself writes as a string, if any.
///
/// `ours` is our encoding of what `stored` read as. A decimal type reads a string exactly.
pub(in crate::entity::codec) fn quote_decimals(stored: &[u8], ours: &[u8]) -> Option<String> {
    quote(str::from_utf8(stored).ok()?, str::from_utf8(ours).ok()?)
}

fn quote(stored: &str, ours: &str) -> Option<String> {
    if stored == ours || !ours.contains('"') {
        return None;
    }
    let mut any = false;
    let mut inner = |stored: &str, ours: Option<&&str>| {
        let quoted = ours.and_then(|ours| quote(stored, ours));
        any |= quoted.is_some();
        quoted.unwrap_or_else(|| stored.into())
    };
    let text = match [stored, ours].map(JsonNode::of) {
        [JsonNode::Object(stored), JsonNode::Object(ours)] => {
            let ours = json_text::by_name(&ours);
            json_text::object(
                stored.iter().map(|(name, it)| (&**name, inner(it, ours.get(&**name)))),
            )
        }
        [JsonNode::Array(stored), JsonNode::Array(ours)] => {
            // A set may have fewer elements than were stored.
            let model = |place| ours.get(place).or(ours.last());
            json_text::array(stored.iter().enumerate().map(|(place, it)| inner(it, model(place))))
        }
        _ => {
            return quoted_number(ours)
                .filter(|_| is_number(stored))
                .map(|_| format!("\"{stored}\""));
        }
    };
    any.then_some(text)
}

/// Whether `written` holds only a rounded form of a number in `stored`.
///
/// A number that our encoding of the `old` value has in full was rounded by the caller, if at all.
pub(in crate::entity::codec) fn loses_digits(stored: &[u8], old: &[u8], written: &[u8]) -> bool {
    let long = |text| numbers(text).filter(|(digits, _)| digits.len() > SAFE_LEN);
    let mut at_risk: HashMap<&str, u64> = long(stored).collect();
    if at_risk.is_empty() {
        return false;
    }
    for (digits, _) in long(old).chain(long(written)) {
        at_risk.remove(digits);
    }
    // Zeros at the end, or the digits that `%.17g` adds, say nothing that the `f64` does not.
    at_risk.retain(|digits, bits| !is_exactly(digits, f64::from_bits(*bits)));
    let rounded: HashSet<u64> = at_risk.into_values().collect();
    let kept: HashSet<&str> = numbers(stored).map(|(digits, _)| digits).collect();
    numbers(written).any(|(digits, bits)| rounded.contains(&bits) && !kept.contains(digits))
}

/// Whether printing `number` with as many decimals as `digits` has gives `digits`.
fn is_exactly(digits: &str, number: f64) -> bool {
    let Some((_, fraction)) = digits.split_once('.') else { return false };
    let shortest = number.to_string();
    format!("{number:.*}", fraction.len()) == digits || digits.trim_end_matches('0') == shortest
}

/// Whatever looks like a number, in quotes or not, with the bits of the nearest `f64`.
fn numbers(text: &[u8]) -> impl Iterator<Item = (&str, u64)> {
    let words = text.split(|byte| !matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E'));
    words.filter(|word| !word.is_empty()).filter_map(|word| {
        let digits = str::from_utf8(word).ok()?;
        Some((digits, digits.parse::<f64>().ok()?.to_bits()))
    })
}

/// Whether `text` is a JSON number.
pub(super) fn is_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && text.ends_with(|c: char| c.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// The number in a JSON string such as `"19.90"`, which is how a decimal type writes itself.
pub(super) fn quoted_number(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"').filter(|inner| is_number(inner))
}
