//! One round of probes, and when it has enough results to choose from.

use std::time::{Duration, Instant};

use super::{Action, Candidate, ProbeResult, Rank};
use crate::model::Endpoint;
use crate::model::time::{Clock, millis, secs};

const TIMEOUT: Duration = secs(10);
/// Once one server is eligible, the others get about this long, so that a dead one delays nothing.
const GRACE: Duration = millis(25);
/// The same for a server of a better rank, which is worth the wait unless it is known to be dead.
const GRACE_FOR_BETTER: Duration = millis(500);

#[derive(Debug)]
pub struct ProbeRound {
    number: u64,
    region: Option<String>,
    pending: Vec<Candidate>,
    /// Servers that did not answer their last probe.
    silent: Vec<Endpoint>,
    /// The best rank of an eligible server so far, and when the first was found.
    best: Option<(Rank, Instant)>,
    results: Vec<(Candidate, ProbeResult)>,
    ends_at: Instant,
}

impl ProbeRound {
    /// Also returns the probes to run.
    pub fn start(
        number: u64,
        candidates: Vec<Candidate>,
        silent: Vec<Endpoint>,
        region: Option<&str>,
        clock: &mut Clock,
    ) -> (Self, Vec<Action>) {
        let region = region.map(str::to_owned);
        let probe =
            |candidate| Action::ProbeServer { round: number, candidate, region: region.clone() };
        let probes = candidates.iter().cloned().map(probe).collect();
        let ends_at = if candidates.is_empty() { clock.now } else { clock.now + TIMEOUT };
        clock.wake_at(ends_at);
        (
            Self {
                number,
                region,
                pending: candidates,
                silent,
                best: None,
                results: Vec::new(),
                ends_at,
            },
            probes,
        )
    }

    /// A result that comes too late for its own round is ignored.
    pub fn record(&mut self, round: u64, candidate: Candidate, result: ProbeResult, now: Instant) {
        if round != self.number {
            return;
        }
        self.pending.retain(|other| *other != candidate);
        if result.is_eligible(candidate.rank, self.region.as_deref()) {
            let (rank, since) = self.best.unwrap_or((candidate.rank, now));
            self.best = Some((rank.min(candidate.rank), since));
        }
        self.results.push((candidate, result));
    }

    pub fn is_over(&self, clock: &mut Clock) -> bool {
        let ends_at = self.best.map_or(self.ends_at, |(best, since)| {
            let is_better =
                |other: &Candidate| other.rank < best && !self.silent.contains(&other.address);
            since + if self.pending.iter().any(is_better) { GRACE_FOR_BETTER } else { GRACE }
        });
        self.pending.is_empty() || clock.reached(ends_at)
    }

    /// Sorted by address.
    pub fn into_results(mut self) -> Vec<(Candidate, ProbeResult)> {
        self.results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        self.results
    }
}
