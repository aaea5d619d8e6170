//! One swarm with `bootstrap`, whose hosts come and go.

use fastrand::Rng;

use super::{Change, Schedule, random_span};
use crate::harness::consul::Behaviour;
use crate::harness::{Ms, SECOND};
use crate::swarm::docker::HostId;

const MANAGERS: [HostId; 3] = [0, 1, 2];
const NEW_MANAGERS: [HostId; 3] = [3, 4, 5];
const WORKER: HostId = 6;
const CLONE: HostId = 7;
const HOSTS: [HostId; 4] = [0, 1, 2, WORKER];
const LENGTH: Ms = 50 * SECOND;

fn running_swarm(prunes: bool, rng: &mut Rng) -> Schedule {
    let mut schedule = Schedule::new(8, WORKER, rng);
    schedule.setup.bootstrap_expect = Some(3);
    schedule.setup.prune_after = prunes.then_some(10 * SECOND);
    let swarm = schedule.dockers.init(&MANAGERS);
    schedule.dockers.join(WORKER, swarm, false);
    HOSTS.into_iter().for_each(|host| schedule.start(host, SECOND, rng));
    for _ in 0..rng.u8(..4) {
        schedule.add_fault(rng.choice(HOSTS).unwrap(), random_span(LENGTH, rng), rng);
    }
    schedule
}

/// Hosts are off for about `prune_after` or longer, or only look it.
pub fn outages(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(true, rng);
    for _ in 0..rng.u8(1..3) {
        let (host, from) = (rng.choice(HOSTS).unwrap(), rng.u64(..10 * SECOND));
        let span = (from, from + rng.u64(12 * SECOND..35 * SECOND));
        match rng.u8(..6) {
            0 => schedule.spell(span, Change::CutOff(host, true), Change::CutOff(host, false)),
            1 if host != WORKER => schedule.lock_or_restart(host, span, rng),
            _ => schedule.spell(span, Change::Power(host, false), Change::Power(host, true)),
        }
    }
    schedule
}

/// Consul loses everything while all managers are off, and fewer new ones boot than a swarm needs.
pub fn amnesia(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(false, rng);
    let from = rng.u64(..15 * SECOND);
    let span = (from, from + rng.u64(20 * SECOND..70 * SECOND));
    for host in MANAGERS {
        schedule.spell(span, Change::Power(host, false), Change::Power(host, true));
    }
    let wiped_at = from + rng.u64(..5 * SECOND);
    schedule.changes.add(wiped_at, Change::LoseConsulState);
    for host in &NEW_MANAGERS[..rng.usize(1..=2)] {
        let boot = wiped_at + rng.u64(1..5 * SECOND);
        schedule.changes.add(boot, Change::Power(*host, true));
        // A process that starts again must not count as a further host.
        for _ in 0..rng.u8(..3) {
            schedule.changes.add(boot + rng.u64(..15 * SECOND), Change::Reconfigure(*host));
        }
    }
    schedule
}

/// Enough new managers for a swarm boot together, while Consul shows that there is one.
pub fn crowd(rng: &mut Rng) -> Schedule {
    let mut schedule = Schedule::new(8, WORKER, rng);
    schedule.setup.bootstrap_expect = Some(3);
    schedule.dockers.init(&MANAGERS[..1]);
    schedule.start(MANAGERS[0], SECOND, rng);
    let from = rng.u64(15 * SECOND..20 * SECOND);
    let span = (from, from + rng.u64(1..30 * SECOND));
    schedule.spell(span, Change::Power(MANAGERS[0], false), Change::Power(MANAGERS[0], true));
    NEW_MANAGERS.into_iter().for_each(|host| schedule.changes.add(from, Change::Power(host, true)));
    schedule
}

/// An operator removes a node, perhaps while it is off.
pub fn removal(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(rng.bool(), rng);
    let (host, from) = (rng.choice([MANAGERS[0], WORKER]).unwrap(), rng.u64(..10 * SECOND));
    let until = from + rng.u64(1..25 * SECOND);
    if rng.bool() {
        schedule.spell((from, until), Change::Power(host, false), Change::Power(host, true));
    }
    schedule.changes.add(rng.u64(from..until), Change::Remove(host));
    // It gets the time to do what it must not.
    schedule.changes.add(until + 10 * SECOND, Change::Rejoin(host, true));
    schedule
}

/// Every manager is replaced while the worker is off.
pub fn replacement(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(rng.u8(..4) == 0, rng);
    let from = rng.u64(..5 * SECOND);
    schedule.changes.add(from, Change::Power(WORKER, false));
    let (old, new) = (&MANAGERS, &NEW_MANAGERS);
    schedule.changes.add(from, Change::Replace { old, new, then_start: WORKER });
    schedule
}

/// An operator forces a new cluster on a manager that is only cut off.
pub fn split(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(false, rng);
    let (host, from) = (rng.choice(MANAGERS).unwrap(), rng.u64(..15 * SECOND));
    let forced_at = from + rng.u64(1..8 * SECOND);
    schedule.changes.add(from, Change::CutOff(host, true));
    schedule.spell(
        (forced_at, forced_at + 1),
        Change::ForceNewCluster(host),
        Change::EndSplit(host),
    );
    if rng.bool() {
        // The keys are back in reach before a watch has noticed.
        let from = forced_at + rng.u64(..8 * SECOND);
        let span = (from, from + rng.u64(1..6 * SECOND));
        schedule.spell(span, Change::Consul(Behaviour::Failing), Change::Consul(Behaviour::Sound));
        schedule.changes.add(rng.u64(span.0..span.1), Change::Reconfigure(host));
    }
    schedule
}

pub fn clone(rng: &mut Rng) -> Schedule {
    let mut schedule = running_swarm(false, rng);
    schedule.changes.add(rng.u64(..10 * SECOND), Change::Clone { from: WORKER, to: CLONE });
    schedule
}
