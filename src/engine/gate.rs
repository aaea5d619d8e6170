//! Decides when a disruptive action may run: a restart of an agent, or a leave of a swarm.
//!
//! The kind says whether something of its own blocks the action. The gate adds what is the same for
//! all: the operator's consent, the random delay, the time between two attempts, and that an attempt
//! which did not help is not repeated.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Describe, Plan};
use crate::model::Problem;
use crate::model::time::{Clock, secs};

/// A whole fleet may need a restart at the same moment, so its hosts spread out over at least this.
pub const MIN_RESTART_SPLAY: Duration = secs(60);
/// How long to wait after an attempt that never began.
const RETRY: Duration = secs(30);

/// How often the action may run. The default allows none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    /// It is absent unless the operator has opted in.
    pub min_interval: Option<Duration>,
    /// It may come from an attempt of an earlier process.
    pub not_before: Option<Instant>,
}

/// Why the gate stays shut, whatever the kind says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The operator has not opted in.
    NotAllowed,
    /// The agent has not joined since the last attempt, and the servers are the same.
    DidNotHelp,
    /// The last attempt was less than the interval ago.
    TooSoon,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attempt {
    Done,
    /// It may have disrupted the agent, so it counts against the budget.
    Failed(Problem),
    /// The agent was not touched, so it does not count.
    NotStarted(Problem),
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    /// Ends when nothing blocks the action.
    #[default]
    Blocked,
    /// Ends when the action starts, which is not before this moment, or when a blocker comes back.
    Waiting(Instant),
    /// Ends with the attempt.
    Running,
}

#[derive(Debug, Default)]
pub struct Gate {
    phase: Phase,
    budget: Budget,
    retry_at: Option<Instant>,
    /// The fingerprint of the server list on the latest turn.
    servers: u32,
    /// The same at the last attempt, until the agent has joined.
    tried_with: Option<u32>,
    problem: Option<Problem>,
}

impl Gate {
    /// `tried_with` is from [`Gate::tried_with`] in an earlier process, for a kind that saves it.
    pub fn new(budget: Budget, tried_with: Option<u32>) -> Self {
        Self { budget, tried_with, ..Self::default() }
    }

    /// Call it on every turn, and then [`Gate::start`] if it says so. `servers` is the fingerprint
    /// of the server list, and `splay` is the longest random delay.
    pub fn is_open(
        &mut self,
        is_blocked: bool,
        servers: u32,
        splay: Duration,
        clock: &mut Clock,
    ) -> bool {
        self.servers = servers;
        let is_shut = is_blocked
            || self.obstacle(clock).is_some()
            || self.retry_at.is_some_and(|moment| !clock.reached(moment));
        self.phase = match self.phase {
            Phase::Running => Phase::Running,
            _ if is_shut => Phase::Blocked,
            Phase::Blocked => Phase::Waiting(clock.now + clock.up_to(splay)),
            waiting @ Phase::Waiting(_) => waiting,
        };
        matches!(self.phase, Phase::Waiting(due) if clock.reached(due))
    }

    /// An action that is withheld gets a new delay, so that a fleet which is resumed together does
    /// not restart together.
    fn allows<A: Describe>(&mut self, action: &A, plan: &mut Plan<A>) -> bool {
        let is_allowed = plan.allows(action);
        if !is_allowed {
            self.phase = Phase::Blocked;
        }
        is_allowed
    }

    pub fn start<A: Describe>(&mut self, action: A, plan: &mut Plan<A>) {
        if self.allows(&action, plan) && plan.start(action) {
            (self.phase, self.tried_with) = (Phase::Running, Some(self.servers));
        }
    }

    fn put_off(&mut self, clock: &mut Clock) {
        let moment = clock.now + clock.about(RETRY);
        clock.wake_at(moment);
        (self.phase, self.retry_at) = (Phase::Blocked, Some(moment));
    }

    pub fn ended(&mut self, attempt: Attempt, clock: &mut Clock) {
        self.phase = Phase::Blocked;
        match attempt {
            Attempt::NotStarted(_) => self.put_off(clock),
            _ => self.budget.not_before = self.budget.min_interval.map(|span| clock.now + span),
        }
        self.problem = attempt.into_problem();
        // An attempt that failed says nothing about whether one that works would help.
        self.tried_with.take_if(|_| self.problem.is_some());
    }

    /// Call it while the agent is joined.
    pub fn note_joined(&mut self) {
        (self.tried_with, self.problem) = (None, None);
    }

    pub fn obstacle(&self, clock: &mut Clock) -> Option<Obstacle> {
        if !self.is_allowed() {
            Some(Obstacle::NotAllowed)
        } else if self.tried_with == Some(self.servers) && !self.is_running() {
            Some(Obstacle::DidNotHelp)
        } else if self.budget.not_before.is_some_and(|moment| !clock.reached(moment)) {
            Some(Obstacle::TooSoon)
        } else {
            None
        }
    }

