//! Keeps what is written in step with what is wanted.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::rescue::Rescue;
use super::{Action, RPC_PORT};
use crate::problem::Problem;
use crate::schedule::{Clock, Job, millis, secs};
use crate::servers::{Endpoint, ServerSet};
use crate::target::Scene;

/// How often the files are compared with what they should hold.
const PERIOD: Duration = secs(2);
/// At a first start, the drop-in waits this long for Consul, so that it is written once.
const FIRST_ANSWER: Duration = millis(250);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// For the drop-in. Empty only on a host that has never had a list.
    pub servers: ServerSet,
    /// For the IP file, which a client rereads until it first reaches a server.
    pub offered: ServerSet,
}

#[derive(Clone, Debug, Default)]
pub struct Synced {
    pub problems: Vec<Problem>,
    /// A file whose own `retry_join` is used in place of ours.
    pub shadowed_by: Option<String>,
}

#[derive(Debug, Default)]
pub struct Files {
    wanted: Option<Wanted>,
    started_at: Option<Instant>,
    job: Job,
    pub last: Option<Synced>,
}

/// The servers that an `exec=` entry can name.
pub fn ips<'a>(servers: impl IntoIterator<Item = &'a Endpoint>) -> Vec<IpAddr> {
    servers.into_iter().filter(|one| one.port == RPC_PORT).filter_map(|one| one.host.ip()).collect()
}

impl Files {
    pub fn plan(&mut self, scene: Scene, rescue: &Rescue, clock: &mut Clock) -> Option<Action> {
        let servers = &scene.view.servers;
        let started_at = *self.started_at.get_or_insert(clock.now);
        if servers.is_empty()
            && !scene.view.has_heard()
            && !clock.reached(started_at + FIRST_ANSWER)
        {
            return None;
        }
        // A waiting client takes the first server that it can ping, and one with no leader yet
        // costs it 15 to 30 s. So it is offered only what has been probed.
        let offered = match &self.wanted {
            _ if !rescue.fit().is_empty() => rescue.fit().iter().cloned().collect(),
            Some(wanted) if rescue.is_undecided() => wanted.offered.clone(),
            _ => servers.clone(),
        };
        let wanted = Wanted { servers: servers.clone(), offered };
        if self.wanted.as_ref() != Some(&wanted) {
            self.job.hurry(clock);
        }
        self.wanted = Some(wanted.clone());
        (scene.may_act && self.job.start(clock)).then_some(Action::Sync(wanted))
    }

    pub fn synced(&mut self, outcome: Synced, clock: &mut Clock) {
        self.job.finish(clock.about(PERIOD), clock);
        self.last = Some(outcome);
    }

    pub fn is_idle(&self) -> bool {
        self.last.is_some() && !self.job.is_running()
    }

    pub fn problems(&self) -> &[Problem] {
        self.last.as_ref().map_or(&[], |last| &last.problems)
    }

    pub fn shadowed_by(&self) -> Option<&str> {
        self.last.as_ref()?.shadowed_by.as_deref()
    }
}
