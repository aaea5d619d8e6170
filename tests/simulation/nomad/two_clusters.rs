//! Two clusters come and go under one service name, and either may take the client.

use fastrand::Rng;
use rejoin::model::{Health, Reason};

use super::model::Setup;
use super::model::cluster::{Liveness, Side};
use super::model::faults::Change;
use super::model::world::{Log, World};
use super::sabotage::Vice;
use crate::harness::schedules::{assert_share, run_all};
use crate::harness::{Checked, MINUTE, Rule, SECOND, Violation, require};

fn start(side: Side) -> Change {
    Change::Cluster(side, Liveness::Up, Some(Health::Passing))
}

fn stop(side: Side, rng: &mut Rng) -> Change {
    let death = if rng.bool() { Liveness::Refusing } else { Liveness::BlackHole };
    Change::Cluster(side, death, rng.bool().then_some(Health::Critical))
}

pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
    let rng = &mut Rng::with_seed(seed);
    let setup = Setup {
        servers: rng.usize(1..=3),
        second_servers: rng.u8(1..=3),
        second_takes_clients: true,
        acls: rng.bool(),
        can_close: rng.bool(),
        remove_after: 3 * SECOND,
        restart_min_interval: Some(MINUTE),
        ..Setup::default()
    };
    let mut world = World::with_vice(setup, seed, vice);
    world.is_traced = is_traced;
    for _ in 0..rng.u8(3..10) {
        let longest = if rng.bool() { 2 * SECOND } else { MINUTE };
        world.run_for(rng.u64(..longest))?;
        let side = if rng.bool() { Side::First } else { Side::Second };
        let pause = rng.u64(..5 * SECOND);
        match rng.u8(..10) {
            0..4 => world.apply(start(side)),
            4..7 => world.apply(stop(side, rng)),
            7 => world.play(vec![(0, Change::KillRejoin), (pause, Change::StartRejoin)])?,
            8 => world.play(vec![(0, Change::StopAgent), (pause, Change::StartAgent)])?,
            _ => world.adopt()?,
        }
    }
    world.apply(start(if rng.bool() { Side::First } else { Side::Second }));
    settle(&mut world)?;
    if !world.state().is_ready() || !world.status().unwrap().offers.is_empty() {
        // What rejoin asks for must end the matter.
        if world.status().unwrap().offers.len() > 1 {
            world.apply(stop(Side::Second, rng));
            settle(&mut world)?;
        }
        world.adopt()?;
        settle(&mut world)?;
        require(
            world.state().is_ready(),
            Rule::Converges,
            "adopting did not help",
            world.elapsed(),
        )?;
    }
    Ok(world.log)
}

/// Runs until the host has been joined, or has asked for `rejoin adopt`, for half a minute.
fn settle(world: &mut World) -> Checked {
    let (began, mut since) = (world.now, world.now);
    while world.now < since + 30 * SECOND {
        world.run_for(SECOND)?;
        let asks = [Reason::UnknownCluster, Reason::WrongCluster]
            .into_iter()
            .any(|reason| world.problem(reason).is_some_and(|it| it.hint.contains("rejoin adopt")));
        let has_offer = !world.status().unwrap().offers.is_empty();
        if !(world.state().is_ready() || (asks && has_offer)) {
            since = world.now;
        }
        let what = "neither joined nor asked for adopt";
        require(world.now < began + 6 * MINUTE, Rule::Converges, what, world.elapsed())?;
    }
    Ok(())
}

#[test]
fn every_schedule_keeps_every_rule() {
    let results = run_all(400, |seed, is_traced| {
        run_seed(seed, None, is_traced).map(|log| [log.pushes.len(), log.adoptions.len()])
    });
    assert_share(results.iter().map(|[pushes, _]| *pushes > 0), 10, "a push");
    assert_share(results.iter().map(|[_, adoptions]| *adoptions > 0), 20, "an adoption");
}
