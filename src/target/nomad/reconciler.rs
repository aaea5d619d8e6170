//! Puts the parts together: what to do on each turn, and what to report.

use std::time::Duration;

use super::evidence::{Evidence, Look, Pulse, Standing};
use super::files::{Files, Synced, Wanted};
use super::lost::Lost;
use super::rescue::Rescue;
use super::restart::Restart;
use super::survey::{Candidate, Finding};
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, secs};
use crate::servers::Endpoint;
use crate::target::{Proof, Ration, Reconciler, Scene, Verdict};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Sync(Wanted),
    Pulse,
    Look,
    /// Find out whether any of the client's own servers answers.
    ProbeKnown(Vec<Endpoint>),
    Survey {
        candidates: Vec<Candidate>,
        region: Option<String>,
    },
    Push(Vec<Endpoint>),
    Wake,
    Restart,
}

#[derive(Clone, Debug)]
pub enum Event {
    Synced(Synced),
    Pulsed {
        pulse: Pulse,
        reconnected: bool,
    },
    Looked(Look),
    /// `silent` has the servers that were asked, if none of them answered.
    ProbedKnown {
        silent: Option<Vec<Endpoint>>,
    },
    Surveyed(Vec<(Candidate, Finding)>),
    Pushed(Result<(), Problem>),
    Woke {
        forwarded: bool,
    },
    Restarted(Result<(), Problem>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub splay: Option<Duration>,
    pub restarts: Ration,
    /// A process that is about to exit must not leave a call hanging inside Nomad.
    pub avoid_hanging: bool,
}

#[derive(Debug)]
pub struct NomadReconciler {
    fixed_splay: Option<Duration>,
    pub(super) evidence: Evidence,
    files: Files,
    lost: Lost,
    rescue: Rescue,
    restart: Restart,
    /// The view's revision and the leave to act, as of the last turn.
    last_scene: (u64, bool),
}

impl NomadReconciler {
    pub fn new(options: Options) -> Self {
        Self {
            fixed_splay: options.splay,
            evidence: Evidence::new(options.avoid_hanging),
            files: Files::default(),
            lost: Lost::default(),
            rescue: Rescue::default(),
            restart: Restart::new(options.restarts),
            last_scene: (0, true),
        }
    }

    /// The TTL is at most 20 s up to 500 clients. Beyond that it holds the fleet to 50 heartbeats a
    /// second, so a sixth of it holds the fleet to at most 500 pushes in the busiest second.
    fn splay(&self) -> Duration {
        let ttl = self.evidence.last_ttl;
        self.fixed_splay.unwrap_or(if ttl > secs(20) { ttl / 6 } else { Duration::ZERO })
    }

    fn is_stranded(&self, clock: &mut Clock) -> bool {
        match self.evidence.standing(clock) {
            Standing::Stranded => true,
            Standing::Joined => self.lost.is_confirmed(&self.evidence),
            Standing::Pending | Standing::Absent(_) | Standing::Hidden(_) => false,
        }
    }

    fn plan_rescue(
        &mut self,
        scene: Scene,
        is_news: bool,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let splay = self.splay();
        let standing = self.evidence.standing(clock);
        let (is_joined, is_pending) = (standing == Standing::Joined, standing == Standing::Pending);
        if is_joined {
            actions.extend(self.lost.plan(&self.evidence, scene.view, is_news, splay, clock));
        }
        let is_stranded = self.is_stranded(clock);
        if is_stranded {
            self.rescue.begin(splay, clock);
        } else if !(is_pending || is_joined && self.rescue.awaits_heartbeat(&self.evidence)) {
            return self.rescue.end();
        }
        if is_news {
            self.rescue.survey_again(splay, clock);
        }
        actions.extend(self.rescue.plan_survey(scene, clock));
        if scene.may_act && is_stranded {
            actions.extend(self.rescue.plan_push(&mut self.evidence, clock));
        }
        if scene.may_act && !is_pending {
            actions.extend(self.rescue.plan_wake(&self.evidence, clock));
        }
    }

