//! The rules can fail: each of these reconcilers is the real one with a single vice.

use rejoin::agents::consul_agent::logic::{
    Action, ConsulAgentReconciler, Contact, Event, ProbeResult,
};
use rejoin::engine::{Inputs, Reconciler, Verdict};
use rejoin::model::time::Clock;

use super::agent::rpc_address;
use super::world::World;
use crate::harness::Rule;
use crate::harness::schedules::is_caught;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vice {
    IgnoresThePause,
    /// It takes any server that answers for one with a leader.
    JoinsAnyServer,
    /// It takes any answer from a server for a leader.
    NeedsNoLeader,
    ForgetsTheFileWithTheList,
    TakesAutoJoinForGranted,
    NeverJoins,
    JoinsOnEveryCheck,
    ClosesTheNewServersToo,
}

/// With no vice, it is the real reconciler.
pub struct Saboteur {
    pub real: ConsulAgentReconciler,
    pub vice: Option<Vice>,
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, mut event: Event, clock: &mut Clock) {
        match (&mut event, self.vice) {
            (Event::Searched(probes), Some(Vice::JoinsAnyServer)) => {
                for probe in probes.iter_mut().filter(|probe| !probe.is_silent()) {
                    probe.result = ProbeResult::Ready(rpc_address(0));
                }
            }
            (
                Event::LeaderChecked { contact: contact @ Contact::Leaderless, .. },
                Some(Vice::NeedsNoLeader),
            ) => {
                *contact = Contact::Leader(rpc_address(0));
            }
            (Event::SelfRead { info: Ok(info), .. }, Some(Vice::TakesAutoJoinForGranted)) => {
                (info.has_auto_join, info.join_names) = (true, Vec::new());
            }
            _ => {}
        }
        self.real.observe(event, clock);
    }

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let may_act = inputs.may_act || self.vice == Some(Vice::IgnoresThePause);
        let mut actions = self.real.plan(Inputs { may_act, ..inputs }, clock);
        if self.vice == Some(Vice::JoinsOnEveryCheck) && actions.contains(&Action::CheckLeader) {
            actions.push(Action::Join(rpc_address(0)));
        }
        actions.retain_mut(|action| match (action, self.vice) {
            (Action::SyncFile(wanted), Some(Vice::ForgetsTheFileWithTheList)) => {
                wanted.entries.retain(|_| inputs.view.problem.is_none());
                true
            }
            (Action::CloseConnections(servers), Some(Vice::ClosesTheNewServersToo)) => {
                servers.push(rpc_address(3));
                true
            }
            (action, vice) => !matches!((action, vice), (Action::Join(_), Some(Vice::NeverJoins))),
        });
        actions
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        self.real.verdict(inputs, clock)
    }
}

#[test]
fn each_vice_breaks_its_rule() {
    for (vice, rule) in [
        (Vice::IgnoresThePause, Rule::StillWhilePaused),
        (Vice::JoinsAnyServer, Rule::JoinsOnlyItsCluster),
        (Vice::NeedsNoLeader, Rule::JoinedMeansProven),
        (Vice::ForgetsTheFileWithTheList, Rule::NoEmptyList),
        (Vice::TakesAutoJoinForGranted, Rule::RestartsSparingly),
        (Vice::NeverJoins, Rule::Converges),
        (Vice::JoinsOnEveryCheck, Rule::LeaveHealthyAlone),
        (Vice::ClosesTheNewServersToo, Rule::ClosesOnlyTheDead),
    ] {
        assert!(is_caught(rule, |seed| World::run_seed(seed, Some(vice), false)), "{vice:?}");
    }
}
