//! The disk, and one process of rejoin.

use std::time::Duration;

use rejoin::agents::nomad::logic::{Acls, Closing, ClusterRecord, Options};
use rejoin::engine::{Budget, SavedList, TargetSettings};
use rejoin::model::{Selector, ServerSet};

use super::Setup;
use super::cluster::Cluster;
use crate::harness::daemon::{Daemon, StateDisk};
use crate::harness::{Ms, instant};
use crate::nomad::sabotage::{Saboteur, Vice};

fn target(setup: &Setup, config_version: u32) -> TargetSettings {
    let service = format!("nomad-{config_version}");
    let selector = Selector { min_servers: setup.min_servers, ..Selector::new(&service) };
    let mut target = TargetSettings::new("nomad", "nomad", selector);
    target.policy.remove_after = Duration::from_millis(setup.remove_after);
    target
}

/// All that survives `kill -9`.
#[derive(Default)]
pub struct Disk {
    pub drop_in: Option<ServerSet>,
    pub ip_file: ServerSet,
    pub written_at: Option<Ms>,
    /// How often the config has been changed.
    pub config_version: u32,
    pub record: Option<ClusterRecord>,
    pub last_restart: Option<Ms>,
    pub state: StateDisk,
}

impl Disk {
    pub fn new(setup: &Setup, cluster: &Cluster) -> Self {
        if setup.first_boot {
            return Self::default();
        }
        let list = cluster.live_set();
        let state = StateDisk {
            saved_list: Some(SavedList {
                servers: list.clone(),
                selection: Some(target(setup, 0).policy.selection_id()),
            }),
            ..StateDisk::default()
        };
        Self { drop_in: Some(list.clone()), ip_file: list, state, ..Self::default() }
    }

    pub fn has_a_list(&self) -> bool {
        self.drop_in.as_ref().is_some_and(|servers| !servers.is_empty())
    }
}

pub struct Rejoin {
    pub daemon: Daemon<Saboteur>,
    /// Which start of the client its health checks are connected to.
    pub connected_to: Option<u32>,
    pub has_seen_a_heartbeat: bool,
    pub has_read_the_index: bool,
}

impl Rejoin {
    pub fn start(setup: &Setup, disk: &Disk, vice: Option<Vice>, now: Ms) -> Self {
        let target = target(setup, disk.config_version);
        let interval = setup.restart_min_interval;
        let not_before = disk.last_restart.zip(interval).map(|(at, gap)| instant(at + gap));
        let options = Options {
            splay: setup.splay.map(Duration::from_millis),
            restarts: Budget { min_interval: interval.map(Duration::from_millis), not_before },
            selection: target.policy.selection_id(),
            record: disk.record.clone(),
            acls: if setup.acls { Acls::On } else { Acls::Off },
            closing: if setup.can_close { Closing::Possible } else { Closing::TurnedOff },
            fallback: Vec::from_iter(
                setup.has_fallback.then(|| "nomad.test:4647".parse().unwrap()),
            ),
            ..Options::default()
        };
        let leftovers =
            disk.state.leftovers(disk.drop_in.clone().unwrap_or_default(), disk.written_at);
        let daemon = Daemon::start(target, Saboteur::new(options, vice), leftovers, now);
        Self { daemon, connected_to: None, has_seen_a_heartbeat: false, has_read_the_index: false }
    }
}
