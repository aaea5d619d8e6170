//! One service's last good list, together with its copy on disk.

use std::time::{Duration, Instant};

use super::{
    ActionInfo, Effect, Leftovers, ListOrigin, Persisted, SavedList, ServerTracker, ServerView,
    StateFileStatus, TrackingPolicy,
};
use crate::consul::Observation;
use crate::consul::health::Service;
use crate::model::time::Clock;
use crate::model::{Catalog, Problem};

pub const SAVE_LIST: ActionInfo = ActionInfo::file_work("save the server list", Effect::SavesState);

#[derive(Debug)]
pub struct TrackedList {
    tracker: ServerTracker,
    saved: Persisted<SavedList>,
}

impl TrackedList {
    pub fn new(policy: TrackingPolicy, leftovers: Leftovers, save_delay: Duration) -> Self {
        let ((list, origin), on_disk) = match policy.selector.has_service() {
            true => (leftovers.initial_list(&policy.selection_id()), leftovers.saved),
            // An earlier config's list stays on disk, in case `service` was removed by mistake.
            false => ((SavedList::default(), ListOrigin::NoService), None),
        };
        let saved = Persisted::new(on_disk).with_delay(save_delay);
        Self { tracker: ServerTracker::new(policy, list, origin), saved }
    }

    pub fn view(&self) -> &ServerView {
        self.tracker.view()
    }

    /// How many of the policy's datacenters must be watched now.
    pub fn watch_count(&self) -> usize {
        self.tracker.watch_count()
    }

    pub fn query(&self, place: usize) -> Service {
        self.tracker.policy().query(place)
    }

    pub fn observe(&mut self, place: usize, catalog: &Observation<Catalog>, now: Instant) {
        self.tracker.observe(place, catalog, now);
    }

    /// Brings the view up to date, and gives the list if it is to be saved now.
    pub fn advance(&mut self, file: StateFileStatus, clock: &mut Clock) -> Option<SavedList> {
        self.tracker.advance(clock);
        self.saved.set(self.tracker.list_to_save(), clock);
        self.saved.plan(file, clock)
    }

    pub fn saved(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.saved.saved(outcome, clock);
    }

    pub fn waits_to_save(&self) -> bool {
        self.saved.is_waiting()
    }

    pub fn save_problem(&self) -> Option<&Problem> {
        self.saved.problem()
    }
}
