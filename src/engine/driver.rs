//! One turn of a target, as a pure function. The daemon and the simulation both run it.

use std::time::{Duration, Instant};

use super::running::RunningActions;
use super::{
    ActionId, Describe, HANG_HINT, Inputs, Leftovers, Plan, Proof, Reconciler, SAVE_LIST,
    SavedList, ServerView, ServiceWatch, StateFileStatus, TargetSettings, TrackedList, Verdict,
};
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Catalog, Problem, Reason, Repair, TargetStatus};

/// The longest that a target goes without a turn, which is how it notices a pause or its end.
const MAX_IDLE: Duration = secs(4);
const MAX_IDLE_WHILE_PAUSED: Duration = secs(1);
/// The agent's own file gets the disk before the saved list does.
const SAVE_DELAY: Duration = millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// Stops when there is nothing more to do, or at the deadline.
    Once {
        deadline: Instant,
    },
    /// The same, but changes nothing.
    Inspect {
        deadline: Instant,
    },
}

/// Why a turn is taken.
#[derive(Debug)]
pub enum Wakeup<E> {
    Alarm,
    /// The target is to end, once what it has begun has finished.
    Stop,
    ActionEnded(ActionId, E),
    ListSaved(ActionId, Result<(), Problem>),
    /// From the datacenter at this place in the target's list.
    Catalog(usize, Observation<Catalog>),
    /// From a further service that the reconciler has asked for.
    Service(ServiceWatch, Observation<Catalog>),
    Key(String, Observation<kv::Value>),
    /// The operator has accepted the offer with this ID.
    Adopt(String),
}

/// What is in the state folder at the start of a turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct StateFolder {
    /// The other fields are then from before it began to hang.
    pub hangs: bool,
    pub is_paused: bool,
    pub has_saved_list: bool,
    pub has_state_file: bool,
}

/// What a turn has decided.
pub struct Turn<A> {
    pub actions: Vec<(ActionId, A)>,
    pub list_to_save: Option<(ActionId, SavedList)>,
    /// How many of the target's datacenters to watch, from the first.
    pub datacenters: usize,
    pub services: Vec<ServiceWatch>,
    pub keys: Vec<kv::Key>,
    pub report: Report,
    /// When to take the next turn at the latest. `None` ends the run.
    pub alarm: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub status: TargetStatus,
    /// The proof is still to come, so an earlier status may stand for a moment.
    pub is_provisional: bool,
    /// The agent may start.
    pub is_prepared: bool,
    /// One that is withheld comes again with each turn.
    pub repairs: Vec<Repair>,
}

pub struct Driver<R> {
    target: TargetSettings,
    mode: Mode,
    list: TrackedList,
    reconciler: R,
    running: RunningActions,
    is_stopping: bool,
    /// Those that are under way.
    repairs: Vec<(ActionId, Repair)>,
}

impl<R: Reconciler> Driver<R> {
    pub fn new(target: TargetSettings, mode: Mode, reconciler: R, leftovers: Leftovers) -> Self {
        Self {
            list: TrackedList::new(target.policy.clone(), leftovers, SAVE_DELAY),
            target,
            mode,
            reconciler,
            running: RunningActions::default(),
            is_stopping: false,
            repairs: Vec::new(),
        }
    }

    pub fn view(&self) -> &ServerView {
        self.list.view()
    }

    pub fn reconciler(&self) -> &R {
        &self.reconciler
    }

    pub fn is_observing(&self) -> bool {
        self.target.observe_only || matches!(self.mode, Mode::Inspect { .. })
    }

