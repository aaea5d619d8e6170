//! Closes the client's connections to dead servers.
//!
//! A client keeps one connection to one server. If that server vanishes, the next heartbeat hangs
//! for up to 40 s, and the other servers mark the node down after 10 s. A call on a closed
//! connection fails at once, and the client then tries its next server.

use std::time::Duration;

use crate::agents::nomad::logic::{Action, ServerTable};
use crate::engine::{Job, Plan};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Warning, WarningReason};

/// Each new dial needs its own close, and a client that was just freed often dials again.
const RETRY: Backoff = Backoff { first: millis(20), max: secs(1) };

/// Whether connections can be closed on this host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Closing {
    #[default]
    TurnedOff,
    Possible,
    /// It holds the cause.
    Impossible(String),
}

#[derive(Debug)]
pub struct Closer {
    closing: Closing,
    job: Job,
    /// Why the last close failed. It lasts only as long as the trouble with the servers.
    error: Option<String>,
}

impl Closer {
    pub fn new(closing: Closing) -> Self {
        Self { closing, job: Job::default(), error: None }
    }

    pub fn is_possible(&self) -> bool {
        self.closing == Closing::Possible
    }

    /// Call it only while another server of the client's cluster answers.
    pub fn plan(&mut self, table: &ServerTable, plan: &mut Plan<Action>, clock: &mut Clock) {
        let dead = table.dead().filter(|server| table.is_surely_dead(server, clock.now));
        let dead = Vec::from_iter(dead.cloned());
        if self.is_possible() && !dead.is_empty() {
            plan.start_if_due(&mut self.job, clock, || Action::CloseConnections(dead));
        }
    }

    /// For when a server has just been found dead.
    pub fn close_now(&mut self, clock: &mut Clock) {
        self.job.run_now(clock);
    }

    /// A call of ours to the client may make it dial a dead server.
    pub fn expect_a_dial(&mut self, clock: &mut Clock) {
        self.job.run_within(RETRY.first, clock);
    }

    /// Says whether any socket was closed.
    pub fn closed(&mut self, outcome: Result<usize, String>, clock: &mut Clock) -> bool {
        let has_closed = matches!(outcome, Ok(1..));
        if has_closed {
            self.job.finish(RETRY.first, clock);
        } else {
            self.job.retry(RETRY, Duration::ZERO, clock);
        }
        // A close that found no socket has not shown that one could be closed.
        if outcome != Ok(0) {
            self.error = outcome.err();
        }
        has_closed
    }

    pub fn stop(&mut self) {
        self.error = None;
    }

    pub fn warning(&self) -> Option<Warning> {
        let why = match &self.closing {
            Closing::Impossible(why) => why,
            Closing::TurnedOff | Closing::Possible => self.error.as_ref()?,
        };
        let message = format!(
            "rejoin cannot close connections, so this node may lose its allocations if a server \
             stops answering: {why}"
        );
        Some(Warning::new(WarningReason::SlowRescue, message))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn one_failed_close_does_not_warn_for_ever() {
        let (mut closer, mut rng) = (Closer::new(Closing::Possible), fastrand::Rng::with_seed(1));
        closer.closed(Err("netlink failed".into()), &mut Clock::new(Instant::now(), &mut rng));
        assert!(closer.warning().is_some());
        closer.stop();
        assert!(closer.warning().is_none());
    }
}
