//! The actions under way, and which of them are overdue.

use std::time::{Duration, Instant};

use super::{ActionInfo, Deadline, Proof, Verdict};
use crate::model::time::Clock;
use crate::model::{Problem, Reason};

pub const HANG_HINT: &str =
    "Look for a disk or network mount that hangs, or a host that is overloaded.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActionId(u64);

#[derive(Debug, Default)]
pub struct RunningActions {
    started: u64,
    running: Vec<(ActionId, ActionInfo, Instant)>,
}

impl RunningActions {
    pub fn start(&mut self, info: ActionInfo, now: Instant) -> ActionId {
        self.started += 1;
        self.running.push((ActionId(self.started), info, now));
        ActionId(self.started)
    }

    pub fn end(&mut self, id: ActionId) {
        self.running.retain(|(other, ..)| *other != id);
    }

    /// An action that hangs leaves its reconciler with old facts, which must not pass for joined.
    pub fn report_overdue(&self, verdict: &mut Verdict, clock: &mut Clock) {
        for (_, info, since) in &self.running {
            let Some((limit, reason)) = overdue(info, *since, clock) else { continue };
            let message =
                format!("the step \"{}\" has not finished after {} s", info.name, limit.as_secs());
            verdict.problems.push(Problem::new(reason, message).hint(HANG_HINT));
            if matches!(info.deadline, Deadline::Proof(..)) && verdict.proof != Proof::NotJoined {
                verdict.proof = Proof::Unobservable;
            }
        }
    }

    /// Whether a stop has something to wait for. It does not wait for what is overdue.
    pub fn any_must_finish(&self, clock: &mut Clock) -> bool {
        let mut running = self.running.iter();
        running.any(|(_, info, since)| {
            info.effect.holds_up_a_stop() && overdue(info, *since, clock).is_none()
        })
    }
}

fn overdue(info: &ActionInfo, since: Instant, clock: &mut Clock) -> Option<(Duration, Reason)> {
    match info.deadline {
        Deadline::Problem(limit, reason) | Deadline::Proof(limit, reason) => {
            clock.reached(since + limit).then_some((limit, reason))
        }
        Deadline::Own => None,
    }
}
