//! Reads the paths that the workspace's source files name, for the tests of its structure.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The segments of a Rust path.
pub type Segments<'a> = Vec<&'a str>;

#[derive(Default)]
pub struct Module<'a> {
    pub file: &'a str,
    /// The names that its top-level `use` lines bring in, and the path of each.
    pub names: BTreeMap<&'a str, Segments<'a>>,
    /// Every path in the file, apart from those of re-exports.
    pub paths: Vec<Segments<'a>>,
    pub re_exports: Vec<Segments<'a>>,
}

/// Splits code into words and punctuation, and drops comments and literals.
fn tokens(mut code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = code.chars().next() {
        let past = |from: usize, end: &str| from + code[from..].find(end).unwrap() + end.len();
        let word = code.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(code.len());
        let (length, is_kept) = match code.as_bytes() {
            [b'/', b'/', ..] => (past(2, "\n"), false),
            [b'/', b'*', ..] => (past(2, "*/"), false),
            [b'r', b'#', b'"', ..] | [b'b', b'r', b'#', b'"', ..] => (past(word + 2, "\"#"), false),
            [b'r', b'"', ..] | [b'b', b'r', b'"', ..] => (past(word + 1, "\""), false),
            [b'\'', b'\\', ..] => (past(3, "'"), false),
            [b'\'', _, b'\'', ..] => (3, false),
            [b'"', rest @ ..] => {
                let mut at = 0;
                while rest[at] != b'"' {
                    at += if rest[at] == b'\\' { 2 } else { 1 };
                }
                (at + 2, false)
            }
            [b':', b':', ..] => (2, true),
            _ => (word.max(first.len_utf8()), !first.is_whitespace()),
        };
        tokens.extend(is_kept.then(|| &code[..length]));
        code = &code[length..];
    }
    tokens
}

/// Reads a path or a `use` tree. It adds each path to `found`, with the name that the path binds.
fn read_tree<'a>(
    rest: &mut &[&'a str],
    mut path: Segments<'a>,
    found: &mut Vec<(&'a str, Segments<'a>)>,
) {
    while let [segment, "::", ..] = **rest {
        path.push(segment);
        *rest = &rest[2..];
    }
    let last = *rest.split_off_first().unwrap();
    if last == "{" && !path.is_empty() {
        while rest[0] != "}" {
            read_tree(rest, path.clone(), found);
            *rest = rest.strip_prefix(&[","]).unwrap_or(rest);
        }
        *rest = &rest[1..];
        return;
    }
    path.extend((last != "self" || path.is_empty()).then_some(last));
    let mut name = path[path.len() - 1];
    if let ["as", alias, ..] = **rest {
        (name, *rest) = (alias, &rest[2..]);
    }
    found.push((name, path));
}

pub fn parse<'a>(file: &'a str, code: &'a str) -> Module<'a> {
    let (tokens, mut module) = (tokens(code), Module { file, ..Module::default() });
    let (mut rest, mut depth, mut test_depth) = (&tokens[..], 0, None);
    while let Some(&token) = rest.first() {
        let previous = tokens[..tokens.len() - rest.len()].last().copied();
        if matches!(rest, ["#", "[", "cfg", "(", "test" | "doc", ")", ..]) {
            test_depth.get_or_insert(depth);
        }
        depth += i32::from(token == "{") - i32::from(token == "}");
        test_depth.take_if(|start| depth <= *start && matches!(token, ";" | "}"));
        let is_word = token.starts_with(char::is_alphabetic);
        if test_depth.is_some() || !is_word || matches!(previous, Some("mod" | "." | "::")) {
            rest = &rest[1..];
            continue;
        }
        let (is_use, mut found) = (token == "use", Vec::new());
        rest = &rest[usize::from(is_use)..];
        read_tree(&mut rest, Vec::new(), &mut found);
        if is_use && depth == 0 {
            module.names.extend(found.iter().filter(|(_, path)| path.len() > 1).cloned());
        }
        let is_re_export = is_use && matches!(previous, Some("pub" | ")"));
        let paths = if is_re_export { &mut module.re_exports } else { &mut module.paths };
        paths.extend(found.into_iter().map(|(_, path)| path));
    }
    module
}

/// The path and the code of each file below `path` that is not a test.
pub fn sources(path: &str) -> Vec<(String, String)> {
    let full = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    let stem = path.trim_end_matches(".rs");
    if ["/tests", "_test", "_tests", "/conformance"].iter().any(|end| stem.ends_with(end)) {
        return Vec::new();
    }
    let Ok(entries) = fs::read_dir(&full) else {
        let source = || (path.to_owned(), fs::read_to_string(&full).unwrap());
        return Vec::from_iter(path.ends_with(".rs").then(source));
    };
    entries
        .flat_map(|it| sources(&format!("{path}/{}", it.unwrap().file_name().display())))
        .collect()
}

/// The path of the module that `file` holds, from its crate's root.
pub fn module_path(file: &str) -> Segments<'_> {
    let path = file.split_once("src/").unwrap().1.trim_end_matches(".rs").split('/');
    path.filter(|name| !["lib", "mod"].contains(name)).collect()
}
