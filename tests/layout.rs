//! The source keeps the shape that `docs/architecture.md` describes.
#![allow(clippy::unwrap_used, clippy::panic)]

use std::fs;
use std::path::{Path, PathBuf};

use rejoin::agents::KINDS;

/// A module may import only from those after it.
const LAYERS: [&str; 9] =
    ["cli", "daemon", "agents", "telemetry", "engine", "consul", "config", "system", "model"];

/// The files of `src/engine` that do I/O. Every other one is held to the same rule as `logic/`.
const ENGINE_IO: [&str; 8] = [
    "budget_file.rs",
    "config.rs",
    "file_change.rs",
    "folder_monitor.rs",
    "inspection.rs",
    "runner.rs",
    "secret.rs",
    "subscriptions.rs",
];

/// Crates and modules that reach outside the process, or draw real random numbers.
const IMPURE_MODULES: &str = "env fs io os process thread system tokio hyper hyper_util nix rustix \
    if_addrs rs_consul sd_notify tempfile ureq fastrand rand";

/// What does the same from a module that logic may use.
const IMPURE_WORDS: &str = "::now .elapsed() Rng::new RandomState \
    .exists() .try_exists() .is_file() .is_dir() .is_symlink() .metadata() .symlink_metadata() \
    .read_dir() .read_link() .canonicalize() path::absolute \
    TcpStream TcpListener UdpSocket to_socket_addrs print! println! dbg!";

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
        rest[..end.unwrap_or(rest.len())].split(is_separator)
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

/// What makes this code do I/O, or read the real clock, environment or random source.
fn impurity(code: &str) -> Option<&'static str> {
    let code = code.split("mod tests {").next().unwrap();
    let is_used = |module: &&str| {
        let starts_a_path = code
            .match_indices(&format!("{module}::"))
            .any(|(at, _)| !code[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_'));
        let mut imported = ["use ", "std::", "crate::"].iter().flat_map(|it| names_after(it, code));
        starts_a_path || imported.any(|name| name == *module)
    };
    let mut words = IMPURE_WORDS.split_whitespace().chain(["async "]);
    IMPURE_MODULES.split_whitespace().find(is_used).or(words.find(|word| code.contains(word)))
}

#[test]
fn logic_does_no_io() {
    let logic = sources("agents").into_iter().filter(|(path, _)| path.contains("/logic/"));
    let does_io = |path: &str| ENGINE_IO.iter().any(|name| path == format!("engine/{name}"));
    let engine = sources("engine").into_iter().filter(|(path, _)| !does_io(path));
    for (path, code) in logic.chain(engine).filter(|(path, _)| !path.ends_with("/tests.rs")) {
        assert_eq!(impurity(&code), None, "in src/{path}");
    }
}

#[test]
fn only_files_that_do_io_are_exempt() {
    for (path, code) in ENGINE_IO.iter().flat_map(|name| sources(&format!("engine/{name}"))) {
        assert!(impurity(&code).is_some(), "take src/{path} out of ENGINE_IO");
    }
}

#[test]
fn the_check_for_io_can_fail() {
    for code in [
        "let now = SystemTime::now();",
        "let now = given.unwrap_or_else(Instant::now);",
        "let age = began.elapsed();",
        "let wait = fastrand::u64(..10);",
        "use fastrand as dice;",
        "let home = std::env::var(name);",
        "use std::{env, fmt};",
        "use std::fs as files;",
        "use crate::{model, system};",
        "if path.exists() {}",
        "if path.is_dir() {}",
        "thread::sleep(span);",
        "use std::net::{IpAddr, TcpStream};",
        "let name = nix::unistd::gethostname();",
        "async fn read() {}",
    ] {
        assert!(impurity(code).is_some(), "{code}");
    }
    for code in [
        "use std::time::{Instant, SystemTime};",
        "let age = clock.now - SystemTime::UNIX_EPOCH;",
        "use std::net::IpAddr;",
        "let half = ratio::HALF;",
        "mod tests { use std::fs; }",
    ] {
        assert_eq!(impurity(code), None, "{code}");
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
