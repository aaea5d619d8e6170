//! Looks at the state folder before each turn, and lets the target go on if that hangs.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::{FILE_WORK, StateFolder};
use crate::model::{Adoption, Maintenance};
use crate::system::files::{ChangeGuard, on_state_thread};

#[derive(Default)]
pub struct Look {
    pub folder: StateFolder,
    pub pause: Option<Maintenance>,
    /// The lock that `rejoin pause` waits for.
    pub guard: Option<Arc<ChangeGuard>>,
    /// It has been taken out of the folder, so no later look finds it.
    pub adoption: Option<Adoption>,
}

pub struct FolderMonitor {
    /// It may block.
    look: Arc<dyn Fn() -> Look + Send + Sync>,
    last: Option<StateFolder>,
    /// A look that has taken too long. No other begins until it ends.
    overdue: Option<BoxFuture<'static, Look>>,
}

impl FolderMonitor {
    pub fn new(look: impl Fn() -> Look + Send + Sync + 'static) -> Self {
        Self { look: Arc::new(look), last: None, overdue: None }
    }

    /// While the folder hangs, this repeats what it last held. Nobody can pause or resume a target
    /// then either.
    pub async fn look(&mut self) -> Look {
        // What an overdue look has found is old, so another follows it.
        self.overdue.take_if(|look| look.now_or_never().is_some());
        if self.overdue.is_none() {
            let look = self.look.clone();
            let mut look = on_state_thread(move || look()).boxed();
            match timeout(FILE_WORK, &mut look).await {
                Ok(look) => return Look { folder: *self.last.insert(look.folder), ..look },
                Err(_) => self.overdue = Some(look),
            }
        }
        // A target that has never seen the folder may be paused.
        let unseen = StateFolder { is_paused: true, ..StateFolder::default() };
        Look {
            folder: StateFolder { hangs: true, ..self.last.unwrap_or(unseen) },
            ..Look::default()
        }
    }
}
