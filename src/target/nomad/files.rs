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
const PERIOD: Duration = secs(4);
const RETRY: Duration = secs(2);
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
    /// The list as it was when this rescue last found a fit server.
    probed_under: Option<ServerSet>,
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
        let wanted = Wanted { servers: servers.clone(), offered: self.offer(servers, rescue) };
        if self.wanted.as_ref() != Some(&wanted) {
            self.job.hurry(clock);
        }
        self.wanted = Some(wanted.clone());
        (scene.may_act && self.job.start(clock)).then_some(Action::Sync(wanted))
    }

    /// A waiting client takes the first server that it can ping, and one with no leader yet costs
    /// it 15 to 30 s. So it is offered only what has been probed. An offer stands until there is a
    /// reason to change it, or a flapping server would rewrite the file with every survey.
    fn offer(&mut self, servers: &ServerSet, rescue: &Rescue) -> ServerSet {
        let fit = rescue.fit();
        if !fit.is_empty() {
            self.probed_under = Some(servers.clone());
        } else if !rescue.is_under_way() {
            self.probed_under = None;
        }
        let stands = |offer: &ServerSet| match fit {
            [] => rescue.is_undecided() || self.probed_under.as_ref() == Some(servers),
            _ => {
                offer.addresses().all(|one| fit.contains(one)) && !ips(offer.addresses()).is_empty()
            }
        };
        match &self.wanted {
            Some(wanted) if stands(&wanted.offered) => wanted.offered.clone(),
            _ if fit.is_empty() => servers.clone(),
            _ => fit.iter().cloned().collect(),
        }
    }

    pub fn synced(&mut self, outcome: Synced, clock: &mut Clock) {
        self.job
            .finish(clock.about(if outcome.problems.is_empty() { PERIOD } else { RETRY }), clock);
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
