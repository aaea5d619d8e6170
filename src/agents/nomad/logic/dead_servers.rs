//! Finds the servers that have gone silent, and has the client's connections to them closed.
//!
//! A client keeps one connection to one server. If that server vanishes, the next heartbeat hangs
//! for up to 40 s, and the other servers mark the node down after 10 s. A call on a closed
//! connection fails at once, and the client then tries its next server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Action;
use crate::engine::Job;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Endpoint, Warning, WarningReason};

/// How long a check's result may be acted on. It outlasts the next check.
const VALID_FOR: Duration = secs(5);
/// Each new dial needs its own close, and a client that was just freed often dials again.
const CLOSE: Backoff = Backoff { first: millis(20), max: secs(1) };
const MAX_WATCHED: usize = 32;

/// Whether connections can be closed on this host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Closing {
    #[default]
    TurnedOff,
    Possible,
    /// Why not.
    Impossible(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
}

#[derive(Debug, Default)]
struct Watch {
    job: Job,
    last: Option<(Liveness, Instant)>,
}

impl Watch {
    fn is(&self, liveness: Liveness, now: Instant) -> bool {
        self.last.is_some_and(|(found, at)| found == liveness && now <= at + VALID_FOR)
    }

    fn was_dead(&self) -> bool {
        matches!(self.last, Some((Liveness::Dead, _)))
    }
}

#[derive(Debug)]
pub struct DeadServers {
    closing: Closing,
    watches: BTreeMap<Endpoint, Watch>,
    close_job: Job,
    /// Why a close failed, until another succeeds.
    close_error: Option<String>,
}

impl DeadServers {
    pub fn new(closing: Closing) -> Self {
        Self { closing, watches: BTreeMap::new(), close_job: Job::default(), close_error: None }
    }

    /// A server stays watched after a push has taken it off the client's list, because a call may
    /// still hang on it.
    pub fn suspect(&mut self, server: &Endpoint) {
        let may_watch = self.closing == Closing::Possible
            && server.host.ip().is_some()
            && self.watches.len() < MAX_WATCHED;
        if may_watch && !self.watches.contains_key(server) {
            self.watches.insert(server.clone(), Watch::default());
        }
    }

    pub fn plan_checks(&mut self, clock: &mut Clock) -> Vec<Action> {
        let mut checks = Vec::new();
        for (server, watch) in &mut self.watches {
            if watch.job.is_due(clock) {
                watch.job.start(clock);
                checks.push(Action::CheckLiveness(server.clone()));
            }
        }
        checks
    }

    /// For when nothing is wrong any more.
    pub fn forget(&mut self) {
        self.watches.retain(|_, watch| watch.job.is_running());
        self.watches.values_mut().for_each(|watch| watch.last = None);
    }

    /// `rarely` is how often a live server is checked again, at the least.
    pub fn checked(
        &mut self,
        server: &Endpoint,
        liveness: Liveness,
        (splay, rarely): (Duration, Duration),
        clock: &mut Clock,
    ) {
        let is_any_dead = self.is_any_dead();
        let Some(watch) = self.watches.get_mut(server) else { return };
        match liveness {
            Liveness::Dead => watch.job.finish(clock.up_to(splay), clock),
            Liveness::Alive => {
                let max = if is_any_dead { VALID_FOR } else { rarely };
                watch.job.retry(Backoff { first: secs(1), max }, splay, clock)
            }
        }
        if liveness == Liveness::Dead && !watch.was_dead() {
            self.close_job.run_now(clock);
        }
        watch.last = Some((liveness, clock.now));
    }

    /// Takes in what an ordinary probe has found.
    pub fn probed(&mut self, server: &Endpoint, has_answered: bool, clock: &mut Clock) {
        if !has_answered {
            self.suspect(server);
        }
        let Some(watch) = self.watches.get_mut(server) else { return };
        if has_answered && watch.was_dead() {
            watch.last = None;
        } else if !has_answered && !watch.job.is_running() && !watch.was_dead() {
            watch.job.run_now(clock);
        }
    }

    /// Call it only while another server of the client's cluster answers.
    pub fn plan_close(&mut self, clock: &mut Clock) -> Option<Action> {
        let mut dead = Vec::new();
        for (server, watch) in &mut self.watches {
            if watch.is(Liveness::Dead, clock.now) {
                dead.push(server.clone());
            } else if watch.was_dead() && !watch.job.is_running() {
                watch.job.run_now(clock);
            }
        }
        if dead.is_empty() || !self.close_job.is_due(clock) {
            return None;
        }
        self.close_job.start(clock);
        Some(Action::CloseConnections(dead))
    }

    /// Says whether any socket was closed.
    pub fn closed(&mut self, outcome: Result<usize, String>, clock: &mut Clock) -> bool {
        let has_closed = matches!(outcome, Ok(1..));
        if has_closed {
            self.close_job.finish(CLOSE.first, clock);
        } else {
            self.close_job.retry(CLOSE, Duration::ZERO, clock);
        }
        if outcome != Ok(0) {
            self.close_error = outcome.err();
        }
        has_closed
    }

    /// Our call to the client may make it dial a dead server.
    pub fn expect_a_dial(&mut self, clock: &mut Clock) {
        self.close_job.run_within(CLOSE.first, clock);
    }

    pub fn is_any_dead(&self) -> bool {
        self.watches.values().any(Watch::was_dead)
    }

    pub fn has(&self, server: &Endpoint) -> bool {
        self.watches.get(server).is_some_and(Watch::was_dead)
    }

    pub fn is_alive(&self, server: &Endpoint, now: Instant) -> bool {
        self.watches.get(server).is_some_and(|watch| watch.is(Liveness::Alive, now))
    }

    pub fn warning(&self) -> Option<Warning> {
        let why = match &self.closing {
            Closing::Impossible(why) => why,
            Closing::TurnedOff | Closing::Possible => self.close_error.as_ref()?,
        };
        let message = format!(
            "rejoin cannot close connections, so this node may lose its allocations if a \
             server stops answering: {why}"
        );
        Some(Warning::new(WarningReason::SlowRescue, message))
    }
}
