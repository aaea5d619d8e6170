//! Lets identical hosts make one swarm: one creates it, and the rest join it as managers.
//!
//! As with Consul's and Nomad's servers, a new swarm needs `bootstrap_expect` blank hosts that are
//! present together. So a replacement host can never create one, whatever Consul has forgotten.

use std::time::{Duration, Instant};

use super::publisher::Publisher;
use super::roster::{Roster, Wish};
use super::token_guard::TokenGuard;
use crate::agents::swarm::logic::join::Join;
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{Action, Node, RosterSnapshot, records};
use crate::engine::{Inputs, Job, ListOrigin, Plan};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

/// After Consul has lost its state, live managers publish again within 4 s.
const UNUSED_FOR: Duration = secs(8);
const PERIOD: Duration = millis(500);
const RETRY: Backoff = Backoff { first: millis(250), max: secs(3) };
/// After an init that failed, so that another host gets the turn.
const INIT_RETRY: Duration = secs(10);

/// Whether the service's name has ever had a swarm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Name {
    /// Consul has not been asked yet, or has failed.
    #[default]
    Unknown,
    /// No round since this moment has found a trace of one.
    Unused(Instant),
    /// It lasts as long as this process, even if the trace is lost.
    Used,
}

#[derive(Debug, Default)]
enum Init {
    /// Ends when the name is unused, enough hosts are present, and it is our turn.
    #[default]
    Idle,
    /// Ends when Docker answers.
    Running,
    /// The same as `Idle`, but not before this moment.
    Ended { outcome: Result<(), Problem>, not_before: Instant },
}

#[derive(Debug)]
pub struct Bootstrap {
    token_key: String,
    expect: usize,
    round: Job,
    /// Read, and not yet acted on.
    snapshot: Option<RosterSnapshot>,
    pub roster: Roster,
    name: Name,
    init: Init,
    pub roster_problem: Option<Problem>,
}

impl Bootstrap {
    pub fn new(service: &str, expect: usize) -> Self {
        let (round, snapshot, name, init, roster_problem) = Default::default();
        let (token_key, roster) = (records::manager_token_key(service), Roster::new(service));
        Self { token_key, expect, round, snapshot, roster, name, init, roster_problem }
    }

    pub fn is_creating(&self) -> bool {
        matches!(self.init, Init::Running)
    }

    pub fn plan(
        &mut self,
        node: Option<&Node>,
        (publisher, join): (&Publisher, &Join),
        inputs: Inputs,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        let (view, snapshot) = (inputs.view, self.snapshot.take());
        let is_listed = view.current.as_ref().is_some_and(|it| !it.catalog.instances.is_empty());
        let was_listed = !view.servers.is_empty() && view.origin != ListOrigin::OtherSelection;
        let has_traces = snapshot.as_ref().is_some_and(|it| it.has_traces);
        self.name = match self.name {
            _ if is_listed || was_listed || has_traces || publisher.ownership.history.is_some() => {
                Name::Used
            }
            Name::Unused(_) if view.current.is_none() => Name::Unknown,
            Name::Unknown if view.current.is_some() && snapshot.is_some() => {
                Name::Unused(clock.now)
            }
            unchanged => unchanged,
        };
        node.inspect(|node| self.roster.set_hostname(&node.hostname));
        if let Some(snapshot) = snapshot {
            self.roster.learn(&snapshot.entries, self.round.started_at(), clock.now);
            let action =
                inputs.may_act.then(|| self.decide(node, publisher, join, clock)).flatten();
            if !matches!(action, Some(Action::WriteRoster(_))) {
                self.roster_problem = None;
                self.round.finish(clock.about(PERIOD), clock);
            }
            plan.extend(action);
        }
        if node.is_some_and(Node::is_blank) || (inputs.may_act && self.roster.has_entry()) {
            let seeks_traces = self.name != Name::Used;
            plan.start_if_due(&mut self.round, clock, || Action::ReadRoster { seeks_traces });
        } else {
            self.roster_problem = None;
        }
    }

