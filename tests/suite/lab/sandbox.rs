//! Runs a test again, inside namespaces of its own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{Lab, REPOSITORY, run};

const FOLDER_VARIABLE: &str = "LAB_FOLDER";

/// Without these, a run would test no real agent, and must not look green.
const REQUIRED: [&str; 2] = ["consul", "nomad"];

/// Runs `test` in isolation. If a program that it `needs` is missing, the test fails for Consul or
/// Nomad, and is skipped for any other. "root" stands for being root on the host.
pub fn lab(needs: &[&str], test: impl FnOnce(&Lab)) {
    if let Some(lab) = Lab::entered() {
        return test(&lab);
    }
    let required: Vec<&str> = REQUIRED.into_iter().filter(|name| needs.contains(name)).collect();
    if let Some(why) = obstacle(&required) {
        panic!("{why}");
    }
    match obstacle(needs) {
        Some(why) => skip(&why),
        None => drop(in_isolation(
            &["--exact", &test_name(), "--nocapture", "--include-ignored"],
            "1 passed",
        )),
    }
}

impl Lab {
    /// The lab, if this process is the one inside it.
    pub fn entered() -> Option<Self> {
        env::var_os(FOLDER_VARIABLE).map(|folder| Self { folder: folder.into() })
    }
}

/// Runs this program again in a new lab. It must succeed, and print `proof`.
pub fn in_isolation(arguments: &[&str], proof: &str) -> TempDir {
    let folder = tempfile::Builder::new().prefix("rejoin-").tempdir_in("/tmp").unwrap();
    let output = run(isolated(folder.path()).arg(env::current_exe().unwrap()).args(arguments));
    if output.code != Some(0) || !output.stdout.contains(proof) {
        let tails = log_tails(folder.path());
        panic!("{tails}\n{}\nIts files are kept in {}", output.stderr, folder.keep().display());
    }
    folder
}

/// A command that runs its arguments in new namespaces, with `folder` as the lab.
pub fn isolated(folder: &Path) -> Command {
    // Run in the background or under nohup, we inherit ignored signals, which no script can trap.
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(format!("{REPOSITORY}/scripts/isolate"));
    command.env_clear().env("PATH", env::join_paths(search_path()).unwrap());
    command.env(FOLDER_VARIABLE, folder).env("HOME", folder).env("CHECKPOINT_DISABLE", "1");
    // Nomad logs local times, which the benchmark compares with its own clock.
    command.env("TZ", "UTC").current_dir(folder);
    command
}

#[expect(clippy::explicit_write)]
pub fn skip(why: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "a skip is a failure in CI: {why}");
    // Straight to the stream, because the harness hides what a passing test prints.
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", test_name()).unwrap();
}

fn test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}

fn search_path() -> Vec<PathBuf> {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools/bin");
    let inherited = env::var_os("PATH").unwrap_or_default();
    [tools]
        .into_iter()
        .chain(env::split_paths(&inherited))
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .collect()
}

pub fn obstacle(needs: &[&str]) -> Option<String> {
    let is_met = |need: &str| match need {
        "root" => rustix::process::geteuid().is_root(),
        program => search_path().iter().any(|folder| folder.join(program).exists()),
    };
    if let Some(need) = needs.iter().find(|need| !is_met(need)) {
        let tools = search_path().remove(0).with_file_name("");
        return Some(match REQUIRED.contains(need) {
            true => format!("it needs {need}; run: scripts/get-agents {} {need}", tools.display()),
            false => format!("it needs {need}; see docs/testing.md"),
        });
    }
    let trial = run(isolated(Path::new("/")).arg("true"));
    (trial.code != Some(0)).then(|| {
        format!(
            "cannot make namespaces: {}; run it as root, or see docs/testing.md",
            trial.stderr.trim()
        )
    })
}

fn log_tails(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let tail = |path: PathBuf| {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let shown = if path.to_string_lossy().contains("/rejoin.") { 8 } else { 2 };
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.contains("asked Consul"))
            .map(|line| format!("{line:.300}\n"))
            .collect();
        format!("--- {}\n{}", path.display(), lines[lines.len().saturating_sub(shown)..].concat())
    };
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "log")).map(tail).collect()
}
