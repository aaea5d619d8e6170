//! Two swarms want one name, and two workers must choose between them.

use fastrand::Rng;
use rejoin::model::time::millis;

use super::{Change, Schedule, random_span};
use crate::harness::{MINUTE, Ms, SECOND};
use crate::swarm::docker::{HostId, wall_time};

const MANAGERS: [HostId; 2] = [0, 1];
const STRAY: HostId = 2;
const WORKERS: [HostId; 2] = [3, 4];
const LENGTH: Ms = 80 * SECOND;

pub fn rivals(rng: &mut Rng) -> Schedule {
    use Change::*;
    let mut schedule = Schedule::new(5, WORKERS[0], rng);
    let swarm = schedule.dockers.init(&MANAGERS, wall_time(0));
    let stray_age = if rng.bool() { 60 * MINUTE } else { 0 };
    schedule.dockers.init(&[STRAY], wall_time(0) - millis(stray_age));
    schedule.dockers.join(WORKERS[0], swarm, false);
    MANAGERS.into_iter().chain(WORKERS).for_each(|host| schedule.start(host, SECOND, rng));
    // Now and then the stray swarm races for the name, or first looks when the owner is away.
    let latest = rng.choice([SECOND, 10 * SECOND, 10 * SECOND, LENGTH / 2]).unwrap();
    schedule.start(STRAY, latest, rng);
    for _ in 0..rng.u8(2..6) {
        let span = random_span(LENGTH, rng);
        let (from, _) = span;
        let mut on_managers = |change: fn(HostId, bool) -> Change| {
            for host in MANAGERS {
                schedule.spell(span, change(host, false), change(host, true));
            }
        };
        match rng.u8(..28) {
            0..3 => on_managers(Power),
            3..5 => on_managers(Rejoin),
            5..9 => {
                MANAGERS.into_iter().for_each(|host| schedule.lock_or_restart(host, span, rng));
                if rng.bool() {
                    schedule.changes.add(from, HandOver(STRAY));
                }
            }
            9 => schedule.spell((0, from), JoinsStick(true), JoinsStick(false)),
            10..13 => schedule.changes.add(from, RecreateSwarm(&MANAGERS)),
            13 => schedule.changes.add(from, RecreateSwarm(&[STRAY])),
            14 => schedule.changes.add(from, RotateToken(MANAGERS[0])),
            15 => schedule.changes.add(from, HandOver(rng.usize(..=STRAY))),
            16 => schedule.changes.add(from, Remove(WORKERS[0])),
            _ => schedule.add_fault(rng.usize(..5), span, rng),
        }
    }
    schedule
}

/// A swarm is created while the owner is off. The owner comes back while that swarm's rejoin is not
/// looking, and then goes off again.
pub fn comeback(rng: &mut Rng) -> Schedule {
    use Change::*;
    let mut schedule = Schedule::new(3, 3, rng);
    schedule.dockers.init(&MANAGERS, wall_time(0));
    (0..=STRAY).for_each(|host| schedule.start(host, SECOND, rng));
    let mut now = 0;
    let [off, created, unwatched, back, off_again, watched, end] =
        [5, 0, 0, 0, 15, 0, 35].map(|least| {
            now += least * SECOND + rng.u64(1..8 * SECOND);
            now
        });
    for host in MANAGERS {
        schedule.spell((off, back), Power(host, false), Power(host, true));
        schedule.spell((off_again, end), Power(host, false), Power(host, true));
    }
    schedule.changes.add(created, RecreateSwarm(&[STRAY]));
    schedule.spell((unwatched, watched), Rejoin(STRAY, false), Rejoin(STRAY, true));
    schedule
}
