//! Records the last disruptive action, so that the budget outlives a restart of rejoin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Attempt, Budget, FILE_WORK, HANG_HINT};
use crate::model::{Problem, Reason, StateFormat};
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
    pub fn load(&self, min_interval: Option<Duration>) -> Budget {
        // An unreadable record may be of an action a moment ago.
        let age = || self.0.load().map_or(Duration::ZERO, |last| last.at.age_at(&BootTime::now()));
        let left = min_interval.filter(|_| self.0.exists()).map(|all| all.saturating_sub(age()));
        Budget { min_interval, not_before: left.map(|left| Instant::now() + left) }
    }

    /// Runs the action only once it is on record, because otherwise it could repeat without limit.
    /// If the disk is slow, the reasons for the action are out of date, and it does not run.
    pub async fn spend(&self, action: impl Future<Output = Attempt>) -> Attempt {
        let (file, same_file) = (self.0.clone(), self.0.clone());
        let record = write_state(move || file.save(&LastDisruption { at: BootTime::now() }));
        let hangs = |_| {
            let message = "the state folder does not answer";
            Err(Problem::new(Reason::WriteFailed, message).hint(HANG_HINT))
        };
        if let Err(problem) = timeout(FILE_WORK, record).await.unwrap_or_else(hangs) {
            return Attempt::NotStarted(problem);
        }
        let attempt = action.await;
        if matches!(attempt, Attempt::NotStarted(_)) {
            // The record that this one replaced had already run out.
            write_state(move || same_file.remove()).await;
        }
        attempt
    }
}
