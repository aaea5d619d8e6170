//! The rules can fail: each of these reconcilers is the real one with a single vice.

use rejoin::agents::nomad::logic::{Action, Event, NomadReconciler, Options};
use rejoin::engine::{Inputs, Plan, Proof, Reconciler, Verdict};
use rejoin::model::ServerSet;
use rejoin::model::time::Clock;

use super::model::world::World;
use super::two_clusters;
use crate::harness::sabotage::{ignore_the_pause, tamper};
use crate::harness::{Rule, schedules};

#[derive(Clone, Copy, PartialEq)]
pub enum Vice {
    WritesWhatConsulSays,
    PushesEveryChange,
    TrustsARunningClient,
    IgnoresTheNodesStatus,
    IgnoresTheIndex,
    IgnoresThePause,
    NeverPushes,
    ClosesToEveryServer,
    AdoptsEveryOffer,
    HidesItsOffers,
}

/// With no vice, it is the real reconciler.
pub struct Saboteur {
    real: NomadReconciler,
    vice: Option<Vice>,
    last_pushed: Option<ServerSet>,
}

impl Saboteur {
    pub fn new(options: Options, vice: Option<Vice>) -> Self {
        Self { real: NomadReconciler::new(options), vice, last_pushed: None }
    }
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, mut event: Event, clock: &mut Clock) {
        match (&mut event, self.vice) {
            (Event::ServersAsked(answer), Some(Vice::IgnoresTheNodesStatus)) => answer.node = None,
            (Event::ServersAsked(answer), Some(Vice::IgnoresTheIndex)) => {
                answer.allocation_index = None
            }
            _ => {}
        }
        self.real.observe(event, clock);
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        self.real.adopt(offer, clock);
    }

    fn plan(&mut self, mut inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        if self.vice == Some(Vice::IgnoresThePause) {
            ignore_the_pause(&mut inputs, plan);
        }
        if self.vice == Some(Vice::AdoptsEveryOffer) {
            let offers = self.real.verdict(inputs, clock).offers;
            offers.iter().for_each(|offer| self.real.adopt(&offer.id, clock));
        }
        self.real.plan(inputs, plan, clock);
        let Some(vice) = self.vice else { return };
        let servers = &inputs.view.servers;
        tamper(inputs, plan, |actions| match vice {
            Vice::WritesWhatConsulSays => {
                for action in actions {
                    if let (Action::WriteDropIn(wanted), Some(current)) =
                        (action, &inputs.view.current)
                    {
                        wanted.servers = current.healthy.clone();
                    }
                }
            }
            Vice::PushesEveryChange if inputs.may_act => {
                actions.retain(|action| !matches!(action, Action::Push(_)));
                if self.last_pushed.replace(servers.clone()).is_some_and(|last| last != *servers) {
                    actions.push(Action::Push(servers.addresses().cloned().collect()));
                }
            }
            Vice::NeverPushes => actions.retain(|action| !matches!(action, Action::Push(_))),
            Vice::ClosesToEveryServer => {
                for action in actions {
                    if let Action::CloseConnections(dead) = action {
                        dead.extend(servers.addresses().cloned());
                    }
                }
            }
            _ => {}
        });
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let mut verdict = self.real.verdict(inputs, clock);
        if self.vice == Some(Vice::TrustsARunningClient) && verdict.heartbeat.is_some() {
            verdict.proof = Proof::Joined;
        }
        if self.vice == Some(Vice::HidesItsOffers) {
            verdict.offers.clear();
        }
        verdict
    }
}

fn is_caught(vice: Vice, rule: Rule) -> bool {
    schedules::is_caught(rule, |seed| World::run_seed(seed, Some(vice), false))
}

#[test]
fn an_empty_list_is_caught() {
    assert!(is_caught(Vice::WritesWhatConsulSays, Rule::NoEmptyList));
}

#[test]
fn a_push_to_a_healthy_client_is_caught() {
    assert!(is_caught(Vice::PushesEveryChange, Rule::LeaveHealthyAlone));
}

#[test]
fn a_join_without_evidence_is_caught() {
    assert!(is_caught(Vice::TrustsARunningClient, Rule::JoinedMeansProven));
}

#[test]
fn work_during_a_pause_is_caught() {
    assert!(is_caught(Vice::IgnoresThePause, Rule::StillWhilePaused));
}

#[test]
fn a_client_left_stranded_is_caught() {
    assert!(is_caught(Vice::NeverPushes, Rule::Converges));
}

#[test]
fn a_close_of_a_live_connection_is_caught() {
    assert!(is_caught(Vice::ClosesToEveryServer, Rule::ClosesOnlyTheDead));
}

#[test]
fn a_join_that_the_servers_dispute_is_caught() {
    assert!(is_caught(Vice::IgnoresTheNodesStatus, Rule::ClusterAgrees));
    assert!(is_caught(Vice::IgnoresTheIndex, Rule::ClusterAgrees));
}

#[test]
fn among_two_clusters_a_guess_a_move_and_a_silent_wait_are_caught() {
    for (vice, rule) in [
        (Vice::AdoptsEveryOffer, Rule::JoinsOnlyItsCluster),
        (Vice::PushesEveryChange, Rule::LeaveHealthyAlone),
        (Vice::HidesItsOffers, Rule::Converges),
    ] {
        let run = |seed| two_clusters::run_seed(seed, Some(vice), false);
        assert!(schedules::is_caught(rule, run), "{rule:?}");
    }
}
