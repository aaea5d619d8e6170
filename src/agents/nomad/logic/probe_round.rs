//! One round of probes, and when it has enough results to choose from.

use std::time::{Duration, Instant};

use super::clusters::Standing;
use super::{Action, Candidate, ClientProfile, ProbeResult, Rank};
use crate::model::Endpoint;
use crate::model::time::{Clock, millis, secs};

const TIMEOUT: Duration = secs(10);
/// Once one server is eligible, the others get about this long, so that a dead one delays nothing.
const GRACE: Duration = millis(25);
/// The same for a server that may be better, which is worth the wait unless it is known to be dead.
const GRACE_FOR_BETTER: Duration = millis(500);

/// Tells the probes of one round from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundId {
    Rescue(u64),
    Survey(u64),
}

#[derive(Debug)]
pub struct ProbeRound {
    id: RoundId,
    pending: Vec<Candidate>,
    /// Servers that did not answer their last probe.
    silent: Vec<Endpoint>,
    /// The best eligible server so far, and when the first was found.
    best: Option<((Standing, Rank), Instant)>,
    results: Vec<(Candidate, ProbeResult)>,
    began_at: Instant,
    ends_at: Instant,
}

impl ProbeRound {
    /// Also returns the probes to run.
    pub fn start(
        id: RoundId,
        candidates: Vec<Candidate>,
        silent: Vec<Endpoint>,
        client: &ClientProfile,
        clock: &mut Clock,
    ) -> (Self, Vec<Action>) {
        let probe =
            |candidate| Action::ProbeServer { round: id, candidate, client: client.clone() };
        let probes = candidates.iter().cloned().map(probe).collect();
        let ends_at = if candidates.is_empty() { clock.now } else { clock.now + TIMEOUT };
        clock.wake_at(ends_at);
        (
            Self {
                id,
                pending: candidates,
                silent,
                best: None,
                results: Vec::new(),
                began_at: clock.now,
                ends_at,
            },
            probes,
        )
    }

    /// A result that comes too late for its own round is ignored. With no `standing`, it does not
    /// shorten the round.
    pub fn record(
        &mut self,
        id: RoundId,
        candidate: Candidate,
        result: ProbeResult,
        standing: Option<Standing>,
        now: Instant,
    ) {
        if id != self.id {
            return;
        }
        self.pending.retain(|other| *other != candidate);
        if let Some(merit) = standing.map(|standing| (standing, candidate.rank)) {
            let (best, since) = self.best.unwrap_or((merit, now));
            self.best = Some((best.min(merit), since));
        }
        self.results.push((candidate, result));
    }

    pub fn is_over(&self, clock: &mut Clock) -> bool {
        let ends_at = self.best.map_or(self.ends_at, |(best, since)| {
            let may_be_better = |other: &Candidate| {
                (Standing::Own, other.rank) < best && !self.silent.contains(&other.address)
            };
            match best {
                _ if !self.pending.iter().any(may_be_better) => since + GRACE,
                // One of our own is good enough, so the time that an election took counts too.
                (Standing::Own, _) => (since + GRACE).max(self.began_at + GRACE_FOR_BETTER),
                _ => since + GRACE_FOR_BETTER,
            }
        });
        self.pending.is_empty() || clock.reached(ends_at)
    }

    /// Sorted by address.
    pub fn into_results(mut self) -> Vec<(Candidate, ProbeResult)> {
        self.results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        self.results
    }
}
