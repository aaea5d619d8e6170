//! Chooses the manager to join through: one that answers, and not the one that just failed.

use std::time::{Duration, Instant};

use super::listing::Publishers;
use super::{Action, ManagerProbe, ProbeResult};
use crate::engine::{Job, ListOrigin, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason};

const MAX_PROBED: usize = 8;
const PROBE_VALID_FOR: Duration = secs(3);
const WHILE_SILENT: Backoff = Backoff { first: millis(100), max: secs(1) };

#[derive(Debug, Default)]
pub struct ManagerPicker {
    job: Job,
    last_probe: Option<(ProbeResult, Instant)>,
    failed: Vec<Endpoint>,
    revision: u64,
}

impl ManagerPicker {
    pub fn plan(&mut self, view: &ServerView, clock: &mut Clock) -> Option<Action> {
        if self.revision != view.revision {
            self.revision = view.revision;
            self.job.run_now(clock);
        }
        let has_list = !view.servers.is_empty() && view.origin != ListOrigin::OtherSelection;
        if !has_list || self.manager(clock.now).is_some() || !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        // The held list serves only while Consul names no passing manager.
        let passing = view.current.as_ref().filter(|found| found.problem.is_none());
        let passing = passing.map(|found| &found.healthy).filter(|all| !all.is_empty());
        let listed = passing.unwrap_or(&view.servers);
        self.failed.retain(|manager| listed.contains(manager));
        if self.failed.len() >= listed.len() {
            self.failed.clear();
        }
        let untried = listed.addresses().filter(|manager| !self.failed.contains(manager));
        let managers = clock.sample(untried.cloned(), MAX_PROBED);
        let cluster = Publishers::in_view(view).map(|publishers| publishers.cluster.to_owned());
        Some(Action::ProbeListedManagers(ManagerProbe { managers, cluster }))
    }

    pub fn probed(&mut self, result: ProbeResult, clock: &mut Clock) {
        if result.is_reached() {
            self.job.finish(Duration::ZERO, clock);
        } else {
            // One that failed a join may be the only one that answers.
            self.failed.clear();
            self.job.retry(WHILE_SILENT, Duration::ZERO, clock);
        }
        self.last_probe = Some((result, clock.now));
    }

    /// The IP address of a manager that has just answered.
    pub fn manager(&self, now: Instant) -> Option<&Endpoint> {
        match &self.last_probe {
            Some((ProbeResult::Reached { by_ip, .. }, at)) if now <= *at + PROBE_VALID_FOR => {
                Some(by_ip)
            }
            _ => None,
        }
    }

    /// Notes that the last manager was tried, so that another is preferred next time.
    pub fn mark_tried(&mut self) {
        if let Some((ProbeResult::Reached { listed, .. }, _)) = self.last_probe.take() {
            self.failed.push(listed);
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        match &self.last_probe.as_ref()?.0 {
            ProbeResult::Reached { .. } => None,
            ProbeResult::OtherCluster => Some(Problem::new(
                Reason::WrongCluster,
                "the listed managers do not belong to the published swarm",
            )),
            ProbeResult::Silent(why) => Some(
                Problem::new(Reason::ServersUnreachable, "no listed manager answers").detail(why),
            ),
        }
    }
}
