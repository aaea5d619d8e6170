//! Puts the parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::client::{ClientMonitor, ClientState};
use super::failure_detector::FailureDetector;
use super::files::Files;
use super::outlook::Outlook;
use super::rescue::Rescue;
use super::restart::{Restart, Situation};
use super::{Action, AgentSelf, Event};
use crate::engine::{DisruptionBudget, Inputs, Proof, Reconciler, Verdict};
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub splay: Option<Duration>,
    pub restarts: DisruptionBudget,
    /// A process that is about to exit must not leave a call hanging inside Nomad.
    pub avoid_hanging: bool,
}

#[derive(Debug)]
pub struct NomadReconciler {
    fixed_splay: Option<Duration>,
    pub client: ClientMonitor,
    files: Files,
    pub outlook: Outlook,
    failure_detector: FailureDetector,
    rescue: Rescue,
    restart: Restart,
    /// The view's revision and `may_act`, as of the last turn.
    last_inputs: (u64, bool),
    logged_state: &'static str,
}

impl NomadReconciler {
    pub fn new(options: Options) -> Self {
        Self {
            fixed_splay: options.splay,
            client: ClientMonitor::new(options.avoid_hanging),
            files: Files::default(),
            outlook: Outlook::default(),
            failure_detector: FailureDetector::default(),
            rescue: Rescue::default(),
            restart: Restart::new(options.restarts),
            last_inputs: (0, true),
            logged_state: ClientState::Pending.name(),
        }
    }

    /// The TTL is at most 20 s up to 500 clients. Beyond that it holds the fleet to 50 heartbeats a
    /// second, so a sixth of it holds the fleet to at most 500 pushes in the busiest second.
    fn splay(&self) -> Duration {
        let ttl = self.client.last_ttl;
        self.fixed_splay.unwrap_or(if ttl > secs(20) { ttl / 6 } else { Duration::ZERO })
    }

    fn is_stranded(&self, clock: &mut Clock) -> bool {
        match self.client.state(clock) {
            ClientState::Stranded => true,
            ClientState::Joined => self.failure_detector.is_confirmed(&self.client),
            ClientState::Pending | ClientState::Absent(_) | ClientState::Unobservable(_) => false,
        }
    }

    fn plan_rescue(
        &mut self,
        inputs: Inputs,
        has_changed: bool,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let splay = self.splay();
        let state = self.client.state(clock);
        if state.name() != self.logged_state {
            self.logged_state = state.name();
            tracing::debug!("the client is {}", state.name());
        }
        let (is_joined, is_pending) = (state == ClientState::Joined, state == ClientState::Pending);
        if is_joined {
            actions.extend(self.failure_detector.plan(
                &self.client,
                inputs.view,
                has_changed,
                splay,
                clock,
            ));
        }
        let is_stranded = self.is_stranded(clock);
        if is_stranded {
            self.rescue.begin(splay, clock);
        } else if !(is_pending || is_joined && self.rescue.awaits_heartbeat(&self.client)) {
            return self.rescue.end();
        }
        if has_changed {
            self.rescue.probe_again(splay, clock);
        }
        actions.extend(self.rescue.plan_probes(inputs.view, self.failure_detector.silent(), clock));
        if inputs.may_act && is_stranded {
            actions.extend(self.rescue.plan_push(&mut self.client, clock));
        }
        if inputs.may_act && !is_pending {
            actions.extend(self.rescue.plan_wake(&self.client, clock));
        }
    }

