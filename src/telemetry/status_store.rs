//! Holds each target's latest status, for the routes and the commands to read.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

use crate::engine::{HANG_HINT, Report, TargetSettings};
use crate::model::time::secs;
use crate::model::{
    Maintenance, MaintenanceKind, Problem, Reason, State, Status, TargetStatus, Timestamp, Warning,
    WarningReason,
};

/// A target takes a turn at least every two seconds, whatever its I/O is doing.
const STUCK_AFTER: Duration = secs(20);
/// After this long without a turn, its last status proves nothing.
const OUTDATED_AFTER: Duration = secs(10);
/// How long a status stands while its target, just reloaded or resumed, gathers new evidence.
const CARRIED_OVER: Duration = secs(2);
const MAINTENANCE_OVERDUE: Duration = secs(24 * 60 * 60);

struct Entry {
    status: TargetStatus,
    status_at: Instant,
    /// When the state last changed.
    since: SystemTime,
    /// When the status will be outdated if no turn follows, by the wall clock.
    outdated_at: SystemTime,
    prepared: bool,
    /// Absent while it waits for the target that it replaces to end.
    last_turn: Option<Instant>,
}

impl Entry {
    fn is_silent_for(&self, span: Duration) -> bool {
        self.last_turn.is_some_and(|at| at.elapsed() > span)
    }

    fn current_status(&self) -> TargetStatus {
        let mut status = self.status.clone();
        let mut since = self.since;
        if self.is_silent_for(OUTDATED_AFTER) {
            if status.state != self.shown_state() {
                since = self.outdated_at;
            }
            (status.state, status.evidence) = (self.shown_state(), None);
            let problem = Problem::new(Reason::WriteFailed, "the target has not run for 10 s");
            status.add(problem.hint(HANG_HINT));
        }
        status.since = Some(Timestamp::from(since).to_string());
        status
    }

    fn shown_state(&self) -> State {
        match self.is_silent_for(OUTDATED_AFTER) {
            true => self.status.state.max(State::Unknown),
            false => self.status.state,
        }
    }

    fn note_turn(&mut self, now: Instant) {
        (self.last_turn, self.outdated_at) = (Some(now), SystemTime::now() + OUTDATED_AFTER);
    }
}

#[derive(Default)]
struct Contents {
    entries: Vec<Entry>,
    config_error: Option<String>,
    consul_maintenance: Option<Maintenance>,
}

#[derive(Clone, Default)]
pub struct StatusStore(watch::Sender<Contents>);

impl StatusStore {
    /// Keeps the entries of targets that were there before.
    pub fn set_targets<'a>(&self, targets: impl IntoIterator<Item = &'a TargetSettings>) {
        let now = Instant::now();
        self.0.send_modify(|contents| {
            let mut old = std::mem::take(&mut contents.entries);
            for target in targets {
                let kept = old.extract_if(.., |entry| entry.status.name == target.name).next();
                contents.entries.push(match kept {
                    Some(entry) => Entry { status_at: now, prepared: false, ..entry },
                    None => Entry {
                        status: target.starting_status(),
                        status_at: now,
                        since: SystemTime::now(),
                        outdated_at: SystemTime::now(),
                        prepared: false,
                        last_turn: None,
                    },
                });
            }
        });
    }

    /// From now on, the target is expected to take turns.
    pub fn mark_started(&self, name: &str) {
        self.0.send_if_modified(|contents| {
            let entries = contents.entries.iter_mut().filter(|entry| entry.status.name == name);
            entries.for_each(|entry| entry.note_turn(Instant::now()));
            false
        });
    }

    pub fn set_config_error(&self, error: Option<String>) {
        self.0.send_modify(|contents| contents.config_error = error);
    }

    /// Consul does not say when its maintenance began, so that counts from when we first saw it.
    pub fn set_consul_maintenance(&self, reason: Option<&str>) {
        self.0.send_if_modified(|Contents { consul_maintenance: known, .. }| {
            let since = known.as_ref().map_or(Some(SystemTime::now().into()), |it| it.since);
            let work = reason.map(|it| MaintenanceKind::ConsulMaintenance.because(it));
            let before = std::mem::replace(known, work.map(|it| Maintenance { since, ..it }));
            before != *known
        });
    }

    /// Records a turn. A provisional status replaces a proven one only when that has aged.
    pub fn record(&self, report: Report, now: Instant) {
        let Report { status, is_provisional, is_prepared, .. } = report;
        self.0.send_if_modified(|contents| {
            let entry = contents.entries.iter_mut().find(|entry| entry.status.name == status.name);
            let Some(entry) = entry else { return false };
            let mut changed = entry.prepared != is_prepared;
            let state_before = entry.shown_state();
            entry.prepared = is_prepared;
            entry.note_turn(now);
            if !is_provisional
                || entry.status.state == State::Unknown
                || now > entry.status_at + CARRIED_OVER
            {
                changed |= entry.status != status;
                (entry.status, entry.status_at) = (status, now);
            }
            if entry.status.state != state_before {
                entry.since = SystemTime::now();
            }
            changed
        });
    }

    pub fn status(&self) -> Status {
        let contents = self.0.borrow();
        let mut targets = Vec::from_iter(contents.entries.iter().map(Entry::current_status));
        let mut all_work = targets.iter().filter_map(|target| target.maintenance.as_ref());
        let drain = all_work.find(|work| work.kind == MaintenanceKind::Drained);
        let on_the_host = contents.consul_maintenance.as_ref().or(drain).cloned();
        for target in &mut targets {
            target.maintenance = target.maintenance.take().or_else(|| on_the_host.clone());
            let warning = target.maintenance.as_ref().and_then(overdue);
            warning.into_iter().for_each(|warning| target.warn(warning));
        }
        Status { targets, config_error: contents.config_error.clone() }
    }

    /// Waits for a status that is `wanted`. It looks again only when something has changed.
    pub async fn status_when(&self, wanted: impl Fn(&Status) -> bool) -> Status {
        let mut changes = self.0.subscribe();
        loop {
            let status = self.status();
            if wanted(&status) || changes.changed().await.is_err() {
                return status;
            }
        }
    }

    /// The first target that has stopped taking turns.
    pub fn stuck_target(&self) -> Option<String> {
        let contents = self.0.borrow();
        let stuck = contents.entries.iter().find(|entry| entry.is_silent_for(STUCK_AFTER));
        stuck.map(|entry| entry.status.name.clone())
    }

    /// Waits until every agent may start.
    pub async fn prepared(&self) {
        let all_prepared =
            |contents: &Contents| contents.entries.iter().all(|entry| entry.prepared);
        // It fails only when the sender is gone, and we hold it.
        let _ = self.0.subscribe().wait_for(all_prepared).await;
    }
}

fn overdue(work: &Maintenance) -> Option<Warning> {
    let has_lasted = Timestamp::from(SystemTime::now()).since(work.since?) > MAINTENANCE_OVERDUE;
    let message = format!("this planned work has lasted over a day: {work}");
    has_lasted.then(|| Warning::new(WarningReason::MaintenanceOverdue, message))
}
