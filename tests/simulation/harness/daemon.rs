//! One process of rejoin with one target: the real driver, and what the runner does around it.

use fastrand::Rng;
use rejoin::consul::kv;
use rejoin::engine::{Driver, Mode, Reconciler, SavedList, StateFolder, TargetSettings, Wakeup};
use rejoin::model::time::Clock;
use rejoin::model::{Catalog, Problem, Reason, ServerSet, TargetStatus};

use super::consul::{Consul, Data, Watch};
use super::{Checked, Ms, NEVER, Rule, SECOND, Violation, instant, problem, require, rounded_up};

const MAX_TURNS_A_SECOND: u32 = 200;
const MAX_CONSUL_REQUESTS: usize = 40;

/// The part of the state folder that every kind has.
#[derive(Default)]
pub struct StateDisk {
    pub saved_list: Option<SavedList>,
    pub is_paused: bool,
    pub is_broken: bool,
}

impl StateDisk {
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
    saving: Option<(Ms, SavedList)>,
    alarm: Ms,
    pub status: TargetStatus,
    /// The present second, and how many turns it has had.
    turns: (Ms, u32),
}

impl<R: Reconciler> Daemon<R> {
    pub fn start(
        target: TargetSettings,
        reconciler: R,
        disk: &StateDisk,
        written: &ServerSet,
        now: Ms,
    ) -> Self {
        Self {
            status: target.starting_status(),
            driver: Driver::new(target, Mode::Daemon, reconciler, disk.saved_list.clone(), written),
            catalog: Watch::new(now),
            keys: Vec::new(),
            saving: None,
            alarm: now,
            turns: (0, 0),
        }
    }

    pub fn due(&self) -> Ms {
        let keys = self.keys.iter().map(|(_, watch)| watch.due);
        let save = self.saving.as_ref().map_or(NEVER, |(at, _)| *at);
        keys.fold(self.catalog.due.min(save).min(self.alarm), Ms::min)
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
        rng: &mut Rng,
    ) -> Option<Wakeup<R::Event>> {
        if self.catalog.due <= now {
            let change = self.catalog.step(consul, Data::catalog, now, rng);
            return change.map(|catalog| Wakeup::Catalog(0, catalog));
        }
        if let Some((name, watch)) = self.keys.iter_mut().find(|(_, watch)| watch.due <= now) {
            let change = watch.step(consul, |data| data.value(name), now, rng);
            return change.map(|value| Wakeup::Key(name.clone(), value));
        }
        let Some((_, list)) = self.saving.take_if(|(at, _)| *at <= now) else {
            return Some(Wakeup::Alarm);
        };
        let mut file = disk.saved_list.take();
        let outcome = disk.save(&mut file, list);
        disk.saved_list = file;
        Some(Wakeup::ListSaved(outcome))
    }

    pub fn turn(
        &mut self,
        wakeup: Wakeup<R::Event>,
        disk: &StateDisk,
        has_state_file: bool,
        now: Ms,
        rng: &mut Rng,
    ) -> Result<Vec<R::Action>, Violation> {
        let folder = StateFolder {
            is_paused: disk.is_paused,
            has_saved_list: disk.saved_list.is_some(),
            has_state_file,
        };
        let turn = self.driver.turn(wakeup, folder, &mut Clock::new(instant(now), rng));
        self.alarm = rounded_up(turn.alarm.unwrap() - instant(0));
        self.status = turn.report.status;
        if let Some(list) = turn.list_to_save {
            self.saving = Some((now + rng.u64(1..10), list));
        }
        self.keys.retain(|(name, _)| turn.keys.iter().any(|key| key.name == *name));
        for key in turn.keys {
            if !self.keys.iter().any(|(name, _)| *name == key.name) {
                self.keys.push((key.name, Watch::new(now)));
            }
        }
        self.check_frugality(now)?;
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
