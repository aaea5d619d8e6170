//! Logs one line for each change to a target, and none while nothing changes.

use std::time::Instant;

use super::Metrics;
use crate::model::text::some_of;
use crate::model::{Problem, Reason, State, TargetStatus, Warning};

pub struct TransitionLog {
    metrics: Metrics,
    last: Option<TargetStatus>,
    out_since: Option<Instant>,
}

impl TransitionLog {
    pub fn new(metrics: Metrics) -> Self {
        Self { metrics, last: None, out_since: None }
    }

    pub fn record(&mut self, status: &TargetStatus, now: Instant) {
        let (name, last) = (status.name.as_str(), self.last.as_ref());
        let differs = |last: &TargetStatus| {
            last.servers != status.servers
                && last.servers.addresses().ne(status.servers.addresses())
        };
        if !status.servers.is_empty() && last.is_none_or(differs) {
            let (count, servers) = (status.servers.len(), some_of(status.servers.addresses()));
            tracing::info!(name, count, servers, "server list");
        }
        let skipped = status.skipped_instances;
        if skipped > 0 && last.is_none_or(|last| last.skipped_instances != skipped) {
            tracing::warn!(
                name,
                skipped,
                "skipping instances that have no usable address and port"
            );
        }
        if last.is_none_or(|last| last.state != status.state || !same_causes(last, status)) {
            log_state(status);
        }
        log_warnings(name, last.map_or(&[], |last| &last.warnings), &status.warnings);
        if status.state == State::NotJoined {
            self.out_since.get_or_insert(now);
        } else if let Some(since) = self.out_since
            && status.state.is_ready()
        {
            self.out_since = None;
            self.metrics.joined_after(now - since);
        }
        self.last = Some(status.clone());
    }
}

fn same_causes(one: &TargetStatus, other: &TargetStatus) -> bool {
    fn cause(problem: &Problem) -> (Reason, &str) {
        (problem.reason, &problem.message)
    }
    one.problems.iter().map(cause).eq(other.problems.iter().map(cause))
}

fn log_state(status: &TargetStatus) {
    let (name, state) = (status.name.as_str(), status.state.name());
    let Some((first, rest)) = status.problems.split_first() else {
        return tracing::info!(name, state, "{status}");
    };
    let also =
        Some(some_of(rest.iter().map(|problem| problem.reason))).filter(|text| !text.is_empty());
    let (reason, hint, detail) =
        (first.reason.name(), first.hint.as_str(), first.detail.as_deref());
    tracing::warn!(name, state, reason, hint, detail, also, "{status}");
}

fn log_warnings(name: &str, before: &[Warning], now: &[Warning]) {
    for new in now {
        if !before.iter().any(|old| old.reason == new.reason && old.message == new.message) {
            let (warning, hint, detail) = (new.reason.name(), &*new.hint, new.detail.as_deref());
            tracing::warn!(name, warning, hint, detail, "{name}: warning {new}");
        }
    }
    for old in before.iter().filter(|old| now.iter().all(|new| new.reason != old.reason)) {
        let warning = old.reason.name();
        tracing::info!(name, warning, "{name}: warning {warning} has cleared");
    }
}
