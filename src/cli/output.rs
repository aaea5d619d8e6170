//! Prints for people. A closed pipe is not an error, and text cannot steer the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use super::Failure;
use crate::model::text::{escaped, some_of};
use crate::model::{Problem, State, Status, TargetStatus};

pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", escaped(&line.to_string()));
}

/// Each is its terminal code.
#[derive(Clone, Copy)]
pub enum Colour {
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl From<State> for Colour {
    fn from(state: State) -> Self {
        match state {
            State::Joined => Self::Green,
            State::Degraded | State::Unknown => Self::Yellow,
            State::NotJoined => Self::Red,
        }
    }
}

/// Prints a line whose `word` is in colour, if a terminal that wants colour will show it.
pub fn say_coloured(before: &str, word: &str, colour: Colour, after: &str) {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    if !io::stdout().is_terminal() || !variable("NO_COLOR").is_empty() || variable("TERM") == "dumb"
    {
        return say(format_args!("{before}{word}{after}"));
    }
    let ([before, word, after], code) = ([before, word, after].map(escaped), colour as u8);
    let _ = writeln!(io::stdout(), "{before}\x1b[{code}m{word}\x1b[0m{after}");
}

pub fn headline<R, W>(target: &TargetStatus<R, W>, rest: impl AsRef<str>) {
    say_coloured(
        &format!("{}: ", target.name),
        target.state.name(),
        target.state.into(),
        rest.as_ref(),
    );
}

pub fn complain(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escaped(&line.to_string()));
}

pub fn json(value: &impl Serialize) {
    let mut out = io::stdout().lock();
    let _ = serde_json::to_writer_pretty(&mut out, value).map(|()| writeln!(out));
}

fn explain(label: &str, problem: &Problem<impl Display>) {
    say(format_args!("  {label}{problem}"));
    if let Some(detail) = &problem.detail {
        say(format_args!("    detail: {detail}"));
    }
    say(format_args!("    next: {}", problem.hint));
}

pub fn status(status: &Status<impl Display, impl Display>) {
    for target in &status.targets {
        headline(target, if target.observe_only { " (observe only)" } else { "" });
        target.problems.iter().for_each(|problem| explain("", problem));
        target.warnings.iter().for_each(|warning| explain("warning ", warning));
        let work = target.maintenance.as_ref().map(ToString::to_string);
        let facts = [
            ("planned work", &work),
            ("since", &target.since),
            ("evidence", &target.evidence),
            ("node", &target.node_id),
        ];
        for (label, fact) in facts {
            fact.iter().for_each(|fact| say(format_args!("  {label}: {fact}")));
        }
        match target.servers.is_empty() {
            // A template may have no service.
            true if target.kind == "template" => {}
            true => say("  servers: none yet"),
            false => say(format_args!("  servers: {}", some_of(target.servers.addresses()))),
        }
    }
    if let Some(error) = &status.config_error {
        say(format_args!("The last config reload was refused: {error}"));
    }
}

pub fn readiness<R, W>(status: &Status<R, W>) -> Result<(), Failure> {
    if status.worst().is_ready() { Ok(()) } else { Err(Failure::NotReady) }
}

pub fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain(format_args!("warning: {warning}")));
}
