//! Tells systemd that we are ready, what our state is, and that we are alive.
//!
//! Under no service manager it starts no task and no thread.

use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;

use super::StatusStore;
use crate::model::Status;
use crate::model::text::one_line;
use crate::model::time::{millis, secs};

/// The longest that the agents, and so the boot, wait for our files.
const READY_WITHIN: Duration = secs(5);
/// In characters. systemd drops a message of over 4096 bytes.
const MAX_STATUS_CHARS: usize = 400;

#[derive(Clone)]
pub struct Notifier {
    is_supervised: bool,
    ready: Arc<Once>,
}

impl Notifier {
    /// Starts the time limit on readiness, so call it before touching the disk.
    pub fn start() -> Self {
        let is_supervised = std::env::var_os("NOTIFY_SOCKET").is_some();
        let notifier = Self { is_supervised, ready: Arc::new(Once::new()) };
        if is_supervised {
            // On a thread, because a hung disk can stop the runtime and its timers.
            let ready = notifier.ready.clone();
            let limit = thread::Builder::new().spawn(move || {
                thread::sleep(READY_WITHIN);
                ready.call_once(|| {
                    tracing::warn!("letting the agents start before their files are written");
                    send(&[NotifyState::Ready]);
                });
            });
            if let Err(error) = limit {
                tracing::warn!("cannot limit the wait for the agents' files: {error}");
            }
        }
        notifier
    }

    /// Reports on the targets for as long as the runtime lives. Call it once they are in the store.
    pub fn follow(&self, statuses: &StatusStore) {
        if !self.is_supervised {
            return;
        }
        let (ready, preparing) = (self.ready.clone(), statuses.clone());
        tokio::spawn(async move {
            preparing.prepared().await;
            ready.call_once(|| send(&[NotifyState::Ready]));
        });
        tokio::spawn(show_status(statuses.clone()));
        if let Some(limit) = sd_notify::watchdog_enabled() {
            tokio::spawn(feed_watchdog(statuses.clone(), limit, || send(&[NotifyState::Watchdog])));
        }
    }

    pub async fn during_reload<T>(&self, reload: impl Future<Output = T>) -> T {
        // While we are still starting, the READY that ends a reload would release the agents.
        if !self.ready.is_completed() {
            return reload.await;
        }
        // With the time, Type=notify-reload works too.
        let now = NotifyState::monotonic_usec_now();
        send(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        let outcome = reload.await;
        send(&[NotifyState::Ready]);
        outcome
    }

    pub fn stopping(&self) {
        // No READY may follow.
        self.ready.call_once(|| {});
        send(&[NotifyState::Stopping]);
    }

    /// Asks systemd not to kill us while a reload or a restart finishes.
    pub fn extend_stop(&self, by: Duration) {
        send(&[NotifyState::ExtendTimeoutUsec(by.as_micros().try_into().unwrap_or(u32::MAX))]);
    }
}

fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

async fn show_status(statuses: StatusStore) {
    let mut shown = String::new();
    loop {
        let status = statuses.status_when(|status| status_line(status) != shown).await;
        shown = status_line(&status);
        send(&[NotifyState::Status(&shown)]);
    }
}

/// The lines of `/health` as one, since a line break would start another assignment.
fn status_line(status: &Status) -> String {
    let refusal =
        status.config_error.as_ref().map(|_| "the last config reload was refused".to_owned());
    let parts: Vec<_> = status.targets.iter().map(ToString::to_string).chain(refusal).collect();
    one_line(&parts.join("; "), MAX_STATUS_CHARS)
}

async fn feed_watchdog(statuses: StatusStore, limit: Duration, feed: impl Fn()) {
    let period = (limit / 3).max(millis(10));
    loop {
        match statuses.stuck_target() {
            None => feed(),
            Some(name) => tracing::error!(
                name,
                "a target is stuck, so rejoin has stopped notifying systemd's watchdog"
            ),
        }
        tokio::time::sleep(period).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Instant;

    use tokio::time::timeout;

    use super::*;
    use crate::engine::{Report, TargetSettings};
    use crate::model::{Problem, Reason, Selector};

    fn statuses() -> StatusStore {
        let statuses = StatusStore::default();
        statuses.set_targets([&TargetSettings::new("nomad", "nomad", Selector::new("nomad"))]);
        statuses
    }

    #[tokio::test(start_paused = true)]
    async fn the_watchdog_is_not_fed_while_a_target_is_stuck() {
        let statuses = statuses();
        for (last_turn, expected) in [(secs(0), 3), (secs(21), 0), (secs(0), 3)] {
            let status = statuses.status().targets.remove(0);
            let report =
                Report { status, is_provisional: false, is_prepared: true, repairs: Vec::new() };
            statuses.record(report, Instant::now() - last_turn);
            let pings = Cell::new(0);
            let feeding = feed_watchdog(statuses.clone(), secs(30), || pings.set(pings.get() + 1));
            timeout(secs(29), feeding).await.unwrap_err();
            assert_eq!(pings.get(), expected);
        }
    }

    #[test]
    fn a_status_is_one_line_that_fits_a_message() {
        let mut status = statuses().status();
        let message = format!("x\nREADY=1{}", "\u{10ffff}".repeat(5000));
        status.targets[0].problems.push(Problem::new(Reason::WriteFailed, message));
        let line = status_line(&status);
        assert!(line.starts_with("nomad: unknown write_failed: x"), "{line}");
        assert!(!line.contains('\n') && line.len() < 4000);
    }
}
