//! The rules can fail: each of these reconcilers is the real one with a single vice.

use rejoin::agents::template::logic::{Action, Event, TemplateReconciler};
use rejoin::consul::{Observation, kv};
use rejoin::engine::{Inputs, Plan, Reconciler, ServerView, ServiceWatch, Verdict};
use rejoin::model::Catalog;
use rejoin::model::time::Clock;

use super::world::World;
use crate::harness::Rule;
use crate::harness::sabotage::{ignore_the_pause, tamper};
use crate::harness::schedules::is_caught;

#[derive(Clone, Copy, PartialEq)]
pub enum Vice {
    /// It never writes down that a reload is owed.
    RecordsOnlyFinishedReloads,
    IgnoresThePause,
}

/// With no vice, it is the real reconciler.
pub struct Saboteur {
    pub real: TemplateReconciler,
    pub vice: Option<Vice>,
}

impl Reconciler for Saboteur {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        self.real.observe(event, clock);
    }

    fn keys(&self, view: &ServerView) -> Vec<kv::Key> {
        self.real.keys(view)
    }

    fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.real.observe_key(key, observation);
    }

    fn observe_service(
        &mut self,
        watch: &ServiceWatch,
        catalog: &Observation<Catalog>,
        clock: &Clock,
    ) {
        self.real.observe_service(watch, catalog, clock);
    }

    fn plan(&mut self, mut inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        if self.vice == Some(Vice::IgnoresThePause) {
            ignore_the_pause(&mut inputs, plan);
        }
        self.real.plan(inputs, plan, clock);
        if self.vice == Some(Vice::RecordsOnlyFinishedReloads) {
            tamper(inputs, plan, |actions| {
                for action in actions {
                    if let Action::SaveRecord(record) = action {
                        record.reloaded = true;
                    }
                }
            });
        }
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        self.real.verdict(inputs, clock)
    }
}

#[test]
fn a_lost_reload_is_caught() {
    let vice = Some(Vice::RecordsOnlyFinishedReloads);
    assert!(is_caught(Rule::NoLostReload, |seed| World::run_seed(seed, vice, false)));
}

#[test]
fn work_during_a_pause_is_caught() {
    let vice = Some(Vice::IgnoresThePause);
    assert!(is_caught(Rule::StillWhilePaused, |seed| World::run_seed(seed, vice, false)));
}
