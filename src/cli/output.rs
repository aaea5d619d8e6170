//! Prints for people. A closed pipe is not an error, and text cannot steer the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::Failure;
use crate::observe::status::Status;
use crate::text::{escaped, some_of};

pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", escaped(&line.to_string()));
}

pub fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escaped(&line.to_string()));
}

pub fn json(value: &impl Serialize) {
    let mut out = io::stdout().lock();
    let _ = serde_json::to_writer_pretty(&mut out, value).map(|()| writeln!(out));
}

pub fn status(status: &Status) {
    for target in &status.targets {
        let note = if target.observe_only { " (observe only)" } else { "" };
        say(format_args!("{}: {}{note}", target.name, target.state.name()));
        for problem in &target.problems {
            say(format_args!("  {problem}"));
            if let Some(detail) = &problem.detail {
                say(format_args!("    detail: {detail}"));
            }
            say(format_args!("    next: {}", problem.hint));
        }
        if let Some(evidence) = &target.evidence {
            say(format_args!("  evidence: {evidence}"));
        }
        match target.servers.is_empty() {
            true => say("  servers: none yet"),
            false => say(format_args!("  servers: {}", some_of(target.servers.addresses()))),
        }
    }
    if let Some(error) = &status.config_error {
        say(format_args!("The last reload was refused: {error}"));
    }
}

pub fn readiness(status: &Status) -> Result<(), Failure> {
    if status.worst().is_ready() { Ok(()) } else { Err(Failure::NotReady) }
}

pub fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain(format_args!("warning: {warning}")));
}
