//! The text of `/health`, which the daemon writes and `fleet` reads back out of Consul.

use super::text::one_line;
use super::{State, Status};

/// Consul keeps only the last 4 KiB of a check's answer, and the states come first.
const MAX_BYTES: usize = 4000;
const MAX_WARNING_CHARS: usize = 200;

/// One line for each target.
pub fn states(status: &Status) -> String {
    status.targets.iter().map(|target| format!("{target}\n")).collect()
}

/// The states, then as many warnings as fit.
pub fn states_and_warnings(status: &Status) -> String {
    let mut text = states(status);
    for target in &status.targets {
        for warning in &target.warnings {
            let message = one_line(&warning.message, MAX_WARNING_CHARS);
            let line = format!("warning {}: {}: {message}\n", warning.reason, target.name);
            if text.len() + line.len() <= MAX_BYTES {
                text.push_str(&line);
            }
        }
    }
    text
}

pub struct StateLine<'a> {
    pub target: &'a str,
    pub state: State,
    pub reason: Option<&'a str>,
    pub message: &'a str,
}

impl<'a> StateLine<'a> {
    /// Reads `NAME: STATE`, then perhaps ` REASON: message`. A newer host may have a new reason.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (target, rest) = line.split_once(": ")?;
        let (state, problem) = rest.split_once(' ').unwrap_or((rest, ""));
        let state = State::ALL.into_iter().find(|known| known.name() == state)?;
        let (reason, message) = problem.split_once(": ").unzip();
        Some(Self { target, state, reason, message: message.unwrap_or_default() })
    }
}

pub struct WarningLine<'a> {
    pub target: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> WarningLine<'a> {
    /// Reads `warning REASON: NAME: message`.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (reason, rest) = line.strip_prefix("warning ")?.split_once(": ")?;
        let (target, message) = rest.split_once(": ")?;
        Some(Self { target, reason, message })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Problem, Reason, TargetStatus, Warning, WarningReason};

    fn with_every_warning(name: &str, message: &str) -> TargetStatus {
        let mut target = TargetStatus::starting(name, "nomad", false);
        WarningReason::ALL.iter().for_each(|reason| target.warn(Warning::new(*reason, message)));
        target
    }

    #[test]
    fn every_line_is_read_back_as_what_it_is() {
        for name in ["nomad", "warning", "not_joined"] {
            for reason in Reason::ALL {
                let mut target = with_every_warning(name, "not_joined a: b\nc: not_joined");
                target.add(Problem::new(*reason, "m"));
                let text =
                    states_and_warnings(&Status { targets: vec![target], config_error: None });
                let states = text.lines().filter_map(StateLine::parse);
                let read: Vec<_> = states.map(|it| (it.target, it.state, it.reason)).collect();
                assert_eq!(read, [(name, State::Unknown, Some(reason.name()))]);
                let warnings = text.lines().filter_map(WarningLine::parse);
                let expected = WarningReason::ALL.iter().map(|reason| (name, reason.name()));
                assert!(warnings.map(|line| (line.target, line.reason)).eq(expected), "{text}");
            }
        }
    }

    #[test]
    fn warnings_never_push_a_state_out_of_what_consul_keeps() {
        let targets = vec![with_every_warning("t", &"é".repeat(600)); 9];
        let status = Status { targets, config_error: None };
        let text = states_and_warnings(&status);
        assert!(text.starts_with(&states(&status)) && text.contains("warning "));
        assert!(text.len() <= 4096);
    }
}
