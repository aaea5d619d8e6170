//! Gets the agent off its old servers, once it has joined new ones.
//!
//! The agent sends every call to the first server on its list, and a join adds to the end. If the
//! old servers are silent, its calls hang until gossip gives up on them. A call whose connection is
//! closed fails at once, and moves that server to the end.

use std::time::{Duration, Instant};

use super::{Action, Probe};
use crate::engine::Job;
use crate::model::Endpoint;
use crate::model::time::{Clock, millis, secs};

/// How long a failed probe justifies a close.
const PROBE_EXPIRY: Duration = secs(5);
/// Each close makes the agent dial the next old server.
const PERIOD: Duration = millis(100);

#[derive(Debug, Default)]
pub struct DeadServers {
    /// The listed servers that answered on neither port, and until when that counts.
    silent: Option<(Vec<Endpoint>, Instant)>,
    job: Job,
}

impl DeadServers {
    pub fn probed(&mut self, probes: &[Probe], now: Instant) {
        let dead = probes.iter().filter(|probe| probe.is_listed() && probe.is_silent());
        let dead: Vec<Endpoint> = dead.map(|probe| probe.candidate.rpc()).collect();
        self.silent = (!dead.is_empty()).then_some((dead, now + PROBE_EXPIRY));
    }

    pub fn plan(&mut self, clock: &mut Clock) -> Option<Action> {
        let (servers, _) = self.silent.as_ref().filter(|(_, until)| clock.now < *until)?;
        self.job.is_due(clock).then(|| {
            self.job.start(clock);
            Action::CloseConnections(servers.clone())
        })
    }

    pub fn closed(&mut self, clock: &mut Clock) {
        self.job.finish(PERIOD, clock);
    }

    pub fn is_closing(&self) -> bool {
        self.job.is_running()
    }
}