    /// Acts on a roster that has just been read.
    fn decide(
        &mut self,
        node: Option<&Node>,
        publisher: &Publisher,
        join: &Join,
        clock: &mut Clock,
    ) -> Option<Action> {
        let now = clock.now;
        // The next manager may join only when this one counts towards the quorum.
        let has_arrived = node.is_some_and(|it| {
            it.is_outside() || (it.swarm().is_some() && publisher.ownership.owned().is_some())
        });
        let is_joining = join.may_run() || (join.awaits_its_turn() && self.roster.has_turn(now));
        if self.is_creating() || is_joining || (!has_arrived && self.roster.holds_others_up(now)) {
            return None;
        }
        // No other manager could join a swarm whose token cannot be published.
        let is_founder = node.is_some_and(Node::is_blank)
            && matches!(self.name, Name::Unused(_))
            && publisher.guard.has_answer()
            && !publisher.guard.is_public(&self.token_key);
        let would_create = is_founder
            && matches!(self.name, Name::Unused(since) if now >= since + UNUSED_FOR)
            && !matches!(self.init, Init::Ended { not_before, .. } if now < not_before)
            && self.missing_hosts(now) == 0;
        if would_create && self.roster.has_turn(now) {
            self.init = Init::Running;
            return Some(Action::Init);
        }
        let wish = match would_create || join.awaits_its_turn() {
            true => Wish::Turn,
            false if is_founder => Wish::Present,
            false => Wish::Absent,
        };
        self.roster.write(wish, is_founder, clock).map(Action::WriteRoster)
    }

    fn missing_hosts(&self, now: Instant) -> usize {
        self.expect.saturating_sub(self.roster.others(now) + 1)
    }

    pub fn roster_read(&mut self, outcome: Result<RosterSnapshot, Problem>, clock: &mut Clock) {
        match outcome.and_then(|it| records::check_formats(&it.entries).map(|()| it)) {
            Ok(snapshot) => self.snapshot = Some(snapshot),
            Err(problem) => {
                if self.name != Name::Used {
                    self.name = Name::Unknown;
                }
                self.roster_written(Err(problem), clock)
            }
        }
    }

    pub fn roster_written(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.round.finish(millis(10), clock),
            Err(_) => self.round.retry(RETRY, Duration::ZERO, clock),
        }
        self.roster_problem = outcome.err();
    }

    pub fn initialised(&mut self, outcome: Result<(), Problem>, now: Instant) {
        self.init = Init::Ended { outcome, not_before: now + INIT_RETRY };
    }

    pub fn why_blocked(&self, guard: &TokenGuard) -> Option<Problem> {
        guard.why_public().filter(|_| guard.is_public(&self.token_key))
    }

    /// Why a blank node is still in no swarm, unless Consul's own problem says it all.
    pub fn why_waiting(
        &self,
        Inputs { view, may_act, .. }: Inputs,
        now: Instant,
    ) -> Option<Problem> {
        let problem =
            |message: &str, hint| Some(Problem::new(Reason::NotAManager, message).hint(hint));
        let (expect, missing) = (self.expect, self.missing_hosts(now));
        match (self.name, &self.init) {
            _ if self.roster_problem.is_some() || view.current.is_none() => None,
            (Name::Used, _) if Publishers::in_view(view).is_none() => problem(
                "a swarm has already used this service name, and none of its managers is publishing now",
                "Bring those managers back. If all of them are lost for good, run `docker swarm init` and `rejoin adopt swarm` on one host.",
            ),
            (Name::Unused(_), Init::Ended { outcome: Err(failure), .. }) => Some(failure.clone()),
            (Name::Unused(_), _) if may_act && missing > 0 => problem(
                &format!(
                    "no swarm is known, and a new one needs {expect} managers that are not in a swarm yet; still missing: {missing}"
                ),
                "If there is a swarm, bring its managers back. Otherwise start more managers, each with its own hostname, or lower bootstrap_expect.",
            ),
            _ => problem(
                "this host has not created or joined the swarm yet",
                "Managers join one at a time, so wait a minute. The rejoin daemon must run, and not be paused or only observe.",
            ),
        }
    }

    /// Whether a single pass could still create the swarm, or must give up its turn.
    pub fn has_work(&self, node: Option<&Node>, guard: &TokenGuard) -> bool {
        let may_create = node.is_some_and(Node::is_blank)
            && self.name != Name::Used
            && self.why_blocked(guard).is_none();
        let has_failed = matches!(self.init, Init::Ended { outcome: Err(_), .. });
        self.is_creating() || (!has_failed && (may_create || self.roster.has_entry()))
    }
}