    pub fn turn(
        &mut self,
        wakeup: Wakeup<R::Event>,
        folder: StateFolder,
        clock: &mut Clock,
    ) -> Turn<R::Action> {
        let failed = self.failed_repair(&wakeup);
        self.observe(wakeup, clock);
        if let Mode::Once { deadline } | Mode::Inspect { deadline } = self.mode {
            self.is_stopping |= clock.reached(deadline);
        }
        let list_to_save = self.list.advance(self.status_of(folder.has_saved_list), clock);
        let list_to_save =
            list_to_save.map(|list| (self.running.start(SAVE_LIST, clock.now), list));

        let view = self.list.view();
        let may_act = !self.is_observing() && !folder.is_paused;
        let inputs = Inputs { view, may_act, state_file: self.status_of(folder.has_state_file) };
        let may_begin = may_act && !self.is_stopping;
        let mut plan = Plan::new(may_begin);
        self.reconciler.plan(Inputs { may_act: may_begin, ..inputs }, &mut plan, clock);
        // What a stop cuts short is left to the next process.
        let planned = plan.repairs().into_iter().filter(|_| !self.is_stopping);
        let repairs = failed.into_iter().chain(planned).collect();
        let start = |action: R::Action| (self.running.start(action.info(), clock.now), action);
        let actions = Vec::from_iter(plan.into_actions().into_iter().map(start));
        self.repairs
            .extend(actions.iter().filter_map(|(id, action)| Some((*id, action.repair()?))));

        let mut verdict = self.reconciler.verdict(inputs, clock);
        self.running.report_overdue(&mut verdict, clock);
        verdict.problems.extend(self.list.save_problem().cloned());
        if folder.hangs {
            let problem = Problem::new(Reason::WriteFailed, "the state folder does not answer");
            verdict.problems.insert(0, problem.hint(HANG_HINT));
        }
        if folder.is_paused {
            verdict.problems.push(Problem::new(Reason::Paused, "an operator paused this target"));
        }
        let is_last = self.is_finished(&verdict, clock);
        let report = Report {
            is_provisional: verdict.proof == Proof::Pending
                && (self.mode == Mode::Daemon || !is_last),
            is_prepared: verdict.prepared || !may_act,
            repairs,
            status: verdict.into_status(&self.target, view),
        };
        let max_idle = if folder.is_paused { MAX_IDLE_WHILE_PAUSED } else { MAX_IDLE };
        clock.wake_at(clock.now + clock.on_beat(max_idle));
        Turn {
            actions,
            list_to_save,
            datacenters: self.list.watch_count(),
            services: self.reconciler.services(),
            keys: self.reconciler.keys(view),
            report,
            alarm: clock.alarm().filter(|_| !is_last),
        }
    }

    fn failed_repair(&mut self, wakeup: &Wakeup<R::Event>) -> Option<Repair> {
        let Wakeup::ActionEnded(id, event) = wakeup else { return None };
        let (_, repair) = self.repairs.extract_if(.., |(other, _)| other == id).next()?;
        R::is_failed_repair(event).then_some(Repair { failed: true, ..repair })
    }

    fn observe(&mut self, wakeup: Wakeup<R::Event>, clock: &mut Clock) {
        match wakeup {
            Wakeup::Alarm => {}
            Wakeup::Stop => self.is_stopping = true,
            Wakeup::ActionEnded(id, event) => {
                self.running.end(id);
                self.reconciler.observe(event, clock);
            }
            Wakeup::ListSaved(id, outcome) => {
                self.running.end(id);
                self.list.saved(outcome, clock);
            }
            Wakeup::Catalog(place, catalog) => self.list.observe(place, &catalog, clock.now),
            Wakeup::Service(watch, catalog) => {
                self.reconciler.observe_service(&watch, &catalog, clock);
            }
            Wakeup::Key(name, value) => self.reconciler.observe_key(&name, &value),
            Wakeup::Adopt(offer) => self.reconciler.adopt(&offer, clock),
        }
    }

    fn status_of(&self, file_exists: bool) -> StateFileStatus {
        match file_exists {
            _ if self.is_observing() => StateFileStatus::Off,
            true => StateFileStatus::Present,
            false => StateFileStatus::Missing,
        }
    }

    fn is_finished(&self, verdict: &Verdict, clock: &mut Clock) -> bool {
        let is_pass_done = self.mode != Mode::Daemon && verdict.settled && self.view().has_answer();
        let will_save = !self.is_observing() && self.list.waits_to_save();
        (self.is_stopping || is_pass_done) && !will_save && !self.running.any_must_finish(clock)
    }
}
