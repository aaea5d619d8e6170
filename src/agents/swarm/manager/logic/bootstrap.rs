//! Lets identical hosts make one swarm: one creates it, and the rest join it as managers.
//!
//! As with Consul's and Nomad's servers, a new swarm needs `bootstrap_expect` blank hosts that are
//! present together. So a replacement host can never create one, whatever Consul has forgotten.

use std::time::{Duration, Instant};

use super::keys::KvSnapshot;
use super::ownership::Ownership;
use super::roster::{Roster, Wish};
use super::token_guard::{Blocker, TokenGuard};
use super::{Action, BootstrapSnapshot};
use crate::agents::swarm::logic::listing::Publishers;
use crate::agents::swarm::logic::{Join, JoinToken, LocalState, Node, NodeMonitor, join, records};
use crate::consul::KvWrite;
use crate::engine::{Job, ListOrigin, ServerView};
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

/// After Consul has lost its state, live managers publish again within 4 s.
const UNUSED_FOR: Duration = secs(8);
const WHILE_OUTSIDE: Duration = millis(500);
const WHILE_A_MANAGER: Duration = secs(2);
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

/// Each turn decides again whether to init, until the call has begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Init {
    /// Ends when the name has been unused for long enough, and enough hosts are present.
    #[default]
    Idle,
    /// Ends when it is our turn.
    AwaitingTurn,
    /// Ends when Docker answers.
    Running,
}

/// The rest of the manager, on which a bootstrap depends.
pub struct Situation<'a> {
    pub monitor: &'a mut NodeMonitor,
    pub ownership: &'a Ownership,
    pub guard: &'a TokenGuard,
    pub view: &'a ServerView,
    pub may_act: bool,
}

#[derive(Debug)]
pub struct Bootstrap {
    service: String,
    expect: usize,
    round: Job,
    /// Read, and not yet acted on.
    snapshot: Option<BootstrapSnapshot>,
    roster: Roster,
    name: Name,
    /// As it is published. `None` until the keys have been read.
    token: Option<Result<JoinToken, Problem>>,
    init: Init,
    init_not_before: Option<Instant>,
    pub join: Join,
    init_problem: Option<Problem>,
    pub keys_problem: Option<Problem>,
}

fn is_blank(node: &Node) -> bool {
    node.state == LocalState::Inactive && node.why_untouchable().is_none()
}

impl Bootstrap {
    pub fn new(service: &str, expect: usize, splay: Duration) -> Self {
        Self {
            service: service.to_owned(),
            expect,
            round: Job::default(),
            snapshot: None,
            roster: Roster::new(service),
            name: Name::Unknown,
            token: None,
            init: Init::Idle,
            init_not_before: None,
            join: Join::new(splay),
            init_problem: None,
            keys_problem: None,
        }
    }

    /// An init or a join of ours is under way, or about to be.
    pub fn may_change_the_node(&self) -> bool {
        self.join.may_run() || self.init == Init::Running
    }

    /// The manager token, if the live swarm's managers vouch for it.
    pub fn usable_token(&self, view: &ServerView) -> Option<Result<JoinToken, Problem>> {
        let live = Publishers::in_view(view)?;
        let token = self.token.clone()?.and_then(|token| {
            live.check_one_leader()?;
            if live.has_issued(&token) { Ok(token) } else { Err(self.no_token()) }
        });
        Some(token)
    }

    fn blocker(&self, guard: &TokenGuard) -> Option<Blocker> {
        guard.blocker(&records::manager_token_key(&self.service))
    }

    fn no_token(&self) -> Problem {
        let key = records::manager_token_key(&self.service);
        Problem::new(
            Reason::TokenMissing,
            format!("the key {key} has no token for the running swarm"),
        )
        .hint("Set bootstrap = true on a manager too, and give both hosts the bootstrap policy.")
    }

