//! One round of probes, and when it has enough results to choose from.

use std::time::{Duration, Instant};

use super::{Candidate, ProbeResult, Rank, ServerTable, Standing};
use crate::model::time::{Clock, millis, secs};

const TIMEOUT: Duration = secs(10);
/// Once one server is eligible, the others get about this long, so that a dead one delays nothing.
const GRACE: Duration = millis(25);
/// A server that may be better gets this long instead, unless it has missed its last probe.
const GRACE_FOR_BETTER: Duration = millis(500);

/// Tells the probes of one round from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundId {
    Rescue(u64),
    Survey(u64),
}

#[derive(Debug)]
pub struct Round {
    pub id: RoundId,
    is_whole: bool,
    pending: Vec<Candidate>,
    /// They are probed only once the first server has not proved to be of the client's own cluster.
    /// To probe them while it is slow would add to the load that slows it.
    reserves: Vec<Candidate>,
    /// The best eligible server so far, and when the first was found.
    best: Option<((Standing, Rank), Instant)>,
    results: Vec<(Candidate, ProbeResult)>,
    began_at: Instant,
    ends_at: Instant,
}

impl Round {
    pub fn new(id: RoundId, pending: Vec<Candidate>, is_whole: bool, clock: &mut Clock) -> Self {
        let ends_at = if pending.is_empty() { clock.now } else { clock.now + TIMEOUT };
        clock.wake_at(ends_at);
        Self {
            id,
            is_whole,
            pending,
            reserves: Vec::new(),
            best: None,
            results: Vec::new(),
            began_at: clock.now,
            ends_at,
        }
    }

    pub fn with_reserves(self, reserves: Vec<Candidate>) -> Self {
        Self { reserves, ..self }
    }

    fn has_own_server(&self) -> bool {
        matches!(self.best, Some(((Standing::Own, _), _)))
    }

    /// The reserves that are to be probed now.
    pub fn take_reserves(&mut self, clock: &Clock) -> Vec<Candidate> {
        if self.reserves.is_empty() || self.has_own_server() || !self.pending.is_empty() {
            return Vec::new();
        }
        // The grace after the first result would be over before they could answer.
        self.best.iter_mut().for_each(|(_, since)| *since = clock.now);
        self.pending.extend(self.reserves.iter().cloned());
        std::mem::take(&mut self.reserves)
    }

    /// A result with no `standing` does not shorten the round.
    pub fn record(
        &mut self,
        candidate: Candidate,
        result: ProbeResult,
        standing: Option<Standing>,
        now: Instant,
    ) {
        self.pending.retain(|other| *other != candidate);
        if let Some(merit) = standing.map(|standing| (standing, candidate.rank)) {
            let (best, since) = self.best.unwrap_or((merit, now));
            self.best = Some((best.min(merit), since));
        }
        self.results.push((candidate, result));
    }

    pub fn is_over(&self, table: &ServerTable, clock: &mut Clock) -> bool {
        if !self.reserves.is_empty() && !self.has_own_server() {
            return false;
        }
        let ends_at = self.best.map_or(self.ends_at, |(best, since)| {
            let may_be_better = |other: &Candidate| {
                (Standing::Own, other.rank) < best && !table.is_silent(&other.address)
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

    /// The results, sorted by address, and whether they are of a whole round.
    pub fn into_results(mut self) -> (Vec<(Candidate, ProbeResult)>, bool) {
        self.results.sort_by(|(one, _), (other, _)| one.address.cmp(&other.address));
        (self.results, self.is_whole)
    }
}
