//! The ways that the docs give to set up a host, run against a cluster with ACLs and mutual TLS.

mod ansible;
mod secure_cluster;
mod site;

use std::fs;
use std::path::Path;

use crate::lab::code_blocks;

const DIST: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../dist");

/// The path of the package from `make dist` whose name ends so.
fn package(ending: &str) -> String {
    let paths = fs::read_dir(Path::new(DIST)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = paths.map(|path| path.display().to_string());
    paths.find(|path| path.ends_with(ending)).unwrap_or_else(|| panic!("no {ending} in {DIST}"))
}
