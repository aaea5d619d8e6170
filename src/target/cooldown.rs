//! Keeps destructive steps apart, across restarts of rejoin too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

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

    /// The earliest time for the next step, if there has been one.
    pub fn ends_at(&self, interval: Duration) -> Option<Instant> {
        // An unreadable record may be of a step a moment ago.
        let age = || self.0.load().map_or(Duration::ZERO, |last| last.at.age_at(&Stamp::now()));
        self.0.exists().then(|| Instant::now() + interval.saturating_sub(age()))
    }

    /// Call this first: a step that could not be recorded could repeat without limit.
    pub async fn begin(&self) -> Result<(), Problem> {
        let store = self.0.clone();
        off_thread(move || store.save(&Last { at: Stamp::now() })).await
    }
}
