//! A private network for each test, and the programs to put in it.

pub mod consul;
pub mod container;
pub mod docker;
pub mod fake;
pub mod fleet;
pub mod http;
pub mod nomad;
pub mod pki;
mod process;
pub mod rejoin;
mod sandbox;
mod wait;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use process::{Output, Process, run};
#[allow(unused_imports, reason = "the benchmark uses them")]
pub use sandbox::{in_isolation, obstacle};
pub use sandbox::{lab, skip};
pub use wait::{holds_for, until, until_some, within};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A scratch folder inside the test's namespaces.
pub struct Lab {
    folder: PathBuf,
}

pub fn shipped(path: &str) -> String {
    fs::read_to_string(Path::new(REPOSITORY).join(path)).unwrap()
}

/// The code blocks of a page that are in this language.
pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let page = shipped(page);
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .map(Into::into)
        .collect()
}

impl Lab {
    pub fn path(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// Replaces a file in one step, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(format!("{path}.tmp"), contents).unwrap();
        fs::rename(format!("{path}.tmp"), &path).unwrap();
        path
    }

    /// A missing file reads as empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Starts a program whose output is appended to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        Process::start(command, &self.path(&format!("{name}.log")))
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script])).expect_code(0).stdout
    }

    /// Drops every packet to or from `ip`, as if its machine had vanished.
    pub fn black_hole(&self, ip: &str) {
        let rules = format!("ip daddr {ip} drop; ip saddr {ip} drop;");
        let chain = format!("chain input {{ type filter hook input priority 0; {rules} }}");
        self.sh(&format!("nft -f - <<END\ntable ip holes {{\n{chain}\n}}\nEND"));
    }

    pub fn heal_black_holes(&self) {
        self.sh("nft delete table ip holes");
    }
}
