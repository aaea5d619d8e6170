//! The one way from a reconciler to the executor, where the pause and `observe_only` apply.
//!
//! A reconciler asks for whatever it finds useful. It need not know whether it may change anything,
//! and cannot change anything by forgetting to ask.

use super::{Describe, Job};
use crate::model::time::Clock;
use crate::model::{Repair, RepairKind};

/// The actions of one turn.
pub struct Plan<A> {
    may_act: bool,
    actions: Vec<A>,
    withheld: Vec<Repair>,
}

impl<A: Describe> Plan<A> {
    pub fn new(may_act: bool) -> Self {
        Self { may_act, actions: Vec::new(), withheld: Vec::new() }
    }

    /// Whether the action could start now. Ask before a step that only prepares it. A refusal
    /// counts as a withheld action.
    pub fn allows(&mut self, action: &A) -> bool {
        let is_allowed = self.may_act || !action.info().effect.is_a_change();
        if !is_allowed {
            self.withheld.extend(action.repair().map(|it| Repair { withheld: true, ..it }));
        }
        is_allowed
    }

    /// False if the action is withheld. No event follows then, so ask again on a later turn.
    pub fn start(&mut self, action: A) -> bool {
        let is_allowed = self.allows(&action);
        if is_allowed {
            self.actions.push(action);
        }
        is_allowed
    }

    /// Starts a job's action if it is due. A job whose action is withheld stays due.
    pub fn start_if_due(
        &mut self,
        job: &mut Job,
        clock: &mut Clock,
        action: impl FnOnce() -> A,
    ) -> bool {
        let has_started = job.is_due(clock) && self.start(action());
        if has_started {
            job.start(clock);
        }
        has_started
    }

    /// Those that start in this turn, so far.
    pub fn actions(&self) -> &[A] {
        &self.actions
    }

    /// The repairs that start in this turn, and those that were asked for and refused.
    pub fn repairs(&self) -> Vec<Repair> {
        // A close may find nothing, so it is noted for each socket that it does close.
        let started = self.actions.iter().filter_map(A::repair);
        started.filter(|it| it.kind != RepairKind::Close).chain(self.withheld.clone()).collect()
    }

    pub fn into_actions(self) -> Vec<A> {
        self.actions
    }
}

/// For callers that need not know whether an action was withheld.
impl<A: Describe> Extend<A> for Plan<A> {
    fn extend<I: IntoIterator<Item = A>>(&mut self, actions: I) {
        for action in actions {
            self.start(action);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::engine::{ActionInfo, Deadline, Effect};

    impl Describe for Effect {
        fn info(&self) -> ActionInfo {
            ActionInfo::new("act", *self, Deadline::Own)
        }

        fn repair(&self) -> Option<Repair> {
            (*self == Self::Changes).then(|| RepairKind::Push.of("a"))
        }
    }

    const ALL: [Effect; 5] =
        [Effect::Reads, Effect::SavesState, Effect::Nudges, Effect::Changes, Effect::MustFinish];

    #[test]
    fn only_reads_and_our_own_state_pass_while_nothing_may_change() {
        for (may_act, passed, words) in
            [(true, &ALL[..], "pushed"), (false, &ALL[..2], "would have pushed")]
        {
            let mut plan = Plan::new(may_act);
            plan.extend(ALL);
            assert_eq!(plan.actions(), passed);
            let repairs = Vec::from_iter(plan.repairs().iter().map(ToString::to_string));
            assert_eq!(repairs, [format!("{words} the servers a")]);
        }
    }

    #[test]
    fn a_job_that_was_withheld_starts_on_the_first_turn_that_allows_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut job, clock) = (Job::default(), &mut Clock::new(Instant::now(), &mut rng));
        let mut turn =
            |may_act| Plan::new(may_act).start_if_due(&mut job, clock, || Effect::Changes);
        assert_eq!([turn(false), turn(true), turn(true)], [false, true, false]);
    }
}
