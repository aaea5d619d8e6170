//! Records the last destructive action, so that the budget outlives a restart of rejoin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::DisruptionBudget;
use crate::model::{Problem, StateFormat};
use crate::system::files::{BootTime, StateDir, StateFile, write_state};

#[derive(Serialize, Deserialize)]
struct LastDisruption {
    at: BootTime,
}

impl StateFormat for LastDisruption {
    const KIND: &str = "restart";
    const VERSION: u64 = 1;
}

pub struct BudgetFile(Arc<StateFile<LastDisruption>>);

impl BudgetFile {
    pub fn new(folder: &StateDir, target: &str) -> Self {
        Self(Arc::new(StateFile::new(folder, target)))
    }

    /// With no `min_interval`, it allows no action.
    pub fn load(&self, min_interval: Option<Duration>) -> DisruptionBudget {
        // An unreadable record may be of an action a moment ago.
        let age = || self.0.load().map_or(Duration::ZERO, |last| last.at.age_at(&BootTime::now()));
        let left = min_interval.filter(|_| self.0.exists()).map(|all| all.saturating_sub(age()));
        DisruptionBudget::new(min_interval, left.map(|left| Instant::now() + left))
    }

    /// Call this first: an action that could not be recorded could repeat without limit.
    pub async fn record(&self) -> Result<(), Problem> {
        let store = self.0.clone();
        write_state(move || store.save(&LastDisruption { at: BootTime::now() })).await
    }

    /// For an action that was recorded and then did not happen. The record that it replaced had
    /// already run out.
    pub async fn refund(&self) {
        let store = self.0.clone();
        write_state(move || store.remove()).await
    }
}
