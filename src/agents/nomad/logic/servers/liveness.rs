//! Checks patiently whether a server is dead, because only then may its connections be closed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ANSWER_VALID_FOR, ServerTable};
use crate::agents::nomad::logic::Action;
use crate::engine::{Job, Plan};
use crate::model::Endpoint;
use crate::model::time::{Backoff, Clock, secs};

const MAX_WATCHED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
}

/// A server stays watched after a push has taken it off the client's list, because a call may still
/// hang on it.
#[derive(Debug, Default)]
pub struct LivenessChecks(BTreeMap<Endpoint, Job>);

impl LivenessChecks {
    pub fn watch(&mut self, server: &Endpoint) {
        if server.host.ip().is_some() && self.0.len() < MAX_WATCHED {
            self.0.entry(server.clone()).or_default();
        }
    }

    /// For a server that has just missed another probe.
    pub fn check_now(&mut self, server: &Endpoint, clock: &mut Clock) {
        self.watch(server);
        if let Some(job) = self.0.get_mut(server).filter(|job| !job.is_running()) {
            job.run_now(clock);
        }
    }

    pub fn plan(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        for (server, job) in &mut self.0 {
            plan.start_if_due(job, clock, || Action::CheckLiveness(server.clone()));
        }
    }

    pub fn stop(&mut self, table: &mut ServerTable) {
        self.0.retain(|_, job| job.is_running());
        table.forget_deaths();
    }

    /// While no server is dead, a live one is checked less and less often, down to `longest_wait`.
    pub fn checked(
        &mut self,
        server: &Endpoint,
        liveness: Liveness,
        table: &mut ServerTable,
        (splay, longest_wait): (Duration, Duration),
        clock: &mut Clock,
    ) {
        let Some(job) = self.0.get_mut(server) else { return };
        match liveness {
            Liveness::Dead => {
                table.note_death(server, clock.now);
                job.finish(clock.up_to(splay), clock);
            }
            Liveness::Alive => {
                // A close needs a fresh answer from another server.
                let max =
                    if table.dead().next().is_some() { ANSWER_VALID_FOR } else { longest_wait };
                table.note_answer(server, clock.now);
                job.retry(Backoff { first: secs(1), max }, splay, clock);
            }
        }
    }
}
