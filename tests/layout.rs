//! The source keeps the shape that `docs/architecture.md` describes.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::fs;
use std::path::{Path, PathBuf};

use rejoin::agents::KINDS;

/// A module may import only from those after it.
const LAYERS: [&str; 9] =
    ["cli", "daemon", "agents", "telemetry", "engine", "consul", "config", "system", "model"];

/// Code that has any of these does I/O, or reads the real clock or random source.
const IMPURE: [&str; 9] = [
    "tokio",
    "hyper",
    "fs::",
    "process::",
    "crate::system",
    "Instant::now",
    ".elapsed()",
    "Rng::new",
    "async ",
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Each file's path below `src`, and its code without comments.
fn sources(below: &str) -> Vec<(String, String)> {
    let path = in_repository("src").join(below);
    if path.is_dir() {
        return names_in(&path)
            .iter()
            .flat_map(|name| sources(&format!("{below}/{name}")))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    vec![(below.to_owned(), code.collect::<Vec<_>>().join("\n"))]
}

/// The names that follow `prefix` in `code`. Of `prefix{a, b::c}`, that is every name in the group.
fn names_after<'a>(prefix: &'a str, code: &'a str) -> impl Iterator<Item = &'a str> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    code.split(prefix).skip(1).flat_map(move |rest| {
        let end = if rest.starts_with('{') { rest.find(';') } else { rest.find(is_separator) };
        rest[..end.unwrap()].split(is_separator)
    })
}

/// Whether `super` is used to get out of the first `depth` folders, which would hide an import.
fn climbs_out(path: &str, code: &str, depth: usize) -> bool {
    let modules = path.trim_end_matches("/mod.rs").split('/').count();
    let before_tests = code.split("mod tests {").next().unwrap();
    before_tests.contains(&"super::".repeat(modules - depth + 1))
}

#[test]
fn imports_point_down_the_layers() {
    let mut found = names_in(&in_repository("src"));
    found.retain(|name| {
        !["lib.rs", "main.rs"].contains(&name.as_str()) && !LAYERS.contains(&name.as_str())
    });
    assert!(found.is_empty(), "give {found:?} a place in LAYERS and in docs/architecture.md");
    for (place, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(layer) {
            let upward = names_after("crate::", &code).find(|name| LAYERS[..place].contains(name));
            assert_eq!(upward, None, "src/{path} imports from a layer above it");
            assert!(!climbs_out(&path, &code, 1), "src/{path} must use crate:: for other layers");
        }
    }
}

#[test]
fn no_kind_of_agent_imports_another() {
    for kind in KINDS {
        for (path, code) in sources(&format!("agents/{}", kind.name)) {
            let is_other =
                |name: &&str| *name != kind.name && KINDS.iter().any(|it| it.name == *name);
            let mut names = names_after("agents::", &code).chain(names_after("super::", &code));
            assert_eq!(names.find(is_other), None, "src/{path} imports another kind");
        }
    }
}

#[test]
fn logic_does_no_io() {
    let logic = sources("agents").into_iter().filter(|(path, _)| path.contains("/logic/"));
    let engine = [
        "gate",
        "driver",
        "job",
        "last_good",
        "persisted",
        "running",
        "saved_list",
        "tracked_list",
        "tracker",
        "verdict",
    ];
    let engine = engine.iter().flat_map(|name| sources(&format!("engine/{name}.rs")));
    for (path, code) in logic.chain(engine).filter(|(path, _)| !path.ends_with("/tests.rs")) {
        let code = code.split("mod tests {").next().unwrap();
        assert_eq!(IMPURE.iter().find(|word| code.contains(*word)), None, "in src/{path}");
    }
}

/// Other tests look for its keys in the config reference, and its reasons in the runbook.
#[test]
fn every_kind_of_agent_is_registered_simulated_and_tested() {
    let mut folders = names_in(&in_repository("src/agents"));
    folders.retain(|name| !name.ends_with(".rs"));
    assert_eq!(folders.len(), KINDS.len(), "KINDS in src/agents/mod.rs must have {folders:?}");
    for name in KINDS.iter().map(|kind| kind.name) {
        for part in [
            "src/agents/*/config.rs",
            "src/agents/*/logic",
            "src/agents/*/io",
            "tests/simulation/*",
            "tests/suite/*",
        ] {
            let path = part.replace('*', name);
            assert!(in_repository(&path).exists(), "the kind {name} has no {path}");
        }
    }
}
