//! The loop around the driver: it waits for something to happen, and starts what a turn decides.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tracing::Instrument;

use super::inspection::catalog_diagnostics;
use super::subscriptions::Subscriptions;
use super::{
    ActionInfo, Describe, Driver, Executor, Inspection, Mode, Reconciler, Report, SavedList,
    StateFolder, TargetSettings, Wakeup,
};
use crate::consul::{Consul, QueryObserver};
use crate::model::text::escaped;
use crate::model::time::Clock;
use crate::system::files::{Destination, StateDir, StateFile, off_thread};

/// What a running target is connected to.
pub struct Runner {
    pub target: TargetSettings,
    pub mode: Mode,
    pub consul: Arc<Consul>,
    pub state_dir: StateDir,
    /// The agent's file, of which a copy is kept before it is first replaced.
    pub file: Option<Destination>,
    pub on_query: QueryObserver,
    pub on_report: Box<dyn FnMut(Report, Instant) + Send + Sync>,
}

impl Runner {
    /// Keeps one target joined. It returns only in the modes that make a single pass.
    pub async fn run<R: Reconciler, X: Executor<R>>(
        mut self,
        reconciler: R,
        executor: X,
    ) -> Inspection {
        let executor = Arc::new(executor);
        let list_file = Arc::new(StateFile::<SavedList>::new(&self.state_dir, &self.target.name));
        let (saved, written) = (list_file.load(), executor.written_servers());
        let mut driver = Driver::new(self.target.clone(), self.mode, reconciler, saved, &written);
        if !driver.is_observing() {
            self.keep_original();
        }
        let pause_mark = self.state_dir.pause_mark(&self.target.name);
        let mut subscriptions =
            Subscriptions::new(&self.target.policy, &self.consul, &self.on_query);
        let (mut rng, mut running, mut wakeup) = (Rng::new(), JoinSet::new(), Wakeup::Alarm);
        loop {
            let folder = StateFolder {
                // Checked on every turn, so nothing starts once `rejoin pause` has returned.
                is_paused: pause_mark.exists(),
                has_saved_list: list_file.exists(),
                has_state_file: executor.has_state_file(),
            };
            let now = Instant::now();
            let turn = driver.turn(wakeup, folder, &mut Clock::new(now, &mut rng));
            subscriptions.watch(turn.datacenters, turn.keys);
            for action in turn.actions {
                running.spawn(execute(executor.clone(), action).in_current_span());
            }
            if let Some(list) = turn.list_to_save {
                let file = list_file.clone();
                running.spawn(off_thread(move || Wakeup::ListSaved(file.save(&list))));
            }
            (self.on_report)(turn.report, now);
            let Some(alarm) = turn.alarm else { break };
            wakeup = tokio::select! {
                Some(ended) = running.join_next() => {
                    ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic()))
                }
                change = subscriptions.next() => change,
                () = sleep_until(alarm.into()) => Wakeup::Alarm,
            };
        }
        if !matches!(self.mode, Mode::Inspect { .. }) {
            return Inspection::default();
        }
        let inspection = executor.inspect(&self.target, driver.reconciler(), driver.view());
        let mut inspection = Box::pin(inspection).await;
        let first = catalog_diagnostics(&self.target, &self.consul, driver.view());
        inspection.diagnostics.splice(..0, first);
        inspection
    }

    fn keep_original(&self) {
        let Some(file) = &self.file else { return };
        if let Err(error) = self.state_dir.keep_original(&self.target.name, file) {
            tracing::warn!("keeping no copy of {}: {error}", file.path.display());
        }
    }
}

async fn execute<R: Reconciler, X: Executor<R>>(
    executor: Arc<X>,
    action: R::Action,
) -> Wakeup<R::Event> {
    let info = action.info();
    log_step(info, &"started");
    let event = Box::pin(executor.execute(action)).await;
    log_step(info, &event);
    Wakeup::ActionEnded(event)
}

fn log_step(action: ActionInfo, step: &dyn fmt::Display) {
    if action.is_routine {
        tracing::trace!("{}: {}", action.name, escaped(&step.to_string()));
    } else {
        tracing::debug!("{}: {}", action.name, escaped(&step.to_string()));
    }
}
