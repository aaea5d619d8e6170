//! Races that random schedules seldom reach. Each story holds back a call or a reply to bring its
//! race about, and asserts that it occurred.

use rejoin::agents::swarm::logic::{Action, Event, records};
use rejoin::consul::KvWrite;
use rejoin::model::{Health, Reason};

use super::changes::Change::{self, *};
use super::docker::{Dockerd, Dockers, HostId, SwarmId};
use super::executor::{SLOWEST_READ, Step};
use super::host::SERVICE;
use super::schedules::{Schedule, Setup};
use super::world::{Message, World};
use crate::harness::consul::Behaviour;
use crate::harness::timeline::Timeline;
use crate::harness::{MINUTE, Ms, SECOND};

const WORKER: HostId = 3;

/// Three hosts for managers and two for workers, all off. Each of `swarms` has the managers of a
/// swarm.
fn world(bootstrap: bool, swarms: &[&[HostId]]) -> World {
    let setup = Setup {
        first_worker: WORKER,
        bootstrap_expect: bootstrap.then_some(3),
        dead_after: 10 * SECOND,
        allow_leave: true,
        ..Setup::default()
    };
    let mut dockers = Dockers::new(5);
    for managers in swarms {
        dockers.init(managers);
    }
    let schedule = Schedule { setup, dockers, changes: Timeline::default(), traps: Vec::new() };
    World::new(|_| schedule, 1, std::env::var_os("SIMULATION_SEED").is_some())
}

impl World {
    fn play(&mut self, changes: &[Change], then_wait: Ms) {
        changes.iter().for_each(|change| self.apply(*change));
        self.run_until(self.now + then_wait).unwrap();
    }

    #[track_caller]
    fn wait_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let end = self.now + 2 * MINUTE;
        while !condition(self) {
            assert!(self.now < end, "the story never got this far");
            self.run_until(self.now + 1).unwrap();
        }
    }

    /// Waits for such a message, and has it arrive `span` later.
    #[track_caller]
    fn hold(&mut self, span: Ms, is_it: impl Fn(&Message) -> bool) {
        let is_it = |(_, message): &(HostId, Message)| is_it(message);
        self.wait_until(|world| world.messages.any(is_it));
        self.messages.reschedule(self.now + span, is_it);
    }

    #[track_caller]
    fn hold_workers_read(&mut self) {
        self.wait_until(|world| world.messages.any(is_workers_read));
        self.messages.reschedule(self.now + SLOWEST_READ, is_workers_read);
    }

    fn has_key(&self, key: &str) -> bool {
        self.consul.data().keys.contains_key(key)
    }

    fn is_named(&self, swarm: SwarmId) -> bool {
        self.facts.owner == Some(swarm) && self.has_key(&records::cluster_key(SERVICE))
    }

    fn assert_one_whole_swarm(mut self) {
        (0..5).for_each(|host| self.apply(Power(host, true)));
        let log = self.finish().unwrap();
        assert_eq!((log.swarms.len(), log.members), (1, (3, 2)));
    }
}

fn call(message: &Message) -> Option<&Action> {
    let Message::Call(_, Step::Begin(action)) = message else { return None };
    Some(action)
}

#[test]
fn an_owner_that_was_read_while_docker_hung_is_remembered() {
    let mut world = world(false, &[&[0], &[1]]);
    world.play(&[Power(0, true)], 10 * SECOND);
    world.play(&[Power(0, false)], 15 * SECOND);
    assert!(world.is_named(0));
    world.apply(Power(1, true));
    world.hold(6 * SECOND, |message| matches!(message, Message::Reply(_, Event::SwarmRead(Ok(_)))));
    world.play(&[Docker(1, Dockerd::Stopped)], 6 * SECOND - 1);
    assert!(world.hosts[1].reports(Reason::AgentUnreachable));
    world.play(&[LoseConsulKeys], SECOND);
    world.play(&[Docker(1, Dockerd::Running)], 30 * SECOND);
    assert!(!world.is_named(1) && world.hosts[1].reports(Reason::WrongCluster));
}

