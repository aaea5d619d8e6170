//! The disk, and one process of rejoin.

use std::time::Duration;

use rejoin::servers::{Policy, Selector, ServerSet, Tracker};
use rejoin::target::nomad::{Action, Event, NomadReconciler, Options};
use rejoin::target::{Ration, Reconciler};

use super::cluster::Cluster;
use super::consul::Watch;
use super::{Ms, Setup, instant};

pub type AnyReconciler = Box<dyn Reconciler<Action = Action, Event = Event>>;
/// Makes the reconciler of each new process.
pub type Build = fn(Options) -> AnyReconciler;

pub fn real(options: Options) -> AnyReconciler {
    Box::new(NomadReconciler::new(options))
}

/// All that survives `kill -9`.
#[derive(Default)]
pub struct Disk {
    pub drop_in: Option<ServerSet>,
    pub ip_file: ServerSet,
    pub saved: ServerSet,
    pub last_restart: Option<Ms>,
    pub paused: bool,
    pub is_broken: bool,
}

impl Disk {
    pub fn new(setup: &Setup, cluster: &Cluster) -> Self {
        if setup.first_boot {
            return Self::default();
        }
        let list = cluster.live_set();
        Self { drop_in: Some(list.clone()), ip_file: list.clone(), saved: list, ..Self::default() }
    }

    pub fn has_a_list(&self) -> bool {
        self.drop_in.as_ref().is_some_and(|servers| !servers.is_empty())
    }
}

pub struct Daemon {
    pub watch: Watch,
    pub tracker: Tracker,
    pub reconciler: AnyReconciler,
    pub alarm: Ms,
    /// Which start of the client its pulses are connected to.
    pub connected_to: Option<u32>,
    pub has_seen_a_heartbeat: bool,
}

impl Daemon {
    pub fn start(setup: &Setup, disk: &Disk, build: Build, now: Ms) -> Self {
        let policy = Policy {
            selector: Selector { min_servers: setup.min_servers, ..Selector::new("nomad") },
            datacenters: Vec::new(),
            remove_after: Duration::from_millis(setup.remove_after),
        };
        let list = match &disk.drop_in {
            Some(written) if disk.saved.is_empty() => written,
            _ => &disk.saved,
        };
        let interval = setup.restart_min_interval;
        let not_before = disk.last_restart.zip(interval).map(|(at, gap)| instant(at + gap));
        let options = Options {
            splay: setup.splay.map(Duration::from_millis),
            restarts: Ration::new(interval.map(Duration::from_millis), not_before),
            avoid_hanging: false,
        };
        Self {
            watch: Watch::new(now),
            tracker: Tracker::new(policy, list.clone()),
            reconciler: build(options),
            alarm: now,
            connected_to: None,
            has_seen_a_heartbeat: false,
        }
    }
}
