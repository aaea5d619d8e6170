//! Records the last destructive step, so that its ration outlives a restart of rejoin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Ration;
use crate::disk::{Format, Stamp, StateDir, Store, off_thread};
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
struct Last {
    at: Stamp,
}

impl Format for Last {
    const KIND: &str = "restart";
    const VERSION: u64 = 1;
}

pub struct Cooldown(Arc<Store<Last>>);

impl Cooldown {
    pub fn new(folder: &StateDir, target: &str) -> Self {
        Self(Arc::new(Store::new(folder, target)))
    }

    /// With no `min_interval`, it allows no step.
    pub fn ration(&self, min_interval: Option<Duration>) -> Ration {
        // An unreadable record may be of a step a moment ago.
        let age = || self.0.load().map_or(Duration::ZERO, |last| last.at.age_at(&Stamp::now()));
        let left = min_interval.filter(|_| self.0.exists()).map(|all| all.saturating_sub(age()));
        Ration::new(min_interval, left.map(|left| Instant::now() + left))
    }

    /// Call this first: a step that could not be recorded could repeat without limit.
    pub async fn begin(&self) -> Result<(), Problem> {
        let store = self.0.clone();
        off_thread(move || store.save(&Last { at: Stamp::now() })).await
    }
}
