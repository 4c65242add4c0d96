//! Each module of a crate uses only the modules below it, and no layer uses another.
//!
//! Test code does not count. `.ci/kernel` also compiles cas-core with its layers deleted.

use crate::source::{module_path, parse, sources};

/// The top-level modules of a crate, from the bottom up. Those of one level may not use each other.
type Levels<'a> = &'a [&'a [&'a str]];

const CAS_CORE: Levels = &[
    &["model"],
    &["backend"],
    &["kernel"],
    &["entity"],
    &["store"],
    &["cache", "index", "outbox", "request", "watch"],
    &["api"],
];

const CAS_REDIS: Levels =
    &[&["client"], &["commit"], &["backend"], &["streams"], &["store"], &["builder"]];

/// The names at the crate's root that `file` uses and may not. A re-export in `lib.rs` is always one
/// of them, since it would hide which module is used.
fn forbidden_uses<'a>(levels: Levels, file: &'a str, code: &'a str) -> Vec<&'a str> {
    let own = module_path(file);
    let level_of = |module| levels.iter().position(|level| level.contains(&module));
    let own_level = level_of(own[0]).unwrap_or_else(|| panic!("{file} is on no level"));
    let module = parse(file, code);
    let used = module.paths.iter().chain(&module.re_exports).filter_map(|path| {
        let ups = path.iter().take_while(|segment| **segment == "super").count();
        let from_root = if path[0] == "crate" { 1 } else { (ups == own.len()).then_some(ups)? };
        path.get(from_root).copied()
    });
    // Macros are exported at the root, and belong to no module.
    let is_macro = |name| code.contains(&format!("crate::{name}!"));
    let is_below = |name| level_of(name).is_some_and(|level| level < own_level);
    used.filter(|&name| name != own[0] && !is_below(name) && !is_macro(name)).collect()
}

fn assert_layered(package: &str, levels: Levels) {
    let sources = sources(&format!("{package}/src"));
    for module in levels.concat() {
        let exists = sources.iter().any(|(file, _)| module_path(file).first() == Some(&module));
        assert!(exists, "{package} has no module `{module}`");
    }
    let mut found = Vec::new();
    for (file, code) in sources.iter().filter(|(file, _)| !module_path(file).is_empty()) {
        let names = forbidden_uses(levels, file, code);
        found.extend(names.iter().map(|name| format!("{file} uses crate::{name}")));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn cas_core_is_layered() {
    assert_layered("cas-core", CAS_CORE);
}

#[test]
fn cas_redis_is_layered() {
    assert_layered("cas-redis", CAS_REDIS);
}

#[test]
fn a_use_of_a_layer_is_found_however_it_is_written() {
    for (file, code, expected) in [
        ("src/index/a.rs", "use crate::outbox::A;", "outbox"),
        ("src/outbox/a.rs", "use crate::{\n model::{A, B},\n index::C,\n};", "index"),
        ("src/store/a.rs", "fn a() { crate::request::b(); }", "request"),
        ("src/kernel/a/b.rs", "use super::super::super::watch::A;", "watch"),
        ("src/kernel/mod.rs", "pub(crate) use super::index::A;", "index"),
        ("src/backend/a.rs", "use crate::Outbox;", "Outbox"),
    ] {
        assert_eq!(forbidden_uses(CAS_CORE, file, code), [expected], "{code}");
    }
    let allowed = "use crate::{index::A, store::B}; use super::watch::C; // crate::outbox\n";
    assert!(forbidden_uses(CAS_CORE, "src/index/a.rs", allowed).is_empty());
}
