//! This host's name and address, for a template that uses `host`.

use std::time::Duration;

use super::Action;
use crate::consul::AgentNode;
use crate::engine::Job;
use crate::model::Problem;
use crate::model::time::{Backoff, Clock, millis, secs};

const PERIOD: Duration = secs(60);
const RETRY: Backoff = Backoff { first: millis(250), max: secs(8) };

#[derive(Debug, Default)]
enum Knowledge {
    /// The template does not use it, so Consul is never asked.
    #[default]
    NotNeeded,
    /// Ends with Consul's first answer or failure.
    Awaited,
    /// Ends with an answer.
    Failed(Problem),
    /// It outlasts any later failure.
    Known(AgentNode),
}

#[derive(Debug, Default)]
pub struct OwnHost {
    knowledge: Knowledge,
    job: Job,
}

impl OwnHost {
    pub fn new(is_needed: bool) -> Self {
        let knowledge = if is_needed { Knowledge::Awaited } else { Knowledge::NotNeeded };
        Self { knowledge, job: Job::default() }
    }

    pub fn plan(&mut self, clock: &mut Clock) -> Option<Action> {
        if matches!(self.knowledge, Knowledge::NotNeeded) || !self.job.is_due(clock) {
            return None;
        }
        self.job.start(clock);
        Some(Action::ReadHost)
    }

    pub fn read(&mut self, outcome: Result<AgentNode, Problem>, clock: &mut Clock) {
        match outcome {
            Ok(node) => {
                self.job.finish(clock.about(PERIOD), clock);
                self.knowledge = Knowledge::Known(node);
            }
            Err(problem) => {
                self.job.retry(RETRY, Duration::ZERO, clock);
                if self.node().is_none() {
                    self.knowledge = Knowledge::Failed(problem);
                }
            }
        }
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self.knowledge, Knowledge::Awaited)
    }

    pub fn node(&self) -> Option<&AgentNode> {
        if let Knowledge::Known(node) = &self.knowledge { Some(node) } else { None }
    }

    pub fn problem(&self) -> Option<&Problem> {
        if let Knowledge::Failed(problem) = &self.knowledge { Some(problem) } else { None }
    }
}