    fn why_stranded(&self, clock: &mut Clock) -> Problem {
        if self.evidence.heartbeat().is_some() {
            return Problem::new(Reason::HeartbeatStale, "the client's heartbeat is overdue");
        }
        let message = if self.evidence.has_no_servers() {
            "the client has had no server since it started"
        } else if self.evidence.is_blocked(clock) {
            "the client has servers, but none has accepted it or our token"
        } else {
            "the client has servers, but has not registered since it started"
        };
        Problem::new(Reason::NeverRegistered, message)
    }

    /// Whether a single pass could still learn or mend something.
    fn has_work(&self, scene: Scene, clock: &mut Clock) -> bool {
        let is_stranded = self.is_stranded(clock);
        let can_mend =
            scene.may_act && !self.rescue.fit().is_empty() && self.rescue.push_error().is_none();
        let awaits_look = self.evidence.info().is_none()
            && self.evidence.obstacle().is_none()
            && !self.evidence.is_blocked(clock);
        self.lost.is_probing()
            || (scene.may_act && !self.files.is_idle())
            || (scene.may_act && self.rescue.awaits_heartbeat(&self.evidence))
            || (is_stranded && (!self.rescue.has_surveyed() || can_mend || awaits_look))
    }
}

impl Reconciler for NomadReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let splay = self.splay();
        match event {
            Event::Synced(outcome) => self.files.synced(outcome, clock),
            Event::Pulsed { pulse, reconnected } => self.evidence.pulsed(pulse, reconnected, clock),
            Event::Looked(look) => {
                if let Look::Seen(info) = &look {
                    self.rescue.set_region(&info.region);
                }
                self.evidence.looked(look, clock);
            }
            Event::ProbedKnown { silent } => self.lost.probed(silent, &self.evidence, clock),
            Event::Surveyed(findings) => self.rescue.surveyed(findings, splay, clock),
            Event::Pushed(outcome) => {
                self.rescue.pushed(outcome, clock);
                self.evidence.look_again(clock);
            }
            Event::Woke { forwarded } => {
                self.rescue.woke(forwarded, splay, clock);
                if forwarded {
                    self.evidence.look_again(clock);
                }
            }
            Event::Restarted(outcome) => self.restart.finished(outcome),
        }
    }

    fn plan(&mut self, scene: Scene, clock: &mut Clock) -> Vec<Action> {
        let this_scene = (scene.view.revision, scene.may_act);
        let is_news = std::mem::replace(&mut self.last_scene, this_scene) != this_scene;
        let mut actions = Vec::new();
        self.plan_rescue(scene, is_news, &mut actions, clock);
        actions.extend(self.files.plan(scene, &self.rescue, clock));
        self.evidence.plan(&mut actions, clock);

        self.restart.assess(&self.evidence, &self.rescue, self.files.shadowed_by(), clock);
        let would_join = scene.may_act
            && self.evidence.standing(clock) == Standing::Stranded
            && self.files.problems().is_empty()
            && !self.rescue.fit().is_empty();
        if self.restart.plan(would_join, self.splay(), clock) {
            actions.push(Action::Restart);
        }
        actions
    }

    fn verdict(&self, scene: Scene, clock: &mut Clock) -> Verdict {
        let mut problems = self.files.problems().to_vec();
        let proof = match self.evidence.standing(clock) {
            Standing::Pending => Proof::Pending,
            Standing::Joined => {
                if self.lost.is_confirmed(&self.evidence) {
                    let message =
                        "none of the client's servers answers, and its next heartbeat will fail";
                    problems.push(Problem::new(Reason::ServersUnreachable, message));
                    problems.extend(self.rescue.push_error().cloned());
                }
                Proof::Joined
            }
            Standing::Stranded => {
                problems.extend(self.evidence.obstacle().cloned());
                problems.extend(self.rescue.obstacle());
                problems.extend(self.restart.problems());
                problems.push(self.why_stranded(clock));
                Proof::Out
            }
            Standing::Absent(problem) => {
                problems.push(problem.clone());
                Proof::Out
            }
            Standing::Hidden(problem) => {
                problems.push(problem.clone());
                Proof::Hidden
            }
        };
        Verdict {
            proof,
            evidence: "the client's heartbeat",
            problems,
            heartbeat: self.evidence.heartbeat(),
            prepared: !scene.may_act || self.files.last.is_some(),
            settled: proof != Proof::Pending && !self.has_work(scene, clock),
        }
    }
}
