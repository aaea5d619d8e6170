//! Looks up the names and addresses in `fallback`, for a rescue that has no other server.

use std::time::Duration;

use crate::agents::nomad::logic::Action;
use crate::engine::{Job, Plan};
use crate::model::Endpoint;
use crate::model::time::{Backoff, Clock, millis, secs};

/// A name may be pointed at new servers at any moment.
const LOOKUP: Backoff = Backoff { first: millis(250), max: secs(2) };

#[derive(Debug)]
pub struct Fallback {
    entries: Vec<Endpoint>,
    job: Job,
    /// From the latest look-up of this rescue.
    addresses: Vec<Endpoint>,
}

impl Fallback {
    pub fn new(entries: Vec<Endpoint>) -> Self {
        Self { entries, job: Job::default(), addresses: Vec::new() }
    }

    pub fn plan(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        if !self.entries.is_empty() {
            plan.start_if_due(&mut self.job, clock, || Action::Resolve(self.entries.clone()));
        }
    }

    pub fn forget(&mut self) {
        self.addresses.clear();
    }

    /// Says whether any of the addresses is new.
    pub fn resolved(&mut self, found: Vec<Endpoint>, splay: Duration, clock: &mut Clock) -> bool {
        self.job.retry(LOOKUP, splay, clock);
        let has_new = found.iter().any(|address| !self.addresses.contains(address));
        self.addresses = found;
        has_new
    }

    pub fn addresses(&self) -> &[Endpoint] {
        &self.addresses
    }

    pub fn is_resolving(&self) -> bool {
        self.job.is_running()
    }
}
