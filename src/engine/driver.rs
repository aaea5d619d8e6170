//! One turn of a target, as a pure function. The daemon and the simulation both run it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{
    Inputs, Persisted, Proof, Reconciler, ServerTracker, ServerView, TargetSettings, Verdict,
};
use crate::consul::{Observation, kv};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Catalog, Problem, Reason, ServerSet, StateFormat, TargetStatus};

/// The longest that a target goes without a turn, which is how it notices a pause.
const MAX_IDLE: Duration = secs(2);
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

/// The last good list on disk, so that a host can boot and join while Consul is down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedList {
    pub servers: ServerSet,
}

impl StateFormat for SavedList {
    const KIND: &str = "servers";
    const VERSION: u64 = 1;
}

/// Why a turn is taken.
#[derive(Debug)]
pub enum Wakeup<E> {
    Alarm,
    ActionEnded(E),
    ListSaved(Result<(), Problem>),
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
    pub actions: Vec<A>,
    pub list_to_save: Option<SavedList>,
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
}

impl<R: Reconciler> Driver<R> {
    /// `written` has the servers in the agent's own file.
    pub fn new(
        target: TargetSettings,
        mode: Mode,
        reconciler: R,
        saved: Option<SavedList>,
        written: &ServerSet,
    ) -> Self {
        let listed = saved.clone().unwrap_or_default().servers;
        let unsaved = written.iter().filter(|server| !listed.contains(&server.address));
        let initial: Vec<_> = listed.iter().chain(unsaved).cloned().collect();
        let tracker = ServerTracker::new(target.policy.clone(), initial.into());
        let saved_list = Persisted::new(saved).with_delay(SAVE_DELAY);
        Self { target, mode, tracker, saved_list, reconciler }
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
        self.tracker.advance(clock);
        let list_to_save = self.plan_save(folder, clock);

        let may_act = !self.is_observing() && !folder.is_paused;
        let view = self.tracker.view();
        let inputs = Inputs { view, may_act, has_state_file: folder.has_state_file };
        let actions = self.reconciler.plan(inputs, clock);

        let mut verdict = self.reconciler.verdict(inputs, clock);
        verdict.problems.extend(self.saved_list.problem().cloned());
        if folder.is_paused {
            verdict.problems.push(Problem::new(Reason::Paused, "an operator paused it"));
        }
        let is_last = self.is_finished(&verdict, clock);
        let report = Report {
            is_provisional: verdict.proof == Proof::Pending && !is_last,
            is_prepared: verdict.prepared,
            status: verdict.into_status(&self.target, view),
        };
        clock.wake_at(clock.now + MAX_IDLE);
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
            Wakeup::ActionEnded(event) => self.reconciler.observe(event, clock),
            Wakeup::ListSaved(outcome) => self.saved_list.saved(outcome, clock),
            Wakeup::Catalog(place, catalog) => self.tracker.observe(place, &catalog, clock.now),
            Wakeup::Key(name, value) => self.reconciler.observe_key(&name, &value),
        }
    }

    /// The list is saved during a pause too, because that changes nothing for the agent.
    fn plan_save(&mut self, folder: StateFolder, clock: &mut Clock) -> Option<SavedList> {
        if self.is_observing() {
            return None;
        }
        self.saved_list.set(SavedList { servers: self.tracker.view().servers.clone() }, clock);
        self.saved_list.plan(folder.has_saved_list, clock)
    }

    fn is_finished(&self, verdict: &Verdict, clock: &mut Clock) -> bool {
        match self.mode {
            Mode::Daemon => false,
            Mode::Once { deadline } | Mode::Inspect { deadline } => {
                (verdict.settled && self.view().has_answer() && self.saved_list.is_settled())
                    || clock.reached(deadline)
            }
        }
    }
}
