//! Whether a store has its keys tracked by name or by prefix.
//!
//! A server remembers a key that is tracked by name until the key changes. No command has it forget
//! one, and nor does closing the connection. A prefix is forgotten with its connection, but brings
//! notices of every key under it. So a store begins with names, and goes over to prefixes for good
//! once it has left too many names behind.

/// The names that nobody watches any more. Each takes about 130 bytes on its server.
const MOST_LEFT_BEHIND: usize = 1000;
/// All names, since their watches may end at any time.
const MOST_NAMES: usize = 10_000;
/// Every write on a server is compared with every prefix that any client has.
const MOST_PREFIXES: usize = 8;

#[derive(Default)]
pub(super) struct Coverage {
    /// How many keys the servers remember for the store's connections, open or closed.
    names: usize,
    is_by_prefix: bool,
    /// They cover every key so far. They are in order, and none begins with another.
    prefixes: Vec<String>,
}

impl Coverage {
    /// Counts one more key as remembered, unless that would be too many beside those `watched`.
    pub fn add_name(&mut self, watched: impl FnOnce() -> usize) -> bool {
        self.is_by_prefix |= self.names >= MOST_NAMES
            || self.names >= MOST_LEFT_BEHIND && self.names >= MOST_LEFT_BEHIND + watched();
        self.names += usize::from(!self.is_by_prefix);
        !self.is_by_prefix
    }

    pub fn forget_names(&mut self, count: usize) {
        self.names -= count;
    }

    /// What a new connection is to track, unless it goes by names.
    pub fn prefixes(&self) -> Option<Vec<String>> {
        self.is_by_prefix.then(|| self.prefixes.clone())
    }

    /// Adds or shortens a prefix, unless one covers `key` already.
    pub fn extend_to(&mut self, key: &str) {
        if covers(&self.prefixes, key) {
            return;
        }
        self.add_prefix(whole_segments(key).to_owned());
        if self.prefixes.len() > MOST_PREFIXES {
            let shared = self.prefixes.windows(2).map(|pair| shared_segments(&pair[0], &pair[1]));
            let longest = shared.max_by_key(|prefix| prefix.len()).unwrap_or_default();
            self.add_prefix(longest.to_owned());
        }
    }

    fn add_prefix(&mut self, prefix: String) {
        self.prefixes.retain(|other| !other.starts_with(&prefix));
        self.prefixes.push(prefix);
        self.prefixes.sort_unstable();
    }
}

pub(super) fn covers(prefixes: &[String], key: &str) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

/// `key` up to its last colon. Prefixes end at colons so that they soon stop changing.
fn whole_segments(key: &str) -> &str {
    key.trim_end_matches(|character| character != ':')
}

fn shared_segments<'a>(left: &'a str, right: &str) -> &'a str {
    let pairs = left.split_inclusive(':').zip(right.split_inclusive(':'));
    &left[..pairs.take_while(|(left, right)| left == right).map(|(it, _)| it.len()).sum()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bounded_by_those_that_are_watched_and_by_a_cap() {
        for (watched, names) in [(0, 1000), (5000, 6000), (600_000, 10_000)] {
            let mut coverage = Coverage::default();
            assert_eq!((0..).take_while(|_| coverage.add_name(|| watched)).count(), names);
            coverage.forget_names(names);
            assert!(!coverage.add_name(|| watched) && coverage.prefixes().is_some());
        }
    }

    #[test]
    fn prefixes_stay_few_and_as_long_as_they_can() {
        let mut coverage = Coverage::default();
        coverage.extend_to("shop:account:7");
        (0..100).for_each(|owner| coverage.extend_to(&format!("shop:cart:{{é{owner}}}:1")));
        assert_eq!(coverage.prefixes, ["shop:account:", "shop:cart:"]);
        coverage.extend_to("bare");
        assert_eq!(coverage.prefixes, [""]);
    }
}
