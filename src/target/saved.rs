//! The last good list on disk, so that a host can boot and join while Consul is down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Target;
use crate::disk::{Format, StateDir, Store, off_thread};
use crate::problem::Problem;
use crate::schedule::{Clock, Job, millis, secs};
use crate::servers::ServerSet;

#[derive(Serialize, Deserialize)]
struct List {
    servers: ServerSet,
}

impl Format for List {
    const KIND: &str = "servers";
    const VERSION: u64 = 1;
}

/// The agent's own file gets the disk first.
const HEAD_START: Duration = millis(25);

pub type Outcome = Result<ServerSet, Problem>;

pub struct SavedList {
    store: Arc<Store<List>>,
    /// The list to start from.
    pub initial: ServerSet,
    on_disk: ServerSet,
    attempted: ServerSet,
    job: Job,
    not_before: Option<Instant>,
    pub problem: Option<Problem>,
}

impl SavedList {
    pub fn load(target: &Target, folder: &StateDir) -> Self {
        let store = Store::<List>::new(folder, &target.name);
        let on_disk = store.load().map(|list| list.servers).unwrap_or_default();
        Self {
            store: Arc::new(store),
            initial: on_disk.clone(),
            attempted: on_disk.clone(),
            on_disk,
            job: Job::default(),
            not_before: None,
            problem: None,
        }
    }

    /// Also starts from these, which are newer if the last save failed.
    pub fn including(self, written: &ServerSet) -> Self {
        let unsaved = written.iter().filter(|server| !self.initial.contains(&server.address));
        Self {
            initial: self.initial.iter().chain(unsaved).cloned().collect::<Vec<_>>().into(),
            ..self
        }
    }

    /// The work of saving `servers`, if it is owed and due.
    pub fn plan(
        &mut self,
        servers: &ServerSet,
        clock: &mut Clock,
    ) -> Option<impl Future<Output = Outcome> + use<>> {
        if *servers != self.attempted {
            self.job.hurry(clock);
            self.not_before.get_or_insert(clock.now + HEAD_START);
        }
        self.attempted = servers.clone();
        let is_saved = *servers == self.on_disk && self.problem.is_none() && self.store.exists();
        if servers.is_empty() || is_saved {
            self.not_before = None;
            return None;
        }
        if !(self.not_before.is_none_or(|moment| clock.reached(moment)) && self.job.start(clock)) {
            return None;
        }
        self.not_before = None;
        let (store, list) = (self.store.clone(), List { servers: servers.clone() });
        Some(off_thread(move || store.save(&list).map(|()| list.servers)))
    }

    pub fn finished(&mut self, outcome: Outcome, clock: &mut Clock) {
        self.job.finish(clock.about(secs(2)), clock);
        self.problem = outcome.map(|servers| self.on_disk = servers).err();
    }

    pub fn is_saving(&self) -> bool {
        self.job.is_running() || self.not_before.is_some()
    }
}
