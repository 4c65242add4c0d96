//! Finds the snippets that `lib.rs` describes, so that no page has to be listed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const ROOT: &str = "../..";

/// A fenced block of a page.
struct Block<'a> {
    line: usize,
    tags: Vec<&'a str>,
    code: String,
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={ROOT}/README.md");
    println!("cargo::rerun-if-changed={ROOT}/docs");
    // A packaged copy has no pages. It builds, but cannot pass for having tested them.
    let source = all_doctests().unwrap_or_else(|error| {
        format!("compile_error!({:?});", format!("cannot read the pages: {error}"))
    });
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("snippets.rs"), source)
}

fn all_doctests() -> io::Result<String> {
    let mut pages: Vec<PathBuf> = vec![Path::new(ROOT).join("README.md")];
    for entry in fs::read_dir(Path::new(ROOT).join("docs"))? {
        pages.push(entry?.path());
    }
    let mut source = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let stem = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let name = stem.replace(|c: char| !c.is_alphanumeric(), "_");
        source += &doctests(&name, &fs::read_to_string(page)?);
    }
    Ok(source)
}

/// An empty module for each snippet of a page, documented with that snippet.
fn doctests(page: &str, text: &str) -> String {
    let (mut source, mut setup) = (String::new(), None);
    for Block { line, mut tags, mut code } in blocks(text) {
        if !tags.first().is_none_or(|language| matches!(*language, "rust" | "rs")) {
            continue;
        }
        if tags.contains(&"ignore") {
            code = "compile_error!(\"a snippet cannot be ignored\");\n".into();
        } else if tags.contains(&"setup") {
            setup = Some(code.clone());
            code = in_async_main(&code, "");
        } else if let Some(setup) = setup.as_ref().filter(|_| !code.contains("fn main")) {
            code = in_async_main(setup, &code);
        }
        tags.retain(|tag| !matches!(*tag, "rust" | "rs" | "setup" | "ignore"));
        if calls(&code, "RedisStore::") || calls(&code, "Client::open") {
            tags.push("no_run");
        }
        if calls(&code, ".tls_") {
            source += "#[cfg(feature = \"tls\")]\n";
        }
        let doc = format!("```{}\n{code}```", tags.join(","));
        source += &format!("#[doc = {doc:?}]\nmod {page}_line_{line} {{}}\n");
    }
    source
}

/// The inner block lets a snippet define a name again.
fn in_async_main(setup: &str, code: &str) -> String {
    format!(
        "#[tokio::main(flavor = \"current_thread\")]\n\
         async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {{\n\
         {setup}{{\n{code}}}\nOk(())\n}}\n"
    )
}

/// Whether `name` occurs outside comments.
fn calls(code: &str, name: &str) -> bool {
    code.lines()
        .any(|line| line.split_once(name).is_some_and(|(before, _)| !before.contains("// ")))
}

fn blocks(text: &str) -> Vec<Block<'_>> {
    let mut lines = text.lines().zip(1..);
    let mut blocks = Vec::new();
    while let Some((opening, line)) = lines.next() {
        let Some(info) = opening.trim().strip_prefix("```") else { continue };
        let tags = info.split([',', ' ']).filter(|tag| !tag.is_empty()).collect();
        let body = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != "```");
        blocks.push(Block { line, tags, code: body.flat_map(|text| [text, "\n"]).collect() });
    }
    blocks
}