#[test]
fn a_write_to_the_roster_that_crosses_a_loss_of_consuls_state_gives_nobody_a_second_turn() {
    let mut world = world(true, &[]);
    world.play(&[Power(0, true), Power(1, true), Power(2, true)], 0);
    world.hold(2 * SECOND, |message| match call(message) {
        Some(Action::WriteRoster(KvWrite::Overwrite { value, .. })) => {
            records::decode::<records::RosterEntry>(value).is_some_and(|it| it.holder.is_some())
        }
        _ => false,
    });
    world.apply(LoseConsulState);
    world.assert_one_whole_swarm();
}

/// No manager ever published the removal, so nothing can tell the node of it.
#[test]
fn a_leave_may_cross_a_handover_to_the_swarm_that_removed_the_node() {
    let mut world = world(false, &[&[0], &[1]]);
    world.dockers.join(WORKER, 0, false);
    world.play(&[Power(0, true), Rejoin(0, false), Remove(WORKER), Power(0, false)], 0);
    assert_eq!(world.dockers.removed.len(), 1);
    world.play(&[Power(1, true), Power(WORKER, true)], 0);
    world.hold(3 * SECOND, |it| matches!(it, Message::Call(_, Step::Leave(_))));
    world.play(&[Power(0, true), HandOver(0)], 3 * SECOND);
    assert_eq!((world.log.leaves, world.log.leaves_across_a_handover), (1, 1));
    assert_eq!(world.finish().unwrap().members, (1, 1));
}

#[test]
fn a_handover_ends_the_wait_of_two_swarms_that_yield_to_each_other() {
    let mut world = world(false, &[&[0], &[1]]);
    world.play(&[Power(1, true)], 10 * SECOND);
    world.play(&[Power(0, true)], 10 * SECOND);
    // Host 0 cannot save that it got the name, so each host remembers the other as the owner.
    world.play(&[BrokenDisk(0, true), HandOver(0)], 10 * SECOND);
    assert!(world.is_named(0));
    world.play(&[Rejoin(0, false), Rejoin(1, false), LoseConsulState, BrokenDisk(0, false)], 0);
    world.play(&[Rejoin(0, true), Rejoin(1, true)], MINUTE);
    assert!(world.hosts[..2].iter().all(|host| host.offer().is_some()));
    assert!(!world.has_key(&records::cluster_key(SERVICE)));
    world.play(&[HandOver(0)], 10 * SECOND);
    assert!(world.is_named(0));
    world.finish().unwrap();
}

#[test]
fn a_handover_counts_only_once_even_if_the_host_crashes_as_it_takes_the_name() {
    let mut world = world(false, &[&[0], &[1]]);
    world.play(&[Power(0, true)], 10 * SECOND);
    world.play(&[Power(1, true), HandOver(1)], 0);
    world.wait_until(|world| world.is_named(1));
    world.play(&[Power(1, false)], 15 * SECOND);
    world.adopt(0).unwrap();
    world.wait_until(|world| world.is_named(0));
    world.play(&[Power(1, true)], 15 * SECOND);
    assert!(world.is_named(0) && world.hosts[1].reports(Reason::WrongCluster));
}

#[test]
fn a_handover_counts_only_once_even_if_consul_loses_the_claim_before_it_is_read_back() {
    let mut world = world(false, &[&[0], &[1]]);
    world.play(&[Power(0, true)], 10 * SECOND);
    world.play(&[Power(1, true), HandOver(1)], 0);
    world.wait_until(|world| world.is_named(1));
    world.hold(4 * SECOND, |message| matches!(message, Message::Reply(_, Event::KeysWritten(_))));
    world.apply(LoseConsulState);
    world.wait_until(|world| world.is_named(0));
    world.play(&[], 15 * SECOND);
    assert!(world.is_named(0) && world.hosts[1].reports(Reason::WrongCluster));
}

/// Their watches still show a removed manager, which looks like a second leader.
#[test]
fn managers_in_doubt_claim_the_name_again_when_consul_loses_it() {
    let mut world = world(true, &[&[0, 1, 2]]);
    world.play(&[Power(0, true), Power(1, true), Power(2, true)], 15 * SECOND);
    world.play(&[Remove(2), Power(2, false)], 3 * SECOND);
    let listed = world.consul.data().instances.values();
    assert_eq!(listed.filter(|it| it.health == Health::Passing).count(), 3);
    assert_eq!(world.dockers.raft_members(0).count(), 2);
    world.play(&[LoseConsulState], 6 * SECOND);
    assert!(world.is_named(0));
    assert_eq!(world.finish().unwrap().members, (2, 0));
}

