//! The loop around the driver: it waits for something to happen, and starts what a turn decides.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::folder_monitor::{FolderMonitor, Look};
use super::inspection::catalog_diagnostics;
use super::subscriptions::Subscriptions;
use super::{
    ActionId, ActionInfo, Describe, Driver, Executor, INSPECT_TIMEOUT, Inspection, Leftovers, Mode,
    Reconciler, Report, SavedList, StateFolder, TargetSettings, Wakeup,
};
use crate::consul::{Consul, Subscriber};
use crate::model::Adoption;
use crate::model::text::escaped;
use crate::model::time::{Clock, millis};
use crate::system::files::{
    ChangeGuard, Destination, ManagedFile, PauseFiles, StateDir, StateFile, off_thread, write_state,
};
use crate::system::timer::{BEAT, Timer};

/// What a running target is connected to.
pub struct Runner {
    pub target: TargetSettings,
    pub mode: Mode,
    pub consul: Arc<Consul>,
    pub state_dir: StateDir,
    /// The agent's file.
    pub file: Option<Destination>,
    /// The target stops when the sender is dropped.
    pub stop: watch::Receiver<()>,
    pub subscriber: Arc<Subscriber>,
    pub on_report: Box<dyn FnMut(Report, Instant) + Send + Sync>,
}

impl Runner {
    /// Keeps one target joined. It returns when it is stopped, or at the end of a single pass.
    pub async fn run<R: Reconciler, X: Executor<R>>(
        mut self,
        reconciler: R,
        executor: X,
    ) -> Inspection {
        let executor = Arc::new(executor);
        let list_file = Arc::new(StateFile::<SavedList>::new(&self.state_dir, &self.target.name));
        let leftovers = self.leftovers(list_file.clone(), executor.clone()).await;
        let mut driver = Driver::new(self.target.clone(), self.mode, reconciler, leftovers);
        let mut state_folder =
            self.folder_monitor(driver.is_observing(), list_file.clone(), executor.clone());
        let (mut timer, mut was_stopped) = (Timer::new(), false);
        let mut subscriptions =
            Subscriptions::new(&self.target.policy, &self.consul, &self.subscriber);
        let (mut rng, mut running, mut wakeup) = (Rng::new(), JoinSet::new(), Wakeup::Alarm);
        loop {
            let Look { folder, pause, guard, adoption } = state_folder.look().await;
            let now = Instant::now();
            let mut turn =
                driver.turn(wakeup, folder, &mut Clock::new(now, &mut rng).with_beat(*BEAT));
            subscriptions.watch(turn.datacenters, turn.services, turn.keys);
            for (id, action) in turn.actions {
                let guard = guard.clone().filter(|_| action.info().effect.holds_up_a_pause());
                running.spawn(execute(executor.clone(), id, action, guard).in_current_span());
            }
            drop(guard);
            if let Some((id, list)) = turn.list_to_save {
                let file = list_file.clone();
                running.spawn(write_state(move || Wakeup::ListSaved(id, file.save(&list))));
            }
            // A drain is about the whole host, and so says more than a pause.
            turn.report.status.maintenance = turn.report.status.maintenance.or(pause);
            (self.on_report)(turn.report, now);
            let Some(alarm) = turn.alarm else { break };
            if let Some(Adoption { offer }) = adoption {
                wakeup = Wakeup::Adopt(offer);
                continue;
            }
            wakeup = tokio::select! {
                Some(ended) = running.join_next() => {
                    ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic()))
                }
                change = subscriptions.next() => change,
                _ = self.stop.changed(), if !was_stopped => {
                    was_stopped = true;
                    Wakeup::Stop
                }
                () = timer.sleep_until(alarm) => Wakeup::Alarm,
            };
        }
        if !matches!(self.mode, Mode::Inspect { .. }) {
            return Inspection::default();
        }
        let inspection = executor.inspect(&self.target, driver.reconciler(), driver.view());
        // Only a disk that hangs takes longer than the network may.
        let inspection = timeout(INSPECT_TIMEOUT + millis(300), Box::pin(inspection)).await;
        let mut inspection = inspection.unwrap_or_else(|_| Inspection::timed_out());
        let first = catalog_diagnostics(&self.target, &self.consul, driver.view());
        inspection.diagnostics.splice(..0, first);
        inspection
    }

    fn folder_monitor<R: Reconciler>(
        &self,
        is_observing: bool,
        list_file: Arc<StateFile<SavedList>>,
        executor: Arc<impl Executor<R>>,
    ) -> FolderMonitor {
        let pause_files = PauseFiles::new(&self.state_dir, &self.target.name);
        let adoptions = StateFile::<Adoption>::new(&self.state_dir, &self.target.name);
        FolderMonitor::new(move || {
            let guard = (!is_observing).then(|| Arc::new(pause_files.guard()));
            let pause = pause_files.current();
            let folder = StateFolder {
                hangs: false,
                is_paused: pause.is_some(),
                has_saved_list: list_file.exists(),
                has_state_file: executor.has_state_file(),
            };
            let adoption = if is_observing { None } else { adoptions.take() };
            Look { folder, pause, guard, adoption }
        })
    }

    async fn leftovers<R: Reconciler>(
        &self,
        list_file: Arc<StateFile<SavedList>>,
        executor: Arc<impl Executor<R>>,
    ) -> Leftovers {
        let file = self.file.clone().map(ManagedFile::new);
        off_thread(move || Leftovers {
            written: executor.written_servers(),
            ..Leftovers::load(&list_file, file.as_ref())
        })
        .await
    }
}

impl Leftovers {
    /// It may block.
    pub fn load(list: &StateFile<SavedList>, agents_file: Option<&ManagedFile>) -> Self {
        let is_file_newer = agents_file.and_then(ManagedFile::modified) > list.modified();
        Self { saved: list.load(), is_file_newer, ..Self::default() }
    }
}

async fn execute<R: Reconciler, X: Executor<R>>(
    executor: Arc<X>,
    id: ActionId,
    action: R::Action,
    _guard: Option<Arc<ChangeGuard>>,
) -> Wakeup<R::Event> {
    let info = action.info();
    log_step(info, &"started");
    let event = Box::pin(executor.execute(action)).await;
    log_step(info, &event);
    Wakeup::ActionEnded(id, event)
}

fn log_step(action: ActionInfo, step: &dyn fmt::Display) {
    if action.is_routine {
        tracing::trace!("{}: {}", action.name, escaped(&step.to_string()));
    } else {
        tracing::debug!("{}: {}", action.name, escaped(&step.to_string()));
    }
}