    pub fn is_allowed(&self) -> bool {
        self.budget.min_interval.is_some()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn tried_with(&self) -> Option<u32> {
        self.tried_with
    }

    /// Why the last attempt failed.
    pub fn problem(&self) -> Option<&Problem> {
        self.problem.as_ref()
    }
}

impl Attempt {
    pub fn has_failed(&self) -> bool {
        *self != Self::Done
    }

    pub fn into_problem(self) -> Option<Problem> {
        match self {
            Self::Done => None,
            Self::Failed(problem) | Self::NotStarted(problem) => Some(problem),
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Failed(problem) | Self::NotStarted(problem) => problem.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::engine::Effect;
    use crate::model::Reason;

    const INTERVAL: u64 = 600;

    /// A gate that takes a turn each second.
    struct Fixture {
        gate: Gate,
        now: Instant,
        rng: Rng,
        is_blocked: bool,
        may_act: bool,
        servers: u32,
        splay: Duration,
    }

    impl Fixture {
        fn new(seed: u64) -> Self {
            let budget = Budget { min_interval: Some(secs(INTERVAL)), not_before: None };
            Self {
                gate: Gate::new(budget, None),
                now: Instant::now(),
                rng: Rng::with_seed(seed),
                is_blocked: false,
                may_act: true,
                servers: 1,
                splay: Duration::ZERO,
            }
        }

        /// The seconds until the action starts, if that is within `limit`.
        fn starts_within(&mut self, limit: u64) -> Option<u64> {
            (0..=limit).find(|_| {
                let (mut plan, clock) =
                    (Plan::new(self.may_act), &mut Clock::new(self.now, &mut self.rng));
                if self.gate.is_open(self.is_blocked, self.servers, self.splay, clock) {
                    self.gate.start(Effect::MustFinish, &mut plan);
                }
                self.now += secs(plan.actions().is_empty().into());
                !plan.actions().is_empty()
            })
        }

        fn attempt(&mut self, attempt: Attempt) {
            assert_eq!(self.starts_within(0), Some(0));
            self.gate.ended(attempt, &mut Clock::new(self.now, &mut self.rng));
        }
    }

    fn problem() -> Problem {
        Problem::new(Reason::ReloadFailed, "it failed")
    }

    #[test]
    fn nothing_starts_without_consent_with_a_blocker_in_a_pause_or_twice_at_once() {
        let cases: [fn(&mut Fixture); 4] = [
            |it| it.gate = Gate::default(),
            |it| it.is_blocked = true,
            |it| it.may_act = false,
            |it| assert_eq!(it.starts_within(0), Some(0)),
        ];
        for case in cases {
            let mut fixture = Fixture::new(1);
            case(&mut fixture);
            assert_eq!(fixture.starts_within(3 * INTERVAL), None);
        }
    }

    #[test]
    fn a_fleet_is_spread_over_the_splay_also_after_a_blocker_or_a_pause() {
        for (is_blocked, may_act) in [(true, true), (false, false)] {
            let delay = |seed| {
                let mut fixture =
                    Fixture { is_blocked, may_act, splay: secs(60), ..Fixture::new(seed) };
                fixture.starts_within(200);
                (fixture.is_blocked, fixture.may_act) = (false, true);
                fixture.starts_within(61).unwrap()
            };
            let delays: Vec<u64> = (0..100).map(delay).collect();
            let count =
                |range: std::ops::Range<u64>| delays.iter().filter(|it| range.contains(it)).count();
            assert!(count(0..2) < 20 && count(30..62) > 10, "{delays:?}");
        }
    }

    #[test]
    fn an_attempt_that_did_not_help_is_repeated_only_for_other_servers_or_after_a_join() {
        let news: [fn(&mut Fixture); 2] = [|it| it.servers = 2, |it| it.gate.note_joined()];
        for change in news {
            let mut fixture = Fixture::new(1);
            fixture.attempt(Attempt::Done);
            assert_eq!(fixture.starts_within(3 * INTERVAL), None);
            change(&mut fixture);
            assert_eq!(fixture.starts_within(0), Some(0));
        }
    }

    #[test]
    fn an_attempt_that_ran_spends_the_budget() {
        for attempt in [Attempt::Done, Attempt::Failed(problem())] {
            let mut fixture = Fixture::new(1);
            fixture.servers = 1 + u32::from(attempt == Attempt::Done);
            fixture.attempt(attempt);
            fixture.servers = 1;
            assert_eq!(fixture.starts_within(2 * INTERVAL), Some(INTERVAL));
        }
    }

    #[test]
    fn an_attempt_that_never_began_is_refunded() {
        let mut fixture = Fixture::new(1);
        fixture.attempt(Attempt::NotStarted(problem()));
        assert_eq!(fixture.gate.problem(), Some(&problem()));
        assert!(fixture.starts_within(30).is_some_and(|delay| delay >= 27));
    }
}
