//! A target's incidents. One is an outage, or a rescue that prevented an outage.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::text::one_line;
use super::time::{millis, secs};
use super::{Problem, Repair, RepairKind, State, StateFormat, TargetStatus, Timestamp};

const MAX_INCIDENTS: usize = 100;
/// The limit for an incident's reasons, and for its actions.
const MAX_ENTRIES: usize = 16;
const MAX_MESSAGE_CHARS: usize = 300;
/// Repairs that are no further apart than this belong to one rescue.
const ONE_RESCUE: Duration = secs(10);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The oldest comes first.
    pub incidents: Vec<Incident>,
}

impl StateFormat for History {
    const KIND: &str = "history";
    const VERSION: u64 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    /// The target was `not_joined` at some time.
    pub outage: bool,
    /// Each change of the root cause.
    pub reasons: Vec<Cause>,
    pub actions: Vec<TimedRepair>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub at: Timestamp,
    /// It is text, because a later release may have written it.
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimedRepair {
    pub at: Timestamp,
    #[serde(flatten)]
    pub repair: Repair,
}

/// What a new status did to the history.
#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    None,
    Noted,
    Ended(Incident),
}

impl History {
    fn open(&mut self) -> Option<&mut Incident> {
        self.incidents.last_mut().filter(|incident| incident.ended.is_none())
    }

    fn begin(&mut self, began: Timestamp) {
        self.incidents.drain(..self.incidents.len().saturating_sub(MAX_INCIDENTS - 1));
        let (reasons, actions) = (Vec::new(), Vec::new());
        self.incidents.push(Incident { began, ended: None, outage: false, reasons, actions });
    }

    /// A repair is noted when it starts, and again if it fails. Says whether the history has changed.
    pub fn note_repair(&mut self, repair: Repair, at: Timestamp) -> bool {
        if repair.failed {
            let started = Repair { failed: false, ..repair.clone() };
            let mut latest = self.incidents.last_mut().into_iter().flat_map(|it| &mut it.actions);
            let found = latest.rfind(|it| it.repair == started);
            return found.map(|it| it.repair = repair).is_some();
        }
        // A template is reloaded at each change of its list, which is no incident.
        let is_routine = repair.kind == RepairKind::Reload && !repair.withheld;
        if self.open().is_none() && !is_routine {
            self.begin(at);
        }
        let Some(incident) = self.open() else { return false };
        push_bounded(&mut incident.actions, TimedRepair { at, repair });
        true
    }

    pub fn note_status(&mut self, status: &TargetStatus, now: Timestamp) -> Change {
        let is_out = status.state == State::NotJoined;
        if is_out && self.open().is_none() {
            self.begin(now);
        }
        let Some(incident) = self.open() else { return Change::None };
        let last_action = incident.actions.last().map_or(incident.began, |action| action.at);
        incident.ended = match incident.outage {
            true => Some(now).filter(|_| status.state.is_ready()),
            // If the clock was set back, the rescue is over too.
            false => Some(last_action)
                .filter(|at| !is_out && now.since(*at).max(at.since(now)) >= ONE_RESCUE),
        };
        if incident.ended.is_some() {
            return Change::Ended(incident.clone());
        }
        let has_new_cause = status.problems.first().is_some_and(|it| incident.note_cause(it, now));
        let has_gone_out = is_out && !std::mem::replace(&mut incident.outage, true);
        if has_new_cause || has_gone_out { Change::Noted } else { Change::None }
    }
}

/// A full list keeps its beginning, and its latest entries.
fn push_bounded<T>(entries: &mut Vec<T>, entry: T) {
    if entries.len() >= MAX_ENTRIES {
        entries.drain(MAX_ENTRIES / 2..=entries.len() - MAX_ENTRIES / 2);
    }
    entries.push(entry);
}

impl Incident {
    fn note_cause(&mut self, problem: &Problem, at: Timestamp) -> bool {
        let (reason, message) =
            (problem.reason.name(), one_line(&problem.message, MAX_MESSAGE_CHARS));
        let is_new =
            self.reasons.last().is_none_or(|it| it.reason != reason || it.message != message);
        if is_new {
            push_bounded(&mut self.reasons, Cause { at, reason: reason.to_owned(), message });
        }
        is_new
    }