#[test]
fn a_worker_joins_again_if_its_join_finishes_as_it_is_cleared() {
    let mut world = world(false, &[&[0]]);
    let ends_the_join =
        |message: &Message| matches!(message, Message::Call(_, Step::EndJoin { .. }));
    world.play(&[Power(0, true), Power(WORKER, true)], 0);
    world.hold(MINUTE, ends_the_join);
    world.play(&[Rejoin(WORKER, false), Rejoin(WORKER, true)], 0);
    world.hold(100, |message| matches!(message, Message::Call(_, Step::Leave(_))));
    world.hold(0, ends_the_join);
    world.play(&[], 100);
    let log = world.finish().unwrap();
    assert_eq!((log.cleared_finished_joins, log.members), (1, (1, 1)));
}

#[test]
fn two_hosts_create_no_swarm_if_consul_loses_its_keys_while_the_founder_is_away() {
    let mut world = world(true, &[]);
    world.play(&[Power(0, true), Power(1, true), Power(2, true)], 0);
    world.wait_until(|world| world.is_named(0));
    let founder = world.dockers.raft_members(0).next().unwrap();
    world.play(&[Power(founder, false), LoseConsulState], 2 * MINUTE);
    assert_eq!(
        (world.dockers.swarms.len(), world.log.reported_too_few.contains(&((founder + 1) % 3))),
        (1, true)
    );
    world.assert_one_whole_swarm();
}

/// A join that fails can still leave the node in a swarm, or half-way into one.
#[test]
fn a_failed_join_is_not_repeated_before_the_node_is_read_again() {
    let mut world = world(false, &[&[0]]);
    let is_join = |message: &Message| matches!(call(message), Some(Action::Join { .. }));
    world.play(&[Power(0, true)], 10 * SECOND);
    world.play(&[JoinsStick(true), Power(WORKER, true)], 0);
    world.hold(4 * SECOND, is_join);
    world.hold_workers_read();
    world.wait_until(|world| !world.messages.any(|(_, message)| is_join(message)));
    world.wait_until(|world| {
        assert!(!world.messages.any(|(_, message)| is_join(message)));
        !world.messages.any(is_workers_read)
    });
    world.apply(JoinsStick(false));
    assert_eq!(world.finish().unwrap().members, (1, 1));
}

#[test]
fn a_worker_whose_leave_is_unanswered_is_not_joined_when_its_old_manager_returns() {
    let mut world = world(false, &[&[0], &[1]]);
    world.dockers.join(WORKER, 0, false);
    world.play(&[Power(0, true), Power(WORKER, true)], 10 * SECOND);
    world.play(&[Power(0, false), Power(1, true), HandOver(1)], 0);
    world.hold(15 * SECOND, |message| matches!(message, Message::Reply(_, Event::Left(_))));
    // Without Consul, a manager that answers is all the proof that a worker needs.
    world.play(&[Consul(Behaviour::Failing), Power(0, true)], 0);
    world.hold_workers_read();
    world.wait_until(|world| {
        assert!(!world.hosts[WORKER].state().is_ready());
        !world.messages.any(is_workers_read)
    });
}

#[test]
fn a_worker_whose_watch_has_missed_a_handover_to_its_own_swarm_does_not_leave() {
    let mut world = world(false, &[&[0], &[1]]);
    world.dockers.join(WORKER, 0, false);
    world.play(&[Power(1, true)], 10 * SECOND);
    world.play(&[Power(0, true), Power(WORKER, true)], 5 * SECOND);
    // Consul's index falls, so the worker's long poll sleeps through what follows.
    world.play(&[LoseConsulState, HandOver(0)], 0);
    world.wait_until(|world| world.is_named(0));
    world.apply(Power(0, false));
    world.wait_until(|world| world.hosts[WORKER].reports(Reason::ReloadFailed));
    assert_eq!(world.log.leaves, 0);
}

fn is_workers_read((host, message): &(HostId, Message)) -> bool {
    *host == WORKER && matches!(message, Message::Reply(_, Event::NodeRead(_)))
}