    pub fn plan(&mut self, situation: Situation, clock: &mut Clock) -> Vec<Action> {
        let Situation { monitor, ownership, guard, view, may_act } = situation;
        let snapshot = self.snapshot.take();
        self.learn(snapshot.as_ref(), ownership, view, clock.now);
        monitor.node().inspect(|node| self.roster.set_hostname(&node.hostname));
        // No other manager could join a swarm whose token cannot be published.
        let is_founder = may_act
            && self.blocker(guard).is_none()
            && monitor.node().is_some_and(is_blank)
            && matches!(self.name, Name::Unused(_));
        let mut actions = Vec::from_iter(self.plan_init(is_founder, snapshot.is_some(), clock));
        let token = self.usable_token(view).and_then(Result::ok);
        let situation = join::Situation {
            monitor,
            view,
            token: token.as_ref(),
            may_act: may_act && self.init == Init::Idle,
            has_turn: self.roster.has_turn(clock.now),
        };
        actions.extend(self.join.plan(situation, clock).map(Action::Join));

        let has_quorum = monitor.node().and_then(Node::swarm).is_some();
        let is_publisher = has_quorum && ownership.owned().is_some();
        if let Some(snapshot) = snapshot {
            // The next manager may join only when this one counts towards the quorum.
            let is_arriving = !is_publisher && monitor.node().is_none_or(|node| !node.is_outside());
            let write = match may_act {
                true => self
                    .roster_write(is_founder, is_arriving, clock)
                    .or_else(|| self.token_write(&snapshot, ownership, guard)),
                false => None,
            };
            match write {
                Some(write) => actions.push(Action::WriteBootstrapKey(write)),
                None => {
                    self.keys_problem = None;
                    let period = if is_publisher { WHILE_A_MANAGER } else { WHILE_OUTSIDE };
                    self.round.finish(clock.about(period), clock);
                }
            }
        }
        let may_have_to_join = monitor.node().is_some_and(is_blank) || monitor.was_pruned(view);
        let has_use = may_have_to_join || (may_act && (is_publisher || self.roster.has_entry()));
        if !has_use && !self.round.is_running() {
            self.keys_problem = None;
        } else if self.round.is_due(clock) {
            self.round.start(clock);
            let with_public_keys = self.name != Name::Used;
            actions.push(Action::ReadBootstrapKeys { with_public_keys, with_token: is_publisher });
        }
        actions
    }

    fn learn(
        &mut self,
        snapshot: Option<&BootstrapSnapshot>,
        ownership: &Ownership,
        view: &ServerView,
        now: Instant,
    ) {
        let token_key = records::manager_token_key(&self.service);
        let token = snapshot.and_then(|it| it.entries.iter().find(|entry| entry.key == token_key));
        let is_listed = view.current.as_ref().is_some_and(|it| !it.catalog.instances.is_empty());
        let was_listed = !view.servers.is_empty() && view.origin != ListOrigin::OtherSelection;
        let has_keys =
            token.is_some() || snapshot.is_some_and(|it| it.has_public_keys == Some(true));
        self.name = match self.name {
            _ if is_listed || was_listed || has_keys || ownership.history.is_some() => Name::Used,
            Name::Unused(_) if view.current.is_none() => Name::Unknown,
            Name::Unknown if view.current.is_some() && snapshot.is_some() => Name::Unused(now),
            unchanged => unchanged,
        };
        if let Some(snapshot) = snapshot {
            self.roster.learn(&snapshot.entries, now);
            let parsed = token
                .map(|it| JoinToken::parse(it.value.expose(), &format!("the key {token_key}")));
            self.token = Some(parsed.unwrap_or_else(|| Err(self.no_token())));
        }
    }

    fn missing_hosts(&self, now: Instant) -> usize {
        self.expect.saturating_sub(self.roster.others(now) + 1)
    }

    fn plan_init(
        &mut self,
        is_founder: bool,
        has_just_read: bool,
        clock: &mut Clock,
    ) -> Option<Action> {
        if self.init == Init::Running {
            return None;
        }
        let is_wanted = is_founder
            && matches!(self.name, Name::Unused(since) if clock.reached(since + UNUSED_FOR))
            && self.init_not_before.is_none_or(|moment| clock.reached(moment))
            && self.missing_hosts(clock.now) == 0;
        self.init = match is_wanted {
            false => Init::Idle,
            true if has_just_read && self.roster.has_turn(clock.now) => Init::Running,
            true => Init::AwaitingTurn,
        };
        (self.init == Init::Running).then_some(Action::Init)
    }

    fn roster_write(
        &mut self,
        is_founder: bool,
        is_arriving: bool,
        clock: &mut Clock,
    ) -> Option<KvWrite> {
        let wish = if self.init == Init::AwaitingTurn || self.join.awaits_its_turn() {
            Wish::Turn
        } else if self.may_change_the_node()
            || (is_arriving && self.roster.holds_others_up(clock.now))
        {
            return None;
        } else if is_founder {
            Wish::Present
        } else {
            Wish::Absent
        };
        self.roster.write(wish, is_founder, clock)
    }

