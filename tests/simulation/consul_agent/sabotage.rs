//! The rules can fail: each of these reconcilers is the real one with a single vice.

use rejoin::agents::consul_agent::logic::drop_in::WantedFile;
use rejoin::agents::consul_agent::logic::{
    Action, ConsulAgentReconciler, Contact, Event, Marks, ProbeResult, RetryJoin,
};
use rejoin::engine::{Inputs, Plan, Reconciler, Verdict};
use rejoin::model::time::Clock;

use super::agent::rpc_address;
use super::world::World;
use crate::harness::Rule;
use crate::harness::sabotage::{ignore_the_pause, tamper};
use crate::harness::schedules::is_caught;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vice {
    IgnoresThePause,
    /// It takes any server that answers for one with a leader.
    JoinsAnyServer,
    /// It takes any answer from a server for a leader.
    NeedsNoLeader,
    TakesTheAgentsWord,
    ForgetsTheFileWithTheList,
    TakesAutoJoinForGranted,
    NeverJoins,
    JoinsOnEveryCheck,
    ClosesTheNewServersToo,
    /// It finds the marks of its first cluster on every server.
    TakesAnyClusterForItsOwn,
    OverlooksANewRetryJoin,
    KeepsServersInTheDropIn,
    NeverForgets,
    NeverAsks,
    IgnoresAdopt,
}

fn first_marks() -> Marks {
    ["1".into()].into()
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
                    probe.result =
                        ProbeResult::Ready { leader: rpc_address(0), marks: first_marks() };
                }
            }
            (Event::Searched(probes), Some(Vice::TakesAnyClusterForItsOwn)) => {
                for probe in probes {
                    if let ProbeResult::Ready { marks, .. } = &mut probe.result {
                        *marks = first_marks();
                    }
                }
            }
            (Event::SelfRead { info: Ok(info), .. }, Some(Vice::OverlooksANewRetryJoin)) => {
                info.retry_join = RetryJoin::default();
            }
            (
                Event::LeaderChecked { contact: contact @ Contact::Leaderless, .. },
                Some(Vice::NeedsNoLeader),
            ) => {
                *contact = Contact::Leader(rpc_address(0));
            }
            (Event::SelfRead { info: Ok(info), .. }, Some(Vice::TakesAutoJoinForGranted)) => {
                info.retry_join = RetryJoin::from_iter(["provider=cloud"]);
            }
            (Event::EntryRead(Ok(reading)), Some(Vice::TakesTheAgentsWord)) => {
                reading.entry.iter_mut().for_each(|entry| entry.is_alive = true);
            }
            _ => {}
        }
        self.real.observe(event, clock);
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        if self.vice != Some(Vice::IgnoresAdopt) {
            self.real.adopt(offer, clock);
        }
    }

    fn plan(&mut self, mut inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        if self.vice == Some(Vice::IgnoresThePause) {
            ignore_the_pause(&mut inputs, plan);
        }
        self.real.plan(inputs, plan, clock);
        let Some(vice) = self.vice else { return };
        tamper(inputs, plan, |actions| {
            if vice == Vice::JoinsOnEveryCheck && actions.contains(&Action::CheckLeader) {
                actions.push(Action::Join { server: rpc_address(3), setup: Default::default() });
            }
            actions.retain_mut(|action| match (action, vice) {
                (
                    Action::SyncFile(WantedFile::Standing { entries, .. }),
                    Vice::ForgetsTheFileWithTheList,
                ) => {
                    entries.retain(|_| inputs.view.problem.is_none());
                    true
                }
                (Action::SyncFile(wanted), Vice::KeepsServersInTheDropIn) => {
                    let hosts = inputs.view.servers.addresses().map(|it| it.host.to_string());
                    *wanted = WantedFile::ForRestart(hosts.map(|it| it.parse().unwrap()).collect());
                    true
                }
                (Action::Join { setup, .. }, Vice::OverlooksANewRetryJoin) => {
                    setup.loaded = Some(RetryJoin::from_iter(["10.0.0.0"]));
                    true
                }
                (Action::Forget, Vice::NeverForgets) => false,
                (Action::CloseConnections(servers), Vice::ClosesTheNewServersToo) => {
                    servers.push(rpc_address(6));
                    true
                }
                (action, vice) => {
                    !matches!((action, vice), (Action::Join { .. }, Vice::NeverJoins))
                }
            });
        });
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let mut verdict = self.real.verdict(inputs, clock);
        verdict.offers.retain(|_| self.vice != Some(Vice::NeverAsks));
        verdict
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
        (Vice::TakesTheAgentsWord, Rule::ClusterAgrees),
        (Vice::NeverJoins, Rule::Converges),
        (Vice::JoinsOnEveryCheck, Rule::LeaveHealthyAlone),
        (Vice::ClosesTheNewServersToo, Rule::ClosesOnlyTheDead),
        (Vice::TakesAnyClusterForItsOwn, Rule::NoEarlyMerge),
        (Vice::OverlooksANewRetryJoin, Rule::NoEarlyMerge),
        (Vice::KeepsServersInTheDropIn, Rule::NoEarlyMerge),
        (Vice::NeverForgets, Rule::ForgetsOldServers),
        (Vice::NeverAsks, Rule::Converges),
        (Vice::IgnoresAdopt, Rule::Converges),
    ] {
        assert!(is_caught(rule, |seed| World::run_seed(seed, Some(vice), false)), "{vice:?}");
    }
}
