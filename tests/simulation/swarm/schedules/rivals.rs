//! Two swarms want one name, and two workers must choose between them.

use fastrand::Rng;

use super::{Change, Schedule, random_span};
use crate::harness::{Ms, SECOND};
use crate::swarm::docker::HostId;

const MANAGERS: [HostId; 2] = [0, 1];
const STRAY: HostId = 2;
const WORKERS: [HostId; 2] = [3, 4];
const LENGTH: Ms = 80 * SECOND;

pub fn rivals(rng: &mut Rng) -> Schedule {
    use Change::*;
    let mut schedule = Schedule::new(5, WORKERS[0], rng);
    let swarm = schedule.dockers.init(&MANAGERS);
    schedule.dockers.init(&[STRAY]);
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
            17 => schedule.changes.add(from, Adopt(rng.usize(..=STRAY))),
            16 => schedule.changes.add(from, Remove(WORKERS[0])),
            _ => schedule.add_fault(rng.usize(..5), span, rng),
        }
    }
    schedule
}
