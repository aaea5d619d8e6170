//! rejoin on one host: its process, and its files.

use std::collections::BTreeMap;

use rejoin::agents::swarm::logic::NodeHistory;
use rejoin::agents::swarm::manager::logic as manager;
use rejoin::agents::swarm::worker::logic as worker;
use rejoin::engine::{Budget, SecretSource, TargetSettings};
use rejoin::model::time::millis;
use rejoin::model::{Problem, Reason, Selector, ServerSet, State};

use super::docker::HostId;
use super::saboteur::{Role, Saboteur};
use super::schedules::Setup;
use super::vices::Vice;
use crate::harness::daemon::{Daemon, StateDisk};
use crate::harness::{MINUTE, Ms, instant};

pub const SERVICE: &str = "swarm-manager";
pub const TOKEN_KEY: &str = "rejoin/swarm-manager/worker-token";
/// Between two leaves, and between two restarts.
const MIN_INTERVAL: Ms = MINUTE;

#[derive(Default)]
pub struct Host {
    pub daemon: Option<Daemon<Saboteur>>,
    pub disk: StateDisk,
    pub history: Option<NodeHistory>,
    pub last_leave: Option<Ms>,
    pub last_restart: Option<Ms>,
    /// When each of its passing checks runs out.
    pub checks: BTreeMap<String, Ms>,
    /// It is off for good.
    pub is_retired: bool,
}

fn budget(is_allowed: bool, last: Option<Ms>) -> Budget {
    let not_before = last.map(|at| instant(at + MIN_INTERVAL));
    Budget { min_interval: is_allowed.then_some(millis(MIN_INTERVAL)), not_before }
}

impl Host {
    pub fn start(&mut self, id: HostId, setup: Setup, vice: Option<Vice>, now: Ms) {
        let setup = vice.map_or(setup, |vice| vice.misread(setup));
        let mut target = TargetSettings::new("swarm", "swarm", Selector::new(SERVICE));
        target.splay = Some(millis(setup.splay));
        let (history, dead_after) = (self.history.clone(), millis(setup.dead_after));
        let role = if id >= setup.first_worker {
            let options = worker::Options {
                token: SecretSource::Key(TOKEN_KEY.into()),
                dead_after,
                leaves: budget(setup.allow_leave, self.last_leave),
                restarts: budget(setup.restart, self.last_restart),
                history,
            };
            Role::Worker(worker::WorkerReconciler::new(&target, options).into())
        } else {
            let options = manager::Options {
                token_key: TOKEN_KEY.into(),
                guarded_keys: vec![manager::TokenKey {
                    name: TOKEN_KEY.into(),
                    role: "worker",
                    is_needed: true,
                }],
                prune_after: setup.prune_after.map(millis),
                bootstrap_expect: setup.bootstrap_expect,
                history,
            };
            Role::Manager(manager::ManagerReconciler::new(&target, options).into())
        };
        let leftovers = self.disk.leftovers(ServerSet::default(), None);
        self.daemon = Some(Daemon::start(target, Saboteur::new(role, vice), leftovers, now));
    }

    /// rejoin runs, and is not paused.
    pub fn may_act(&self) -> bool {
        self.daemon.is_some() && !self.disk.is_paused
    }

    pub fn state(&self) -> State {
        self.daemon.as_ref().map_or(State::Unknown, |daemon| daemon.status.state)
    }

    pub fn problems(&self) -> &[Problem] {
        self.daemon.as_ref().map_or(&[], |daemon| &daemon.status.problems)
    }

    pub fn reports(&self, reason: Reason) -> bool {
        self.problems().iter().any(|problem| problem.reason == reason)
    }

    /// Whether `rejoin adopt` would find something to accept.
    pub fn offer(&self) -> Option<String> {
        Some(self.daemon.as_ref()?.status.offers.first()?.id.clone())
    }
}
