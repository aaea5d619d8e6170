//! One process of rejoin with one target: the real driver, and what the runner does around it.

use fastrand::Rng;
use rejoin::consul::kv;
use rejoin::engine::{
    ActionId, Deadline, Describe, Driver, Leftovers, Mode, Reconciler, SavedList, StateFolder,
    TargetSettings, Wakeup,
};
use rejoin::model::time::{Beat, Clock};
use rejoin::model::{Catalog, Problem, Reason, ServerSet, State, TargetStatus};

use super::consul::{Consul, Data, Watch};
use super::{Checked, Ms, NEVER, Rule, SECOND, Violation, instant, problem, require, rounded_up};

const MAX_TURNS_A_SECOND: u32 = 200;
const MAX_CONSUL_REQUESTS: usize = 40;
/// No work that hangs may pass for joined for longer than this.
const HANG_UNNOTICED: Ms = 15 * SECOND;

/// The product's own random numbers. However many it draws, the world's stay the same.
#[derive(Default)]
pub struct ProductRng(Rng);

impl ProductRng {
    pub fn of_seed(seed: u64) -> Self {
        Self(Rng::with_seed(!seed).fork())
    }
}

/// The part of the state folder that every kind has.
#[derive(Default)]
pub struct StateDisk {
    pub saved_list: Option<SavedList>,
    pub list_saved_at: Ms,
    pub is_paused: bool,
    pub is_broken: bool,
    /// Work on files, which cannot be cancelled, hangs until then.
    pub hung_until: Ms,
}

impl StateDisk {
    pub fn holds_up(&self, action: &impl Describe, now: Ms) -> bool {
        let is_file_work = match action.info().deadline {
            Deadline::Problem(limit, _) | Deadline::Proof(limit, _) => {
                rounded_up(limit) < HANG_UNNOTICED
            }
            Deadline::Own => false,
        };
        is_file_work && now < self.hung_until
    }

    /// `written` is what can be read back from the agent's file.
    pub fn leftovers(&self, written: ServerSet, written_at: Option<Ms>) -> Leftovers {
        let saved_at = self.saved_list.as_ref().map(|_| self.list_saved_at);
        Leftovers { saved: self.saved_list.clone(), written, is_file_newer: written_at > saved_at }
    }

    pub fn save<T>(&self, file: &mut Option<T>, value: T) -> Result<(), Problem> {
        if self.is_broken {
            return Err(problem(Reason::WriteFailed));
        }
        *file = Some(value);
        Ok(())
    }
}

pub struct Daemon<R> {
    driver: Driver<R>,
    catalog: Watch<Catalog>,
    keys: Vec<(String, Watch<kv::Value>)>,
    saving: Option<(Ms, ActionId, SavedList)>,
    /// The actions that hang, and when each began.
    hung: Vec<(ActionId, Ms)>,
    beat: Beat,
    alarm: Ms,
    pub status: TargetStatus,
    /// The present second, and how many turns it has had.
    turns: (Ms, u32),
}

impl<R: Reconciler> Daemon<R> {
    pub fn start(target: TargetSettings, reconciler: R, leftovers: Leftovers, now: Ms) -> Self {
        Self {
            status: target.starting_status(),
            driver: Driver::new(target, Mode::Daemon, reconciler, leftovers),
            catalog: Watch::of_service(now),
            keys: Vec::new(),
            saving: None,
            hung: Vec::new(),
            beat: Beat(instant(now)),
            alarm: now,
            turns: (0, 0),
        }
    }

    pub fn due(&self) -> Ms {
        let keys = self.keys.iter().map(|(_, watch)| watch.due);
        let save = self.saving.as_ref().map_or(NEVER, |(at, ..)| *at);
        keys.fold(self.catalog.due.min(save).min(self.alarm), Ms::min)
    }

    /// It was told to stop, and has finished what it had begun.
    pub fn has_stopped(&self) -> bool {
        self.alarm == NEVER
    }

    pub fn consul_changed(&mut self, now: Ms) {
        self.catalog.consul_changed(now);
        self.keys.iter_mut().for_each(|(_, watch)| watch.consul_changed(now));
    }

    /// Does the one thing that is due, and says whether that calls for a turn.
    pub fn step(
        &mut self,
        consul: &mut Consul,
        disk: &mut StateDisk,
        now: Ms,
        ProductRng(rng): &mut ProductRng,
    ) -> Option<Wakeup<R::Event>> {
        if self.catalog.due <= now {
            let change = self.catalog.step(consul, Data::catalog, now, rng);
            return change.map(|catalog| Wakeup::Catalog(0, catalog));
        }
        if let Some((name, watch)) = self.keys.iter_mut().find(|(_, watch)| watch.due <= now) {
            let change = watch.step(consul, |data| data.value(name), now, rng);
            return change.map(|value| Wakeup::Key(name.clone(), value));
        }
        let Some((_, id, list)) = self.saving.take_if(|(at, ..)| *at <= now) else {
            return Some(Wakeup::Alarm);
        };
        let mut file = disk.saved_list.take();
        let outcome = disk.save(&mut file, list);
        disk.saved_list = file;
        if outcome.is_ok() {
            disk.list_saved_at = now;
        }
        Some(Wakeup::ListSaved(id, outcome))
    }

    pub fn turn(
        &mut self,
        wakeup: Wakeup<R::Event>,
        disk: &StateDisk,
        has_state_file: bool,
        now: Ms,
        ProductRng(rng): &mut ProductRng,
    ) -> Result<Vec<(ActionId, R::Action)>, Violation> {
        if let Wakeup::ActionEnded(id, _) | Wakeup::ListSaved(id, _) = &wakeup {
            self.hung.retain(|(other, _)| other != id);
        }
        let folder = StateFolder {
            hangs: false,
            is_paused: disk.is_paused,
            has_saved_list: disk.saved_list.is_some(),
            has_state_file,
        };
        let clock = &mut Clock::new(instant(now), rng).with_beat(self.beat);
        let turn = self.driver.turn(wakeup, folder, clock);
        self.alarm = turn.alarm.map_or(NEVER, |alarm| rounded_up(alarm - instant(0)));
        self.status = turn.report.status;
        if let Some((id, list)) = turn.list_to_save {
            self.saving = Some((now.max(disk.hung_until) + rng.u64(1..10), id, list));
            self.hung.push((id, now));
        }
        let held = turn.actions.iter().filter(|(_, action)| disk.holds_up(action, now));
        self.hung.extend(held.map(|(id, _)| (*id, now)));
        self.keys.retain(|(name, _)| turn.keys.iter().any(|key| key.name == *name));
        for key in turn.keys {
            if !self.keys.iter().any(|(name, _)| *name == key.name) {
                self.keys.push((key.name, Watch::of_key(now)));
            }
        }
        self.check_frugality(now)?;
        let hangs = self.hung.iter().any(|(_, since)| now > since + HANG_UNNOTICED);
        let is_honest = !hangs || self.status.state != State::Joined;
        require(is_honest, Rule::JoinedMeansProven, "reported joined while work hung", now)?;
        Ok(turn.actions)
    }

    fn check_frugality(&mut self, now: Ms) -> Checked {
        let (second, turns) = self.turns;
        self.turns = (now / SECOND, if second == now / SECOND { turns + 1 } else { 1 });
        require(self.turns.1 <= MAX_TURNS_A_SECOND, Rule::Frugal, "spun in a busy loop", now)?;
        let is_spaced = self.catalog.most_in_ten_seconds <= MAX_CONSUL_REQUESTS;
        require(is_spaced, Rule::Frugal, "sent Consul over 40 requests in 10 s", now)
    }
}
