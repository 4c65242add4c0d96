//! Each layer of a crate uses only those before it, so there is no import cycle.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(
            Some(path.with_extension("rs")).filter(|it| it == path || !path.exists()),
        ),
    }
}

fn assert_layered(package: &str, layers: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
    for (place, layer) in layers.iter().enumerate() {
        let files = sources(&root.join(layer));
        for file in files.iter().filter(|file| !file.to_string_lossy().contains("_test")) {
            let text = fs::read_to_string(file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                assert!(layers[..=place].contains(&used), "{} uses crate::{path}", file.display());
            }
        }
    }
}

#[test]
fn cas_core_is_layered() {
    assert_layered("cas-core", &["model", "entity", "backend", "engine", "attempt", "api"]);
}

#[test]
fn cas_redis_is_layered() {
    assert_layered("cas-redis", &["client", "commit", "backend", "streams", "lapses"]);
}
