//! Holds each target's latest status, for the routes and the commands to read.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::engine::{Report, TargetSettings};
use crate::model::time::secs;
use crate::model::{State, Status, TargetStatus};

/// A target takes a turn at least every two seconds, whatever its I/O is doing.
const STUCK_AFTER: Duration = secs(20);
/// How long a status stands while its target, just reloaded or resumed, gathers new evidence.
const CARRIED_OVER: Duration = secs(2);

struct Entry {
    status: TargetStatus,
    status_at: Instant,
    prepared: bool,
    last_turn: Instant,
}

#[derive(Default)]
struct Contents {
    entries: Vec<Entry>,
    config_error: Option<String>,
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
                let status = kept.map_or_else(|| target.starting_status(), |entry| entry.status);
                contents.entries.push(Entry {
                    status,
                    status_at: now,
                    prepared: false,
                    last_turn: now,
                });
            }
        });
    }

    pub fn set_config_error(&self, error: Option<String>) {
        self.0.send_modify(|contents| contents.config_error = error);
    }

    /// Records a turn. A provisional status replaces a proven one only when that has aged.
    pub fn record(&self, report: Report, now: Instant) {
        let Report { status, is_provisional, is_prepared } = report;
        self.0.send_if_modified(|contents| {
            let entry = contents.entries.iter_mut().find(|entry| entry.status.name == status.name);
            let Some(entry) = entry else { return false };
            let mut changed = entry.prepared != is_prepared;
            (entry.prepared, entry.last_turn) = (is_prepared, now);
            if !is_provisional
                || entry.status.state == State::Unknown
                || now > entry.status_at + CARRIED_OVER
            {
                changed |= entry.status != status;
                (entry.status, entry.status_at) = (status, now);
            }
            changed
        });
    }

    pub fn status(&self) -> Status {
        let contents = self.0.borrow();
        let targets = contents.entries.iter().map(|entry| entry.status.clone()).collect();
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
        let stuck = contents.entries.iter().find(|entry| entry.last_turn.elapsed() > STUCK_AFTER);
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
