//! The ways that the docs give to set up a host, run against a cluster with ACLs and mutual TLS.

mod ansible;
mod secure_cluster;
mod site;

use std::fs;
use std::path::Path;

use crate::lab::shipped;

const DIST: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../dist");

/// The code blocks of a page that are in this language.
fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let page = shipped(page);
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .map(Into::into)
        .collect()
}

/// The path of the package from `make dist` whose name ends so.
fn package(ending: &str) -> String {
    let paths = fs::read_dir(Path::new(DIST)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = paths.map(|path| path.display().to_string());
    paths.find(|path| path.ends_with(ending)).unwrap_or_else(|| panic!("no {ending} in {DIST}"))
}
