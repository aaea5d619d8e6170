//! Races that random schedules seldom reach. Each story asserts that its race occurred.

use fastrand::Rng;
use rejoin::agents::template::logic::{Action, Event, InstallAction, InstallEvent, Options};

use super::{Change, Message, World};
use crate::harness::daemon::ProductRng;
use crate::harness::schedules::assert_race_occurs;
use crate::harness::{MINUTE, SECOND};

fn is_a_read(message: &Message) -> bool {
    matches!(
        message,
        Message::Call(_, Action::Install(InstallAction::ReadFile))
            | Message::Reply(_, Event::Install(InstallEvent::FileRead(_)))
    )
}

#[test]
fn a_reload_that_ends_before_the_file_is_read_does_not_hide_a_later_write() {
    assert_race_occurs(10, |seed| {
        let mut world = World {
            rng: Rng::with_seed(seed),
            product_rng: ProductRng::of_seed(seed),
            options: Options { has_reload: true, ..Options::default() },
            port: 80,
            ..World::default()
        };
        world.apply(Change::List(0));
        world.apply(Change::StartRejoin);
        world.converge().unwrap();
        let (old, reloads) = (world.file.clone(), world.log.reloads);
        world.apply(Change::List(1));
        while world.file == old || !world.messages.any(is_a_read) {
            assert!(world.now < 2 * MINUTE, "the new file was never read");
            world.run_until(world.now + 1).unwrap();
        }
        world.messages.reschedule(world.now + 5 * SECOND, is_a_read);
        world.run_until(world.now + 4 * SECOND).unwrap();
        let is_race = world.log.reloads > reloads && !world.is_reloading;
        world.apply(Change::KillRejoin);
        // A process that could save no record had the agent load the old list, put the new one
        // back, and was killed before its reload.
        (world.loaded, world.modified) = (old, world.now);
        world.apply(Change::StartRejoin);
        world.converge().unwrap();
        is_race
    });
}