    fn why_stranded(&self, clock: &mut Clock) -> Problem {
        if self.client.heartbeat().is_some() {
            return Problem::new(Reason::HeartbeatStale, "the client's heartbeat is overdue");
        }
        let message = if self.client.has_no_servers() {
            "the client has had no server since it started"
        } else if self.client.is_blocked(clock) {
            "the client has servers, but none has accepted it or our token"
        } else {
            "the client has servers, but has not registered since it started"
        };
        Problem::new(Reason::NeverRegistered, message)
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, inputs: Inputs, clock: &mut Clock) -> bool {
        let is_stranded = self.is_stranded(clock);
        let can_mend = inputs.may_act
            && !self.rescue.eligible().is_empty()
            && self.rescue.push_error().is_none();
        let awaits_read = self.client.info().is_none()
            && self.client.read_problem().is_none()
            && !self.client.is_blocked(clock);
        self.failure_detector.is_probing()
            || self.outlook.is_checking()
            || (inputs.may_act && !self.files.is_idle())
            || (inputs.may_act && self.rescue.awaits_heartbeat(&self.client))
            || (is_stranded && (!self.rescue.has_probed() || can_mend || awaits_read))
    }
}

impl Reconciler for NomadReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let splay = self.splay();
        match event {
            Event::FilesSynced(outcome) => self.files.synced(outcome, clock),
            Event::HostChecked(host) => self.outlook.host_checked(host, clock),
            Event::HealthChecked { health, reconnected } => {
                self.client.health_checked(health, reconnected, clock)
            }
            Event::SelfRead(read) => {
                if let AgentSelf::Read(info) = &read {
                    self.rescue.set_region(&info.region);
                }
                self.client.was_read(read, clock);
            }
            Event::KnownProbed { silent } => {
                self.failure_detector.probed(silent, &self.client, clock)
            }
            Event::ServerProbed { round, candidate, result } => {
                self.rescue.server_probed(round, candidate, result, clock.now)
            }
            Event::Pushed(outcome) => {
                self.rescue.pushed(outcome, clock);
                self.client.read_again(clock);
            }
            Event::Woke { forwarded } => {
                self.rescue.woke(forwarded, splay, clock);
                if forwarded {
                    self.client.read_again(clock);
                }
            }
            Event::Restarted(outcome) => self.restart.finished(outcome),
        }
    }

    fn plan(&mut self, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
        let now_inputs = (inputs.view.revision, inputs.may_act);
        let has_changed = self.last_inputs != now_inputs;
        self.last_inputs = now_inputs;
        self.rescue.finish_round(self.splay(), clock);
        let mut actions = Vec::new();
        self.plan_rescue(inputs, has_changed, &mut actions, clock);
        actions.extend(self.files.plan(inputs, &self.rescue, clock));
        self.client.plan(&mut actions, clock);
        actions.extend(self.outlook.plan(clock));

        let splay = self.splay();
        let Self { client, rescue, files, .. } = self;
        let situation = Situation { client, rescue, files, may_act: inputs.may_act };
        actions.extend(self.restart.plan(situation, splay, clock));
        actions
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let mut problems = self.files.problems().to_vec();
        let proof = match self.client.state(clock) {
            ClientState::Pending => Proof::Pending,
            ClientState::Joined => {
                if self.failure_detector.is_confirmed(&self.client) {
                    let message =
                        "none of the client's servers answers, and its next heartbeat will fail";
                    problems.push(Problem::new(Reason::ServersUnreachable, message));
                    problems.extend(self.rescue.push_error().cloned());
                }
                Proof::Joined
            }
            ClientState::Stranded => {
                problems.extend(self.client.read_problem().cloned());
                problems.extend(self.rescue.problem());
                problems.extend(self.restart.problems());
                problems.push(self.why_stranded(clock));
                Proof::NotJoined
            }
            ClientState::Absent(problem) => {
                problems.push(problem.clone());
                Proof::NotJoined
            }
            ClientState::Unobservable(problem) => {
                problems.push(problem.clone());
                Proof::Unobservable
            }
        };
        Verdict {
            proof,
            evidence: "the client's heartbeat",
            problems,
            warnings: self.outlook.warnings(&self.client),
            heartbeat: self.client.heartbeat(),
            prepared: !inputs.may_act || self.files.last.is_some(),
            settled: proof != Proof::Pending && !self.has_work(inputs, clock),
            ..Verdict::default()
        }
    }
}
