//! One turn of a target, as a pure function. The daemon and the simulation both run it.

use std::time::{Duration, Instant};

use super::running::RunningActions;
use super::{
    ActionId, ActionInfo, Describe, Inputs, Leftovers, Persisted, Proof, Reconciler, SavedList,
    ServerTracker, ServerView, StateFileStatus, TargetSettings, Verdict,
};
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Catalog, Problem, Reason, TargetStatus};

/// The longest that a target goes without a turn, which is how it notices a pause or its end.
const MAX_IDLE: Duration = secs(4);
const MAX_IDLE_WHILE_PAUSED: Duration = secs(1);
/// The agent's own file gets the disk before the saved list does.
const SAVE_DELAY: Duration = millis(25);
const SAVE_LIST: ActionInfo = ActionInfo::file_work("save the server list").must_finish();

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
    Key(String, Observation<kv::Value>),
}

/// What is in the state folder at the start of a turn.
#[derive(Clone, Copy, Debug)]
pub struct StateFolder {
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
}

pub struct Driver<R> {
    target: TargetSettings,
    mode: Mode,
    tracker: ServerTracker,
    saved_list: Persisted<SavedList>,
    reconciler: R,
    running: RunningActions,
    is_stopping: bool,
}

impl<R: Reconciler> Driver<R> {
    pub fn new(target: TargetSettings, mode: Mode, reconciler: R, leftovers: Leftovers) -> Self {
        let (list, origin) = leftovers.initial_list(&target.policy.selection_id());
        Self {
            tracker: ServerTracker::new(target.policy.clone(), list, origin),
            saved_list: Persisted::new(leftovers.saved).with_delay(SAVE_DELAY),
            target,
            mode,
            reconciler,
            running: RunningActions::default(),
            is_stopping: false,
        }
    }

    pub fn view(&self) -> &ServerView {
        self.tracker.view()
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
        self.observe(wakeup, clock);
        if let Mode::Once { deadline } | Mode::Inspect { deadline } = self.mode {
            self.is_stopping |= clock.reached(deadline);
        }
        self.tracker.advance(clock);
        self.saved_list.set(self.tracker.list_to_save(), clock);
        let list_to_save = self.saved_list.plan(self.status_of(folder.has_saved_list), clock);
        let list_to_save =
            list_to_save.map(|list| (self.running.start(SAVE_LIST, clock.now), list));

        let view = self.tracker.view();
        let may_act = !self.is_observing() && !folder.is_paused;
        let inputs = Inputs { view, may_act, state_file: self.status_of(folder.has_state_file) };
        let planned =
            self.reconciler.plan(Inputs { may_act: may_act && !self.is_stopping, ..inputs }, clock);
        let start = |action: R::Action| (self.running.start(action.info(), clock.now), action);
        let actions = planned.into_iter().map(start).collect();

        let mut verdict = self.reconciler.verdict(inputs, clock);
        self.running.report_overdue(&mut verdict, clock);
        verdict.problems.extend(self.saved_list.problem().cloned());
        if folder.is_paused {
            verdict.problems.push(Problem::new(Reason::Paused, "an operator paused it"));
        }
        let is_last = self.is_finished(&verdict, clock);
        let report = Report {
            is_provisional: verdict.proof == Proof::Pending
                && (self.mode == Mode::Daemon || !is_last),
            is_prepared: verdict.prepared,
            status: verdict.into_status(&self.target, view),
        };
        let max_idle = if folder.is_paused { MAX_IDLE_WHILE_PAUSED } else { MAX_IDLE };
        clock.wake_at(clock.now + clock.on_beat(max_idle));
        Turn {
            actions,
            list_to_save,
            datacenters: self.tracker.watch_count(),
            keys: self.reconciler.keys(view),
            report,
            alarm: clock.alarm().filter(|_| !is_last),
        }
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
                self.saved_list.saved(outcome, clock);
            }
            Wakeup::Catalog(place, catalog) => self.tracker.observe(place, &catalog, clock.now),
            Wakeup::Key(name, value) => self.reconciler.observe_key(&name, &value),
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
        let will_save = !self.is_observing() && self.saved_list.is_waiting();
        (self.is_stopping || is_pass_done) && !will_save && !self.running.any_must_finish(clock)
    }
}
