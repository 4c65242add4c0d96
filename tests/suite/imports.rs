//! No files import each other in a circle.
//!
//! A file imports another if it names an item that is defined there, directly or through
//! re-exports. A `mod` line or a `pub use` is not an import, and code for tests or rustdoc does not count.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::source::{Module, Segments, module_path, parse, sources};

/// The file that defines what `path` names in the module `at`. A module itself has no such file.
fn definition<'a>(
    modules: &BTreeMap<Segments<'a>, Module<'a>>,
    at: &[&'a str],
    path: &[&'a str],
) -> Option<&'a str> {
    let (&first, rest) = path.split_first()?;
    let (module, child) = (&modules[at], [at, &[first]].concat());
    match (first, module.names.get(first)) {
        ("crate", _) => definition(modules, &[], rest),
        ("super", _) => definition(modules, at.split_last()?.1, rest),
        ("self", _) => definition(modules, at, rest),
        (_, name) if modules.contains_key(&child) && (name.is_none() || !rest.is_empty()) => {
            definition(modules, &child, rest)
        }
        (_, Some(name)) if name[0] != first => definition(modules, at, &[name, rest].concat()),
        _ => Some(module.file),
    }
}

/// The shortest circle through each file of one crate, given the code of each file.
fn circles(sources: &[(String, String)]) -> BTreeSet<Vec<&str>> {
    let modules = BTreeMap::from_iter(
        sources.iter().map(|(file, code)| (module_path(file), parse(file, code))),
    );
    let imports = BTreeMap::from_iter(modules.iter().map(|(at, module): (&Segments, _)| {
        let files = module.paths.iter().filter_map(|path| definition(&modules, at, path));
        (module.file, BTreeSet::from_iter(files.filter(|it| *it != module.file)))
    }));
    let shortest_circle = |start| {
        let (mut trails, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut trail) = trails.pop_front() {
            let next: &BTreeSet<&str> = &imports[trail[trail.len() - 1]];
            if next.contains(&start) {
                let least = (0..trail.len()).min_by_key(|&place| trail[place])?;
                trail.rotate_left(least);
                return Some(trail);
            }
            let unseen = next.iter().filter(|file| seen.insert(**file));
            trails.extend(unseen.map(|file| [&trail[..], &[file]].concat()));
        }
        None
    };
    imports.keys().copied().filter_map(shortest_circle).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let crates = ["cas-core/src", "cas-redis/src", "cas-derive/src"].map(sources);
    assert!(crates.iter().all(|sources| !sources.is_empty()));
    let found = Vec::from_iter(crates.iter().flat_map(|sources| circles(sources)));
    let lines = Vec::from_iter(found.iter().map(|circle| circle.join(" -> ")));
    assert!(
        lines.is_empty(),
        "the last file of each line imports the first:\n{}",
        lines.join("\n")
    );
}

#[test]
fn a_circle_is_found_through_a_re_export_but_not_through_tests_or_comments() {
    let sources = [
        ("src/lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("src/a.rs", "use crate::{B, c::C}; pub struct A(B, C);"),
        ("src/b.rs", "pub struct B(Box<super::a::A>);"),
        ("src/c.rs", "pub struct C; // crate::a::A\n #[cfg(test)] mod tests { use crate::a::A; }"),
    ];
    let sources = sources.map(|(file, code)| (file.to_owned(), code.to_owned()));
    assert_eq!(circles(&sources), [vec!["src/a.rs", "src/b.rs"]].into());
}
