//! What can happen to the hosts, and the schedule that a seed stands for.

use fastrand::Rng;

use super::docker::HostId;
use crate::harness::consul::Behaviour;
use crate::harness::timeline::Timeline;
use crate::harness::{Ms, SECOND};

/// The first swarm's managers, a stray swarm's only manager, and the workers.
pub const MANAGERS: [HostId; 2] = [0, 1];
pub const STRAY: HostId = 2;
pub const WORKERS: [HostId; 2] = [3, 4];
pub const HOSTS: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// The machine stops or starts, and rejoin with it.
    Power(HostId, bool),
    /// Only rejoin is killed or started.
    Rejoin(HostId, bool),
    /// The managers leave their swarm, and make a new one at the same addresses.
    RecreateSwarm,
    RotateToken,
    /// Joins hang in `pending`.
    JoinsStick(bool),
    Consul(Behaviour),
    LoseConsulState,
    /// A registration's check runs out, unless it has been renewed since.
    ExpireCheck(HostId),
    BrokenDisk(HostId, bool),
    /// Work on files hangs for this long.
    HungDisk(HostId, Ms),
    FreezeStream,
    /// A reload of the config, which starts the target afresh.
    Reconfigure(HostId),
    Paused(HostId, bool),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub allow_leave: bool,
    pub remove_after: Ms,
    pub splay: Ms,
}

impl Setup {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            allow_leave: rng.u8(..5) > 0,
            remove_after: if rng.u8(..4) == 0 { 30 * SECOND } else { 3 * SECOND },
            splay: if rng.u8(..4) == 0 { 3 * SECOND } else { 0 },
        }
    }
}

/// Every fault has ended by `length`.
pub fn random_changes(rng: &mut Rng, length: Ms) -> Timeline<Change> {
    use Change::*;
    let mut changes = Timeline::default();
    for host in 0..HOSTS {
        // Now and then the stray swarm races for the name.
        let latest = if host == STRAY && rng.u8(..4) > 0 { 10 * SECOND } else { SECOND };
        changes.add(rng.u64(..latest), Rejoin(host, true));
    }
    for _ in 0..rng.u8(2..7) {
        let from = rng.u64(..length / 2);
        let until = from + rng.u64(1..length / 2);
        let (any, worker) = (rng.usize(..HOSTS), WORKERS[rng.usize(..WORKERS.len())]);
        let mut spell = |begin, end| {
            changes.add(from, begin);
            changes.add(until, end);
        };
        match rng.u8(..23) {
            0..3 => MANAGERS.iter().for_each(|host| spell(Power(*host, false), Power(*host, true))),
            3..6 => {
                MANAGERS.iter().for_each(|host| spell(Rejoin(*host, false), Rejoin(*host, true)))
            }
            6..8 => spell(Power(any, false), Power(any, true)),
            8..10 => spell(Rejoin(any, false), Rejoin(any, true)),
            10..12 => spell(Consul(Behaviour::any_fault(rng)), Consul(Behaviour::Sound)),
            12 => spell(BrokenDisk(any, true), BrokenDisk(any, false)),
            13 => spell(Paused(worker, true), Paused(worker, false)),
            14..16 => {
                changes.add(0, JoinsStick(true));
                changes.add(from, JoinsStick(false));
            }
            16..18 => changes.add(from, RecreateSwarm),
            18 => changes.add(from, RotateToken),
            19 => changes.add(from, HungDisk(any, until - from)),
            20 => changes.add(from, FreezeStream),
            21 => spell(Reconfigure(any), Reconfigure(worker)),
            _ => changes.add(from, LoseConsulState),
        }
    }
    changes
}
