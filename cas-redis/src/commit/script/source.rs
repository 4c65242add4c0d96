//! A script's text, put together from its files.

use std::collections::HashMap;

/// A script's text, and the hash by which the server knows it.
pub(in crate::commit) struct ScriptSource {
    pub(super) text: String,
    pub(super) hash: String,
}

impl ScriptSource {
    /// The files that every script begins with, and then `files`.
    pub(super) fn of(files: &[&str]) -> Self {
        let files = [&[include_str!("receipt.lua"), include_str!("turns.lua")], files].concat();
        let text = with_constants_inlined(&files.concat());
        Self { hash: redis::Script::new(&text).get_hash().to_owned(), text }
    }
}

/// Writes the number for each use of a `local NAME = number`, and leaves comments out.
///
/// Lua has no constants. Each would be a variable that the server allocates for every call, and
/// together they would be a seventh of a lone commit's instructions. Lines keep their numbers.
///
/// This goes by words, so a script must use a constant's name for nothing else, and have no `--` in a
/// string.
fn with_constants_inlined(source: &str) -> String {
    let (mut constants, mut text) = (HashMap::new(), String::new());
    for line in source.lines() {
        let code = line.split_once("--").map_or(line, |(code, _)| code).trim_end();
        if let Some((name, number)) = constant_in(code) {
            constants.insert(name, number);
        } else {
            for piece in code.split_inclusive(|it| !is_in_name(it)) {
                let (word, after) =
                    piece.split_at(piece.trim_end_matches(|it| !is_in_name(it)).len());
                text.extend([constants.get(word).unwrap_or(&word), after]);
            }
        }
        text.push('\n');
    }
    text
}

/// The name and the number that a line of the outermost block defines.
fn constant_in(code: &str) -> Option<(&str, &str)> {
    let (name, number) = code.strip_prefix("local ")?.split_once(" = ")?;
    let is_constant = name.chars().all(|it| it.is_ascii_uppercase() || it == '_');
    (is_constant && number.parse::<f64>().is_ok()).then_some((name, number))
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::with_constants_inlined;

    #[test]
    fn only_whole_names_of_constants_are_replaced_and_lines_keep_their_numbers() {
        let source =
            "local LAST = 1e3 -- why\nlocal KEYS = KEYS\nlocal last = 2\nf(LAST, LAST_ONE, last)\n";
        let expected = "\nlocal KEYS = KEYS\nlocal last = 2\nf(1e3, LAST_ONE, last)\n";
        assert_eq!(with_constants_inlined(source), expected);
    }
}
