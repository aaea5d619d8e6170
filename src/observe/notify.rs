//! Tells systemd that we are ready, what our state is, and that we are alive.
//!
//! Under no service manager it starts no task and no thread.

use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;

use super::board::Board;
use super::status::Status;
use crate::schedule::{millis, secs};
use crate::text::one_line;

/// The longest that the agents, and so the boot, wait for our files.
const READY_WITHIN: Duration = secs(5);
/// In characters. systemd drops a message of over 4096 bytes.
const LONGEST_STATUS: usize = 400;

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

    /// Reports on a board that has its targets, for as long as the runtime lives.
    pub fn follow(&self, board: &Board) {
        if !self.is_supervised {
            return;
        }
        let (ready, preparing) = (self.ready.clone(), board.clone());
        tokio::spawn(async move {
            preparing.prepared().await;
            ready.call_once(|| send(&[NotifyState::Ready]));
        });
        tokio::spawn(show_status(board.clone()));
        if let Some(limit) = sd_notify::watchdog_enabled() {
            tokio::spawn(feed_watchdog(board.clone(), limit, || send(&[NotifyState::Watchdog])));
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
}

fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

async fn show_status(board: Board) {
    let mut shown = String::new();
    loop {
        let status = board.status_when(|status| status_line(status) != shown).await;
        shown = status_line(&status);
        send(&[NotifyState::Status(&shown)]);
    }
}

/// The lines of `/health` as one, since a line break would start another assignment.
fn status_line(status: &Status) -> String {
    let refusal = status.config_error.as_ref().map(|_| "the last reload was refused".to_owned());
    let parts: Vec<_> = status.targets.iter().map(ToString::to_string).chain(refusal).collect();
    one_line(&parts.join("; "), LONGEST_STATUS)
}

async fn feed_watchdog(board: Board, limit: Duration, feed: impl Fn()) {
    let period = (limit / 3).max(millis(10));
    loop {
        match board.stuck_target() {
            None => feed(),
            Some(name) => tracing::error!(name, "not feeding the watchdog: a target is stuck"),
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
    use crate::config::{Config, Environment, Flags, Origin};
    use crate::problem::{Problem, Reason};

    fn board() -> Board {
        let (flags, environment) = (Flags::default(), Environment::default());
        let config = Config::parse("[nomad]", &Origin::Defaults, &flags, &environment).unwrap();
        let board = Board::default();
        board.set_targets(&config.targets);
        board
    }

    #[tokio::test(start_paused = true)]
    async fn the_watchdog_goes_hungry_while_a_target_is_stuck() {
        let board = board();
        for (last_turn, expected) in [(secs(0), 3), (secs(21), 0), (secs(0), 3)] {
            board.post(board.status().targets.remove(0), false, true, Instant::now() - last_turn);
            let meals = Cell::new(0);
            let feeding = feed_watchdog(board.clone(), secs(30), || meals.set(meals.get() + 1));
            timeout(secs(29), feeding).await.unwrap_err();
            assert_eq!(meals.get(), expected);
        }
    }

    #[test]
    fn a_status_is_one_line_that_fits_a_message() {
        let mut status = board().status();
        let message = format!("x\nREADY=1{}", "\u{10ffff}".repeat(5000));
        status.targets[0].problems.push(Problem::new(Reason::WriteFailed, message));
        let line = status_line(&status);
        assert!(line.starts_with("nomad: unknown write_failed: x"), "{line}");
        assert!(!line.contains('\n') && line.len() < 4000);
    }
}
