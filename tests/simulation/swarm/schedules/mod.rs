//! What a seed stands for: the hosts, their config, and what happens to them.

mod formation;
mod rivals;
mod turnover;

use fastrand::Rng;
pub use formation::{Moment, Trap, formation};
pub use rivals::rivals;
pub use turnover::{amnesia, clone, crowd, outages, removal, replacement, split};

use super::changes::Change;
use super::docker::{Dockerd, Dockers, HostId};
use crate::harness::consul::Behaviour;
use crate::harness::timeline::Timeline;
use crate::harness::{Ms, SECOND};

pub type Story = fn(&mut Rng) -> Schedule;

/// The config, which is the same on every host of a role.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// The hosts before this one have `publish`.
    pub first_worker: HostId,
    /// It is absent without `bootstrap`.
    pub bootstrap_expect: Option<usize>,
    pub prune_after: Option<Ms>,
    pub dead_after: Ms,
    pub allow_leave: bool,
    pub restart: bool,
    pub splay: Ms,
    /// Reads are slow while hosts only wait, which makes the wait cheap to simulate.
    pub has_slow_waits: bool,
}

pub struct Schedule {
    pub setup: Setup,
    pub dockers: Dockers,
    pub changes: Timeline<Change>,
    pub traps: Vec<Trap>,
}

impl Schedule {
    fn new(hosts: usize, first_worker: HostId, rng: &mut Rng) -> Self {
        let setup = Setup {
            first_worker,
            bootstrap_expect: None,
            prune_after: None,
            dead_after: if rng.u8(..4) == 0 { 25 * SECOND } else { 10 * SECOND },
            allow_leave: rng.u8(..5) > 0,
            restart: rng.u8(..4) > 0,
            splay: if rng.u8(..4) == 0 { 3 * SECOND } else { 0 },
            has_slow_waits: false,
        };
        Self {
            setup,
            dockers: Dockers::new(hosts),
            changes: Timeline::default(),
            traps: Vec::new(),
        }
    }

    /// Docker runs from the start, and rejoin from some moment before `latest`.
    fn start(&mut self, host: HostId, latest: Ms, rng: &mut Rng) {
        self.dockers.machines[host].is_on = true;
        self.changes.add(rng.u64(..latest), Change::Rejoin(host, true));
    }

    fn spell(&mut self, (from, until): (Ms, Ms), begin: Change, end: Change) {
        self.changes.add(from, begin);
        self.changes.add(until, end);
    }

    /// A manager stays on, and its Docker answers on no port.
    fn lock_or_restart(&mut self, host: HostId, span: (Ms, Ms), rng: &mut Rng) {
        let state = rng
            .choice([Dockerd::Locked, Dockerd::Stopping, Dockerd::Stopped, Dockerd::Starting])
            .unwrap();
        self.spell(span, Change::Docker(host, state), Change::Docker(host, Dockerd::Running));
    }

    /// One of the faults that can happen in any story.
    fn add_fault(&mut self, host: HostId, span: (Ms, Ms), rng: &mut Rng) {
        use Change::*;
        let (from, until) = span;
        match rng.u8(..14) {
            0..2 => self.spell(span, Power(host, false), Power(host, true)),
            2..4 => self.spell(span, Rejoin(host, false), Rejoin(host, true)),
            4..6 => self.spell(span, Consul(Behaviour::any_fault(rng)), Consul(Behaviour::Sound)),
            6 => self.spell(span, BrokenDisk(host, true), BrokenDisk(host, false)),
            7 => self.spell(span, Paused(host, true), Paused(host, false)),
            8 => {
                self.changes.add(from, Docker(host, Dockerd::Stopping));
                self.spell(
                    (from.midpoint(until), until),
                    Docker(host, Dockerd::Stopped),
                    Docker(host, Dockerd::Running),
                )
            }
            9 => self.changes.add(from, HungDisk(host, until - from)),
            10 => self.changes.add(from, FreezeStream),
            11 => self.changes.add(from, Reconfigure(host)),
            12 => self.changes.add(from, LoseConsulKeys),
            _ => self.changes.add(from, LoseConsulState),
        }
    }
}

/// It begins in the first half of `length`, and ends within it.
fn random_span(length: Ms, rng: &mut Rng) -> (Ms, Ms) {
    let from = rng.u64(..length / 2);
    (from, from + rng.u64(1..length / 2))
}
