//! Shows a key without the secrets that its ids may be.

use std::fmt;

use super::{HELPER_PREFIX, SCOPE_PREFIX};

/// An id of this many characters is long enough to be a token.
const LONG: usize = 16;
/// A quarter of a long id is shown, up to this many characters. That tells ids apart in a log, and
/// leaves too much to guess.
const MOST_SHOWN: usize = 6;

/// Gives the parts of an entity's key that are its id, in order and as slices of the key.
pub(crate) type IdFinder = fn(&str) -> Option<Vec<&str>>;

pub(super) struct Abridged<'k> {
    pub key: &'k str,
    pub find_ids: Option<IdFinder>,
}

impl fmt::Display for Abridged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.key;
        let start_of = |part: &str| part.as_ptr().addr() - key.as_ptr().addr();
        let ids = match self.find_ids.and_then(|find| find(key)) {
            Some(ids) => {
                let before = &key[..ids.first().map_or(0, |id| start_of(id))];
                scope_names(before).chain(ids).collect()
            }
            None => possible_ids(key),
        };
        let mut at = 0;
        for id in ids {
            if let Some(shown) = shown_length(id) {
                write!(f, "{}…", &key[at..start_of(id) + shown])?;
                at = start_of(id) + id.len();
            }
        }
        f.write_str(&key[at..])
    }
}

/// How many bytes of `id` may be shown, unless all may.
fn shown_length(id: &str) -> Option<usize> {
    // An escape such as `%3A` stands for one character.
    let length = id.chars().count().saturating_sub(2 * id.matches("%3A").count());
    if length < LONG || id.parse::<i128>().is_ok() || id.parse::<u128>().is_ok() {
        return None;
    }
    id.char_indices().nth(MOST_SHOWN.min(length / 4)).map(|(at, _)| at)
}

/// The name of a scope is a tenant's id.
fn scope_names(text: &str) -> impl Iterator<Item = &str> {
    let pairs = text.split(':').zip(text.split(':').skip(1));
    pairs.filter_map(|(before, name)| (before == SCOPE_PREFIX).then_some(name))
}

/// The segments of a key of no known type, such as an outbox's, but for those that read as names.
fn possible_ids(key: &str) -> Vec<&str> {
    let (mut ids, mut before, mut is_request) = (Vec::new(), "", false);
    for segment in key.split([':', '{', '}']) {
        if is_request || before == SCOPE_PREFIX || !is_name(segment) {
            ids.push(segment);
        }
        is_request |= before == HELPER_PREFIX && matches!(segment, "request" | "result");
        before = segment;
    }
    ids
}

/// Whether `segment` consists of short words in lower case, as `order-confirmations-v2` does.
fn is_name(segment: &str) -> bool {
    segment.split(['_', '-', '.']).all(|word| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() < LONG
            && word.len() - letters.len() <= 2
            && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use crate::model::Key;

    #[test]
    fn a_key_of_no_known_type_keeps_its_names_and_numbers() {
        for (key, shown) in [
            ("shop:order-confirmations-v2", "shop:order-confirmations-v2"),
            ("inbox:18446744073709551615", "inbox:18446744073709551615"),
            ("inbox:{9f86d081884c7d659a2feaa0c55ad015}:mails", "inbox:{9f86d0…}:mails"),
            ("inbox:ééééééééééééééééé", "inbox:éééé…"),
            ("_scope:correct-horse-battery:mails", "_scope:corre…:mails"),
            ("_cas:request:correct-horse-battery", "_cas:request:corre…"),
            ("_cas:result:{7}:correct-horse-battery", "_cas:result:{7}:corre…"),
        ] {
            assert_eq!(Key::from(key).abridged().to_string(), shown);
        }
    }
}
