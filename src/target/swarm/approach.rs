//! Chooses the manager to join through: one that answers, and not the one that just failed.

use std::time::{Duration, Instant};

use super::action::{Action, Errand};
use super::contact::Contact;
use super::records::Publishers;
use crate::problem::{Problem, Reason};
use crate::schedule::{Backoff, Clock, Job, millis, secs};
use crate::servers::{Endpoint, View};

const MOST_PROBED: usize = 8;
const CONTACT_LASTS: Duration = secs(3);
const WHILE_SILENT: Backoff = Backoff { first: millis(100), longest: secs(1) };

#[derive(Debug, Default)]
pub struct Approach {
    job: Job,
    contact: Option<(Contact, Instant)>,
    failed: Vec<Endpoint>,
    revision: u64,
}

impl Approach {
    pub fn plan(&mut self, view: &View, clock: &mut Clock) -> Option<Action> {
        if std::mem::replace(&mut self.revision, view.revision) != view.revision {
            self.job.hurry(clock);
        }
        if view.servers.is_empty() || self.manager(clock.now).is_some() || !self.job.start(clock) {
            return None;
        }
        // The held list serves only while Consul names no passing manager.
        let passing = view.current.as_ref().filter(|found| found.problem.is_none());
        let listed = passing.map_or(&view.servers, |found| &found.healthy);
        self.failed.retain(|manager| listed.contains(manager));
        if self.failed.len() >= listed.len() {
            self.failed.clear();
        }
        let untried = listed.addresses().filter(|manager| !self.failed.contains(manager));
        let managers = clock.sample(untried.cloned(), MOST_PROBED);
        let cluster = Publishers::in_view(view).map(|publishers| publishers.cluster.to_owned());
        Some(Action::Reach { errand: Errand::Listed, managers, cluster })
    }

    pub fn reached(&mut self, contact: Contact, clock: &mut Clock) {
        if matches!(contact, Contact::Reached { .. }) {
            self.job.finish(Duration::ZERO, clock);
        } else {
            // One that failed a join may be the only one that answers.
            self.failed.clear();
            self.job.retry(WHILE_SILENT, Duration::ZERO, clock);
        }
        self.contact = Some((contact, clock.now));
    }

    /// The IP address of a manager that has just answered.
    pub fn manager(&self, now: Instant) -> Option<&Endpoint> {
        match &self.contact {
            Some((Contact::Reached { by_ip, .. }, at)) if now <= *at + CONTACT_LASTS => Some(by_ip),
            _ => None,
        }
    }

    /// Notes that the last manager was tried, so that another is preferred next time.
    pub fn move_on(&mut self) {
        if let Some((Contact::Reached { listed, .. }, _)) = self.contact.take() {
            self.failed.push(listed);
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        match &self.contact.as_ref()?.0 {
            Contact::Reached { .. } => None,
            Contact::Foreign => Some(Problem::new(
                Reason::WrongCluster,
                "the listed managers are not of the published swarm",
            )),
            Contact::Silent(why) => Some(
                Problem::new(Reason::ServersUnreachable, "no listed manager answers").detail(why),
            ),
        }
    }
}
