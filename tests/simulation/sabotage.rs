//! The rules can fail: each of these reconcilers is the real one with a single vice.

use rejoin::schedule::Clock;
use rejoin::servers::ServerSet;
use rejoin::target::nomad::{Action, Event, NomadReconciler, Options};
use rejoin::target::{Proof, Reconciler, Scene, Verdict};

use crate::model::host::{AnyReconciler, Build};
use crate::model::rules::Rule;
use crate::model::world::World;

#[derive(Clone, Copy, PartialEq)]
enum Vice {
    WritesWhatConsulSays,
    PushesEveryChange,
    TrustsARunningClient,
    IgnoresThePause,
    NeverPushes,
}

struct Saboteur {
    real: NomadReconciler,
    vice: Vice,
    last_pushed: Option<ServerSet>,
}

fn with(vice: Vice, options: Options) -> AnyReconciler {
    Box::new(Saboteur { real: NomadReconciler::new(options), vice, last_pushed: None })
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        self.real.observe(event, clock);
    }

    fn plan(&mut self, scene: Scene, clock: &mut Clock) -> Vec<Action> {
        let may_act = scene.may_act || self.vice == Vice::IgnoresThePause;
        let mut actions = self.real.plan(Scene { may_act, ..scene }, clock);
        let servers = &scene.view.servers;
        match self.vice {
            Vice::WritesWhatConsulSays => {
                for action in &mut actions {
                    if let (Action::Sync(wanted), Some(current)) = (action, &scene.view.current) {
                        wanted.servers = current.healthy.clone();
                    }
                }
            }
            Vice::PushesEveryChange if may_act => {
                actions.retain(|action| !matches!(action, Action::Push(_)));
                if self.last_pushed.replace(servers.clone()).is_some_and(|last| last != *servers) {
                    actions.push(Action::Push(servers.addresses().cloned().collect()));
                }
            }
            Vice::NeverPushes => actions.retain(|action| !matches!(action, Action::Push(_))),
            _ => {}
        }
        actions
    }

    fn verdict(&self, scene: Scene, clock: &mut Clock) -> Verdict {
        let mut verdict = self.real.verdict(scene, clock);
        if self.vice == Vice::TrustsARunningClient && verdict.heartbeat.is_some() {
            verdict.proof = Proof::Joined;
        }
        verdict
    }
}

fn is_caught(build: Build, rule: Rule) -> bool {
    (0..100).any(|seed| World::run_seed(seed, build, false).is_err_and(|it| it.rule == rule))
}

#[test]
fn an_empty_list_is_caught() {
    assert!(is_caught(|options| with(Vice::WritesWhatConsulSays, options), Rule::NoEmptyList));
}

#[test]
fn a_push_to_a_healthy_client_is_caught() {
    assert!(is_caught(|options| with(Vice::PushesEveryChange, options), Rule::LeaveHealthyAlone));
}

#[test]
fn a_join_without_evidence_is_caught() {
    assert!(is_caught(
        |options| with(Vice::TrustsARunningClient, options),
        Rule::JoinedMeansProven
    ));
}

#[test]
fn work_during_a_pause_is_caught() {
    assert!(is_caught(|options| with(Vice::IgnoresThePause, options), Rule::StillWhilePaused));
}

#[test]
fn a_client_left_stranded_is_caught() {
    assert!(is_caught(|options| with(Vice::NeverPushes, options), Rule::Converges));
}