    fn token_write(
        &self,
        snapshot: &BootstrapSnapshot,
        ownership: &Ownership,
        guard: &TokenGuard,
    ) -> Option<KvWrite> {
        let key = records::manager_token_key(&self.service);
        let (cluster, token) = snapshot.manager_token.as_ref()?;
        ownership.owned().filter(|owned| owned.id == *cluster)?;
        let keys = KvSnapshot::new(&self.service, &snapshot.entries).ok()?;
        guard.may_publish(&key).then(|| keys.set(key, token.secret.clone()))?
    }

    pub fn keys_read(&mut self, outcome: Result<BootstrapSnapshot, Problem>, clock: &mut Clock) {
        match outcome.and_then(|it| records::check_formats(&it.entries).map(|()| it)) {
            Ok(snapshot) => self.snapshot = Some(snapshot),
            Err(problem) => {
                if self.name != Name::Used {
                    self.name = Name::Unknown;
                }
                self.key_written(Err(problem), clock)
            }
        }
    }

    pub fn key_written(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        match outcome {
            Ok(()) => self.round.finish(millis(10), clock),
            Err(_) => self.round.retry(RETRY, Duration::ZERO, clock),
        }
        self.keys_problem = outcome.err();
    }

    pub fn initialised(&mut self, outcome: Result<(), Problem>, now: Instant) {
        self.init = Init::Idle;
        self.init_not_before = Some(now + INIT_RETRY);
        self.init_problem = outcome.err();
    }

    /// Why a blank node is still in no swarm. Empty while Consul's own problem says it all.
    pub fn why_outside(
        &self,
        guard: &TokenGuard,
        view: &ServerView,
        may_act: bool,
        now: Instant,
    ) -> Vec<Problem> {
        let has_token = self.usable_token(view).is_some_and(|token| token.is_ok());
        if let (Some(Blocker::Public(problem)), false) = (self.blocker(guard), has_token) {
            // As `not_a_manager`, it is shown before the empty service that it causes.
            return vec![problem.with_reason(Reason::NotAManager)];
        }
        let mut problems = Vec::from_iter(self.usable_token(view).and_then(Result::err));
        problems.extend(self.join.problem());
        problems.extend(self.init_problem.clone().filter(|_| self.name != Name::Used));
        if !problems.is_empty() || self.keys_problem.is_some() || view.current.is_none() {
            return problems;
        }
        let (expect, missing) = (self.expect, self.missing_hosts(now));
        let too_few = format!(
            "no swarm is known, and a new one needs {expect} blank managers together; still missing: {missing}"
        );
        let (message, hint) = match self.name {
            Name::Used if Publishers::in_view(view).is_none() => (
                "a swarm has already used this service name, and none of its managers is \
                 publishing now",
                "Bring those managers back. If all of them are lost for good, run `docker swarm \
                 init` and `rejoin adopt swarm` on one host.",
            ),
            Name::Unused(_) if may_act && missing > 0 => (
                too_few.as_str(),
                "If there is a swarm, bring its managers back. Otherwise start more managers, each \
                 with its own hostname, or lower bootstrap_expect.",
            ),
            _ if may_act => (
                "this host has not created or joined the swarm yet",
                "Wait a minute. Managers join one at a time.",
            ),
            _ => (
                "this host has not created or joined the swarm yet",
                "Check that the rejoin daemon is running, is not paused, and does not have \
                 observe_only set.",
            ),
        };
        vec![Problem::new(Reason::NotAManager, message).hint(hint)]
    }

    /// Whether a single pass could still create the swarm, or join it.
    pub fn has_work(
        &self,
        monitor: &NodeMonitor,
        guard: &TokenGuard,
        view: &ServerView,
        may_act: bool,
    ) -> bool {
        let has_failed = self.keys_problem.is_some()
            || self.init_problem.is_some()
            || self.join.problem().is_some();
        let has_a_way = (self.name != Name::Used && self.blocker(guard).is_none())
            || self.usable_token(view).is_some_and(|it| it.is_ok());
        let is_blank = monitor.node().is_some_and(is_blank);
        self.round.is_running()
            || self.may_change_the_node()
            || (may_act && !has_failed && (self.roster.has_entry() || (is_blank && has_a_way)))
    }
}
