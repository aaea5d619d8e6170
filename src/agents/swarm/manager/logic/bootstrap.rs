//! Lets identical hosts make one swarm: one creates it, and the rest join it as managers.
//!
//! The lock only keeps hosts from working at once. What makes it one swarm is the check-and-set on
//! the `cluster` key: no token is published before that, and a host that loses it starts again.

use std::time::{Duration, Instant};

use super::keys::KvSnapshot;
use super::lock::Lock;
use super::ownership::Ownership;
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
/// After an init that failed, so that another host gets the lock.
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
    /// Ends when the name has been unused for long enough.
    #[default]
    Idle,
    /// Ends when we hold the lock.
    AwaitingLock,
    /// Ends when the history says that we started an init. After a crash, that is how we know that
    /// the swarm is ours to give up.
    SavingIntent,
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
    round: Job,
    /// Read, and not yet acted on.
    snapshot: Option<BootstrapSnapshot>,
    lock: Lock,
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
    pub fn new(service: &str, splay: Duration) -> Self {
        Self {
            service: service.to_owned(),
            round: Job::default(),
            snapshot: None,
            lock: Lock::new(service),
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
        self.join.may_run() || matches!(self.init, Init::SavingIntent | Init::Running)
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
        // No other manager could join a swarm whose token cannot be published.
        let may_init = may_act && self.blocker(guard).is_none();
        let mut actions = Vec::from_iter(self.plan_init(monitor, may_init, clock));
        let token = self.usable_token(view).and_then(Result::ok);
        let situation = join::Situation {
            monitor,
            view,
            token: token.as_ref(),
            may_act: may_act && self.init == Init::Idle,
            has_turn: self.lock.is_held(clock.now),
        };
        actions.extend(self.join.plan(situation, clock).map(Action::Join));

        let has_quorum = monitor.node().and_then(Node::swarm).is_some();
        let is_publisher = has_quorum && ownership.owned().is_some();
        if let Some(snapshot) = snapshot {
            // The next manager may join only when this one counts towards the quorum.
            let is_arriving = !is_publisher && monitor.node().is_none_or(|node| !node.is_outside());
            let write = match may_act {
                true => self
                    .lock_write(is_arriving, clock)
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
        let has_use =
            may_have_to_join || (may_act && (is_publisher || self.lock.may_name_us(clock.now)));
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
            self.lock.learn(&snapshot.entries, now);
            let parsed = token
                .map(|it| JoinToken::parse(it.value.expose(), &format!("the key {token_key}")));
            self.token = Some(parsed.unwrap_or_else(|| Err(self.no_token())));
        }
    }

    fn plan_init(
        &mut self,
        monitor: &mut NodeMonitor,
        may_act: bool,
        clock: &mut Clock,
    ) -> Option<Action> {
        if self.init == Init::Running {
            return None;
        }
        let is_wanted = may_act
            && monitor.node().is_some_and(is_blank)
            && matches!(self.name, Name::Unused(since) if clock.reached(since + UNUSED_FOR))
            && self.init_not_before.is_none_or(|moment| clock.reached(moment));
        self.init = if !is_wanted {
            Init::Idle
        } else if !self.lock.is_held(clock.now) {
            Init::AwaitingLock
        } else {
            monitor.history.update(|history| history.started_init = true, clock);
            match (monitor.history.is_settled(), monitor.history.problem()) {
                (false, _) => Init::SavingIntent,
                (true, None) => Init::Running,
                (true, Some(_)) => {
                    self.init_not_before = Some(clock.now + INIT_RETRY);
                    Init::Idle
                }
            }
        };
        (self.init == Init::Running).then_some(Action::Init)
    }

    fn lock_write(&mut self, is_arriving: bool, clock: &mut Clock) -> Option<KvWrite> {
        if self.init == Init::AwaitingLock || self.join.awaits_its_turn() {
            self.lock.acquire(clock)
        } else if self.may_change_the_node() || (is_arriving && self.lock.is_recent(clock.now)) {
            None
        } else {
            self.lock.release()
        }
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
        let (message, hint) = match self.name {
            Name::Used if Publishers::in_view(view).is_none() => (
                "a swarm has already used this service name, and none of its managers is \
                 publishing now",
                "Bring those managers back. rejoin never creates a second swarm. If they are \
                 permanently lost, run `docker swarm init` on one host.",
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
            || (may_act && !has_failed && (self.lock.names_us() || (is_blank && has_a_way)))
    }
}