    /// The reason that was the root cause for the longest time.
    pub fn main_reason(&self) -> &str {
        let ends = self.reasons.iter().skip(1).map(|next| next.at).chain(self.ended);
        let mut spans = BTreeMap::<&str, Duration>::new();
        for (cause, end) in self.reasons.iter().zip(ends) {
            *spans.entry(&cause.reason).or_default() += end.since(cause.at);
        }
        let longest = spans.into_iter().max_by_key(|(_, span)| *span).map(|(reason, _)| reason);
        let latest = self.reasons.last().map(|cause| cause.reason.as_str());
        self.ended.and(longest).or(latest).filter(|_| self.outage).unwrap_or("no_outage")
    }
}

/// Its length and its cause.
impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = |span: Duration| match span.as_secs() {
            0..10 => millis(span.as_millis() as u64 / 10 * 10),
            seconds => secs(seconds),
        };
        let length =
            self.ended.map(|end| humantime::format_duration(rounded(end.since(self.began))));
        match (self.outage, length) {
            (false, _) => f.write_str("a repair, with no outage"),
            (true, None) => write!(f, "still not joined, because of {}", self.main_reason()),
            (true, Some(length)) => {
                write!(f, "not joined for {length}, because of {}", self.main_reason())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::Reason::{self, HeartbeatStale, TlsFailed};

    fn at(second: u64) -> Timestamp {
        (SystemTime::UNIX_EPOCH + secs(second)).into()
    }

    fn note(history: &mut History, second: u64, state: State, reason: Option<Reason>) -> Change {
        let mut status = TargetStatus { state, ..TargetStatus::starting("t", "nomad", false) };
        status.problems.extend(reason.map(|reason| Problem::new(reason, "m")));
        history.note_status(&status, at(second))
    }

    #[test]
    fn an_outage_lasts_until_the_next_proof_and_has_its_longest_cause() {
        let history = &mut History::default();
        assert_eq!(note(history, 0, State::Degraded, Some(TlsFailed)), Change::None);
        for (second, reason) in [(1, HeartbeatStale), (3, TlsFailed), (60, HeartbeatStale)] {
            assert_eq!(note(history, second, State::NotJoined, Some(reason)), Change::Noted);
        }
        assert_eq!(note(history, 61, State::Unknown, None), Change::None);
        let Change::Ended(incident) = note(history, 66, State::Joined, None) else { panic!() };
        assert_eq!(incident.to_string(), "not joined for 1m 5s, because of tls_failed");
        assert_eq!(incident.reasons.len(), 3);
    }

    #[test]
    fn the_repairs_of_one_rescue_are_one_incident_and_a_routine_reload_is_none() {
        let history = &mut History::default();
        assert!(!history.note_repair(RepairKind::Reload.of("it"), at(0)));
        for second in [1, 4] {
            assert!(history.note_repair(RepairKind::Close.of("a"), at(second)));
            assert_eq!(note(history, second + 2, State::Joined, None), Change::None);
        }
        let Change::Ended(incident) = note(history, 14, State::Joined, None) else { panic!() };
        assert_eq!((incident.began, incident.ended), (at(1), Some(at(4))));
        assert_eq!((incident.main_reason(), history.incidents.len()), ("no_outage", 1));
    }

    #[test]
    fn a_repair_that_fails_is_not_told_as_done() {
        let (history, join) = (&mut History::default(), RepairKind::Join.of("a"));
        for repair in [join.clone(), Repair { failed: true, ..join.clone() }, join] {
            history.note_repair(repair, at(0));
        }
        let told = history.incidents[0].actions.iter().map(|it| it.repair.to_string());
        assert_eq!(Vec::from_iter(told), ["failed to join a", "joined a"]);
    }

    #[test]
    fn a_flapping_target_keeps_the_latest_incidents_and_both_ends_of_each() {
        let history = &mut History::default();
        for second in 0..30_000 {
            let state = if second % 100 == 99 { State::Joined } else { State::NotJoined };
            history.note_repair(RepairKind::Push.of("a"), at(second));
            note(history, second, state, Some([TlsFailed, HeartbeatStale][second as usize % 2]));
        }
        let last = history.incidents.last().unwrap();
        assert_eq!((history.incidents.len(), last.reasons.len()), (MAX_INCIDENTS, MAX_ENTRIES));
        let times = Vec::from_iter(last.actions.iter().map(|action| action.at));
        assert_eq!(times, Vec::from_iter((29_900..29_908).chain(29_992..30_000).map(at)));
    }
}
