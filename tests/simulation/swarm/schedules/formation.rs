//! Three managers with `bootstrap` and two workers boot from nothing, in any order.

use fastrand::Rng;

use super::{Change, Schedule, random_span};
use crate::harness::consul::Behaviour;
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{Ms, SECOND};
use crate::swarm::docker::HostId;

/// Each lasts a few milliseconds, so a fault at a random time would seldom hit it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Roster,
    Intent,
    Init,
    Publish,
    Join,
}

/// A fault that waits for a host to ask for something.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub moment: Moment,
    /// How many such moments it lets pass.
    pub skips: u8,
    /// Decides the fault, whatever the hosts have done until then.
    pub seed: u64,
}

impl Trap {
    /// The fault comes before the call arrives, before its reply does, or soon after that.
    pub fn spring(self, host: HostId, changes: &mut Timeline<Change>, now: Ms) {
        use Change::*;
        let rng = &mut Rng::with_seed(self.seed);
        let from = now + (0..rng.u8(..4)).map(|_| delay(rng)).sum::<Ms>();
        // The longest outlast a turn, so that another host goes on.
        let longest = if rng.u8(..10) == 0 { 45 * SECOND } else { 3 * SECOND };
        let (begin, end) = match rng.u8(..16) {
            0..6 => (Rejoin(host, false), Rejoin(host, true)),
            6..12 => (Power(host, false), Power(host, true)),
            12 => (Consul(Behaviour::Frozen), Consul(Behaviour::Sound)),
            13 => (Consul(Behaviour::Failing), Consul(Behaviour::Sound)),
            14 => return changes.add(from, LoseConsulKeys),
            _ => return changes.add(from, LoseConsulState),
        };
        changes.add(from, begin);
        changes.add(from + rng.u64(1..longest), end);
    }
}

pub fn formation(rng: &mut Rng) -> Schedule {
    use Moment::*;
    let mut schedule = Schedule::new(5, 3, rng);
    schedule.setup.bootstrap_expect = Some(3);
    schedule.setup.has_slow_waits = rng.u8(..20) > 0;
    // Managers that boot together race for the turn.
    let latest = rng.choice([1, SECOND, 12 * SECOND]).unwrap();
    for host in 0..5 {
        let is_late = host >= 3 && rng.bool();
        let boot = if is_late { rng.u64(8 * SECOND..14 * SECOND) } else { rng.u64(..latest) };
        schedule.changes.add(boot, Change::Power(host, true));
    }
    for _ in 0..rng.u8(1..3) {
        let moment = rng.choice([Roster, Intent, Init, Publish, Publish, Join]).unwrap();
        // Each host writes to the roster several times before it asks for the turn.
        let most = if moment == Roster { 30 } else { 4 };
        let skips = if moment == Init || rng.bool() { 0 } else { rng.u8(..most) };
        schedule.traps.push(Trap { moment, skips, seed: rng.u64(..) });
    }
    if rng.u8(..3) == 0 {
        let (from, until) = random_span(28 * SECOND, rng);
        schedule.add_fault(rng.usize(..5), (from, from + (until - from) / 2 + 1), rng);
    }
    schedule
}
