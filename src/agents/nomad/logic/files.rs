//! Keeps what is written in step with what is wanted.

use std::mem;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::rescue::Rescue;
use super::{Action, RPC_PORT};
use crate::engine::{Inputs, Job};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Endpoint, Problem, ServerSet};

/// How often the files are compared with what they should hold.
const PERIOD: Duration = secs(4);
const RETRY: Duration = secs(2);
/// At a first start, the drop-in waits this long for Consul, so that it is written once.
const FIRST_ANSWER: Duration = millis(250);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedFiles {
    /// For the drop-in. Empty only on a host that has never had a list.
    pub servers: ServerSet,
    /// For the IP file, which a client rereads until it first reaches a server.
    pub offered: ServerSet,
    /// False while TLS fails, when each attempt to join is only an error in the servers' logs.
    pub may_hurry: bool,
}

#[derive(Clone, Debug, Default)]
pub struct SyncResult {
    pub problems: Vec<Problem>,
    /// A file whose own `retry_join` is used in place of ours.
    pub shadowed_by: Option<String>,
}

/// What the IP file offers to a client that has yet to reach a server.
///
/// Such a client takes the first server that it can ping, and one with no leader costs it 15 to
/// 30 s. So during a rescue it is offered only servers that were probed. An offer stays until there
/// is a reason to change it, or a flapping server would rewrite the file after every probe.
#[derive(Debug, Default)]
enum Offer {
    /// Ends with the first list.
    #[default]
    Unset,
    /// The last good list. It is frozen while a rescue cannot tell yet whether a server is
    /// eligible, and ends when one is.
    Listed(ServerSet),
    /// Servers that a probe found eligible, and the last good list at that time. Ends with the
    /// rescue, or when the list has changed and no server is eligible.
    Probed { servers: ServerSet, list: ServerSet },
}

impl Offer {
    fn servers(&self) -> Option<&ServerSet> {
        match self {
            Self::Unset => None,
            Self::Listed(servers) | Self::Probed { servers, .. } => Some(servers),
        }
    }

    fn next(self, list: &ServerSet, rescue: &Rescue) -> Self {
        let eligible = rescue.eligible();
        if !eligible.is_empty() {
            let is_still_good = |offered: &&ServerSet| {
                offered.addresses().all(|one| eligible.contains(one))
                    && !ips(offered.addresses()).is_empty()
            };
            let kept = self.servers().filter(is_still_good).cloned();
            let servers = kept.unwrap_or_else(|| eligible.iter().cloned().collect());
            return Self::Probed { servers, list: list.clone() };
        }
        match &self {
            Self::Listed(_) | Self::Probed { .. } if rescue.is_undecided() => self,
            Self::Probed { list: then, .. } if rescue.is_under_way() && then == list => self,
            _ => Self::Listed(list.clone()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Files {
    wanted: Option<WantedFiles>,
    offer: Offer,
    started_at: Option<Instant>,
    job: Job,
    pub last: Option<SyncResult>,
}

/// The servers that an `exec=` entry can name.
pub fn ips<'a>(servers: impl IntoIterator<Item = &'a Endpoint>) -> Vec<IpAddr> {
    servers.into_iter().filter(|one| one.port == RPC_PORT).filter_map(|one| one.host.ip()).collect()
}

impl Files {
    /// `at_rest` is what the files should hold when no rescue is under way.
    pub fn plan(
        &mut self,
        inputs: Inputs,
        at_rest: WantedFiles,
        rescue: &Rescue,
        clock: &mut Clock,
    ) -> Option<Action> {
        let servers = &at_rest.offered;
        let started_at = *self.started_at.get_or_insert(clock.now);
        if servers.is_empty()
            && !inputs.view.has_answer()
            && !clock.reached(started_at + FIRST_ANSWER)
        {
            return None;
        }
        self.offer = mem::take(&mut self.offer).next(servers, rescue);
        let offered = self.offer.servers().unwrap_or(servers).clone();
        let wanted = WantedFiles { offered, ..at_rest };
        if self.wanted.as_ref() != Some(&wanted) {
            self.job.run_now(clock);
        }
        self.wanted = Some(wanted.clone());
        if !inputs.may_act || !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        Some(Action::SyncFiles(wanted))
    }

    pub fn synced(&mut self, outcome: SyncResult, clock: &mut Clock) {
        let period = if outcome.problems.is_empty() { PERIOD } else { RETRY };
        self.job.finish(clock.on_beat(period), clock);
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
