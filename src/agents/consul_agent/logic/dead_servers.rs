//! Gets the agent off its old servers, once it has joined new ones.
//!
//! The agent sends every call to the first server on its list, and a join adds to the end. If the
//! old servers are silent, its calls hang until gossip gives up on them. A call whose connection is
//! closed fails at once, and moves that server to the end.

use std::time::{Duration, Instant};

use super::{Action, Probe, Search, Source};
use crate::engine::{Job, Plan};
use crate::model::Endpoint;
use crate::model::time::{Clock, millis, secs};

/// How long a check justifies a close. It outlasts the next check.
const DEATH_VALID_FOR: Duration = secs(5);
/// Each close makes the agent dial the next old server.
const PERIOD: Duration = millis(100);

/// A slow server can miss a search's probe, so a close needs the patient check as well.
#[derive(Debug, Default)]
pub struct DeadServers {
    /// The servers that answered the last search on either port.
    answering: Vec<Endpoint>,
    is_checking: bool,
    /// The servers that missed the last check, and until when that counts.
    dead: Option<(Vec<Endpoint>, Instant)>,
    job: Job,
}

impl DeadServers {
    /// The check runs beside the search, so that it is often over when the agent has joined.
    pub fn plan_check(&mut self, search: &Search, plan: &mut Plan<Action>) {
        let listed = search.candidates.iter().filter(|one| one.source == Source::Remembered);
        let suspects = listed.map(|one| one.rpc()).filter(|one| !self.answering.contains(one));
        let suspects = Vec::from_iter(suspects);
        if !self.is_checking && !suspects.is_empty() {
            self.is_checking = plan.start(Action::CheckDead(suspects));
        }
    }

    pub fn checked(&mut self, dead: Vec<Endpoint>, now: Instant) {
        (self.is_checking, self.dead) = (false, Some((dead, now + DEATH_VALID_FOR)));
    }

    pub fn probed(&mut self, probes: &[Probe]) {
        let answering = probes.iter().filter(|probe| !probe.is_silent());
        self.answering = answering.map(|probe| probe.candidate.rpc()).collect();
    }

    pub fn plan_close(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        let Some((dead, _)) = self.dead.as_ref().filter(|(_, until)| clock.now < *until) else {
            return;
        };
        let dead = Vec::from_iter(dead.iter().filter(|one| !self.answering.contains(one)).cloned());
        if !dead.is_empty() {
            plan.start_if_due(&mut self.job, clock, || Action::CloseConnections(dead));
        }
    }

    /// Says whether any socket was closed.
    pub fn closed(&mut self, outcome: Result<usize, String>, clock: &mut Clock) -> bool {
        self.job.finish(PERIOD, clock);
        if let Err(why) = &outcome {
            tracing::warn!(
                "the agent will recover more slowly, because its connections to dead servers stay open: {why}"
            );
            self.dead = None;
        }
        matches!(outcome, Ok(1..))
    }

    pub fn has_action_under_way(&self) -> bool {
        self.is_checking || self.job.is_running()
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use super::super::{Candidate, ProbeResult};
    use super::*;

    #[test]
    fn one_missed_probe_closes_nothing_and_an_answer_spares_a_dead_server() {
        let (mut servers, mut rng) = (DeadServers::default(), fastrand::Rng::with_seed(1));
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        let candidate = Candidate {
            gossip: "a:2".parse().unwrap(),
            rpc_port: NonZeroU16::MIN,
            source: Source::Remembered,
        };
        let mut closes_after = |servers: &mut DeadServers, result| {
            let mut plan = Plan::new(true);
            servers.probed(&[Probe { candidate: candidate.clone(), result }]);
            servers.plan_close(&mut plan, clock);
            !plan.actions().is_empty()
        };
        assert!(!closes_after(&mut servers, ProbeResult::Silent(String::new())));
        servers.checked(vec![candidate.rpc()], Instant::now());
        assert!(!closes_after(&mut servers, ProbeResult::PortOpen));
        assert!(closes_after(&mut servers, ProbeResult::Silent(String::new())));
    }
}
