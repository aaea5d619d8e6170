//! The text of `/health`, which the daemon writes and `fleet` reads back out of Consul.

use super::text::one_line;
use super::{Maintenance, State, Status};

/// Consul keeps only the last 4 KiB of a check's answer, and the states come first.
const MAX_BYTES: usize = 4000;
const MAX_WARNING_CHARS: usize = 200;
const OBSERVE_ONLY: &str = "observe_only";

/// One line for each target.
pub fn states(status: &Status) -> String {
    status.targets.iter().map(|target| format!("{target}\n")).collect()
}

/// The states, then as many notes and warnings as fit.
pub fn report(status: &Status) -> String {
    let mut text = states(status);
    let notes = status.targets.iter().flat_map(|target| {
        let work = target.maintenance.as_ref().map(ToString::to_string);
        let notes = work.into_iter().chain(target.observe_only.then(|| OBSERVE_ONLY.to_owned()));
        notes.map(|note| format!("note {}: {note}\n", target.name))
    });
    let warnings = status.targets.iter().flat_map(|target| {
        target.warnings.iter().map(|warning| {
            let message = one_line(&warning.message, MAX_WARNING_CHARS);
            format!("warning {}: {}: {message}\n", warning.reason, target.name)
        })
    });
    for line in notes.chain(warnings) {
        if text.len() + line.len() <= MAX_BYTES {
            text.push_str(&line);
        }
    }
    text
}

pub enum Note {
    Maintenance(Maintenance),
    ObserveOnly,
}

impl Note {
    /// Reads `note NAME: NOTE`, and also gives the name.
    pub fn parse(line: &str) -> Option<(&str, Self)> {
        match line.strip_prefix("note ")?.split_once(": ")? {
            (target, OBSERVE_ONLY) => Some((target, Self::ObserveOnly)),
            (target, work) => Some((target, Self::Maintenance(Maintenance::parse(work)?))),
        }
    }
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
                let text = report(&Status { targets: vec![target], config_error: None });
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
    fn planned_work_is_read_back_with_any_reason() {
        for reason in ["", "a: b until c", "x\nt: not_joined", "joined"] {
            let until = "2027-01-02T03:04:05Z".parse().ok();
            let work =
                Maintenance { until, ..crate::model::MaintenanceKind::Paused.because(reason) };
            let mut target = TargetStatus::starting("joined", "nomad", true);
            target.maintenance = Some(work.clone());
            let text = report(&Status { targets: vec![target], config_error: None });
            let notes = Vec::from_iter(text.lines().filter_map(Note::parse).map(|it| it.1));
            assert!(
                matches!(&notes[..], [Note::Maintenance(read), Note::ObserveOnly] if *read == work)
            );
            assert_eq!(text.lines().filter_map(StateLine::parse).count(), 1, "{text}");
        }
    }

    #[test]
    fn warnings_never_push_a_state_out_of_what_consul_keeps() {
        let targets = vec![with_every_warning("t", &"é".repeat(600)); 9];
        let status = Status { targets, config_error: None };
        let text = report(&status);
        assert!(text.starts_with(&states(&status)) && text.contains("warning "));
        assert!(text.len() <= 4096);
    }
}
