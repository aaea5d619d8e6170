//! Keeps the drop-in and the IP file in step with what is wanted.
//!
//! Each has its own writer, because the IP file is in the state folder, which may hang by itself.

use std::mem;
use std::net::IpAddr;

use super::other_files::OtherFiles;
use crate::agents::nomad::logic::repair::Rescue;
use crate::agents::nomad::logic::{Action, RPC_PORT};
use crate::engine::{FileSync, Job, Plan, SYNC_PERIOD, ServerView};
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, ServerSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedDropIn {
    /// It is empty only on a host that has never had a list.
    pub servers: ServerSet,
    /// False while TLS fails, when each attempt to join is only an error in the servers' logs.
    pub allows_fast_retry: bool,
    pub other_files: OtherFiles,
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

    fn next(self, list: &ServerSet, rescue: &Rescue, is_undecided: bool) -> Self {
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
            Self::Listed(_) | Self::Probed { .. } if is_undecided => self,
            Self::Probed { list: then, .. } if rescue.is_under_way() && then == list => self,
            _ => Self::Listed(list.clone()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Files {
    pub drop_in: FileSync<WantedDropIn>,
    pub ip_file: FileSync<ServerSet>,
    offer: Offer,
    read_job: Job,
    pub other_files: OtherFiles,
}

/// The servers that an `exec=` entry can name.
pub fn ips<'a>(servers: impl IntoIterator<Item = &'a Endpoint>) -> Vec<IpAddr> {
    servers.into_iter().filter(|one| one.port == RPC_PORT).filter_map(|one| one.host.ip()).collect()
}

impl Files {
    /// `list` is what the IP file offers when no rescue is under way.
    pub fn update_offer(&mut self, list: &ServerSet, rescue: &Rescue, is_undecided: bool) {
        self.offer = mem::take(&mut self.offer).next(list, rescue, is_undecided);
    }

    pub fn plan(
        &mut self,
        drop_in: WantedDropIn,
        view: &ServerView,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        plan.start_if_due(&mut self.read_job, clock, || Action::ReadConfig);
        if self.other_files.drop_in.is_some() && !self.other_files.needs_no_drop_in {
            let offered = self.offer.servers().cloned().unwrap_or_default();
            self.drop_in.plan(drop_in, Action::WriteDropIn, view, plan, clock);
            self.ip_file.plan(offered, Action::WriteIpFile, view, plan, clock);
        }
    }

    pub fn config_read(&mut self, other_files: OtherFiles, clock: &mut Clock) {
        self.read_job.finish(clock.on_beat(SYNC_PERIOD), clock);
        self.other_files = other_files;
    }

    pub fn is_reading(&self) -> bool {
        self.read_job.is_running()
    }

    /// Whether Nomad may start, because waiting longer would not help.
    pub fn are_prepared(&self) -> bool {
        self.other_files.needs_no_drop_in || (self.drop_in.was_tried() && self.ip_file.was_tried())
    }

    pub fn are_settled(&self) -> bool {
        self.other_files.needs_no_drop_in
            || (self.drop_in.is_settled() && self.ip_file.is_settled())
    }

    pub fn are_written(&self) -> bool {
        self.problems().next().is_none() && self.are_prepared()
    }

    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let problems = self.drop_in.problem().into_iter().chain(self.ip_file.problem());
        problems.filter(|_| !self.other_files.needs_no_drop_in)
    }

    /// A file whose own `retry_join` is used in place of ours.
    pub fn shadowed_by(&self) -> Option<&str> {
        self.other_files.own_list_in.as_deref()
    }
}
