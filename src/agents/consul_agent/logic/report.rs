//! Turns what the agent and the catalog say into a proof and its problems.

use std::time::Instant;

use super::entry::{EntryMonitor, Standing};
use super::log::AgentLog;
use super::monitor::AgentMonitor;
use super::rescue::Rescue;
use super::{AgentInfo, Contact, RECOVERY_TOKEN_HINT};
use crate::engine::raft::ServerMonitor;
use crate::engine::{Proof, Verdict};
use crate::model::time::Clock;
use crate::model::{Problem, Reason, Warning, WarningReason};

const AGENTS_WORD: &str = "the agent reaches a leader";
const BOTH_WORDS: &str = "the agent reaches a leader, and the catalog lists this node as alive";

pub struct Evidence<'a> {
    pub agent: &'a AgentMonitor,
    pub entry: &'a EntryMonitor,
    pub log: &'a AgentLog,
    pub server: &'a ServerMonitor,
    /// It is absent unless the agent is cut off.
    pub rescue: Option<&'a Rescue>,
    /// The config names somewhere to look for new servers.
    pub has_fallback: bool,
}

impl Evidence<'_> {
    pub fn judge(&self, clock: &mut Clock) -> Verdict {
        match (self.agent.is_proven(clock), self.agent.info()) {
            (true, Some(info)) => self.judge_entry(info, clock),
            (true, None) if self.is_self_denied() && !self.agent.has_outdated_error() => {
                Verdict::joined(AGENTS_WORD)
            }
            (true, None) => pending("the Consul agent has not said which node it is"),
            (false, _) => self.why_cut_off(clock.now),
        }
    }

    fn judge_entry(&self, info: &AgentInfo, clock: &mut Clock) -> Verdict {
        match self.entry.standing(info, clock) {
            Standing::Held => Verdict::joined(BOTH_WORDS),
            Standing::Hidden => Verdict::joined(AGENTS_WORD),
            Standing::HeldUnsynced(problem) => Verdict {
                problems: vec![self.with_cause(problem, clock.now)],
                ..Verdict::joined(BOTH_WORDS)
            },
            Standing::Unread(None) => Verdict::default(),
            Standing::Unread(Some(problem)) => {
                Verdict { proof: Proof::Unobservable, ..Verdict::pending(problem) }
            }
            Standing::Syncing(problem) => Verdict::pending(self.with_cause(problem, clock.now)),
            Standing::Dropped(problem) if problem.reason == Reason::NodeFailed => {
                let mut verdict = Verdict::not_joined(problem);
                verdict.problems.extend(self.gossip_causes(clock.now));
                verdict
            }
            Standing::Dropped(problem) => Verdict::not_joined(self.with_cause(problem, clock.now)),
        }
    }

    fn with_cause(&self, problem: Problem, now: Instant) -> Problem {
        match self.log.cause(Reason::SyncFailed, now).filter(|it| it.reason == problem.reason) {
            Some(cause) => because(problem, cause),
            None => problem,
        }
    }

    fn gossip_causes(&self, now: Instant) -> impl Iterator<Item = Problem> {
        let reasons = [Reason::DuplicateNode, Reason::GossipFailed].into_iter();
        reasons.filter_map(move |reason| self.log.cause(reason, now).cloned())
    }

    fn why_cut_off(&self, now: Instant) -> Verdict {
        if let Some(problem) = self.agent.outage() {
            return Verdict::not_joined(problem.clone());
        }
        let search = self.rescue.and_then(Rescue::problem);
        let mut problems = match self.agent.contact() {
            None | Some(Contact::Leader(_)) => {
                return self.agent.rate_limit().cloned().map_or_else(
                    || pending("the Consul agent has not answered yet"),
                    Verdict::pending,
                );
            }
            Some(Contact::Leaderless) => {
                let unexplained =
                    || Problem::new(Reason::NoLeader, "the agent's server has no leader");
                vec![self.server.clients_cause().unwrap_or_else(unexplained)]
            }
            Some(Contact::Stranded(why)) => {
                let stranded = self.stranded(why, search.as_ref(), now);
                self.gossip_causes(now).chain([stranded]).collect()
            }
            Some(Contact::Unanswered(why)) => {
                self.tls_fault(now).into_iter().chain([why.clone()]).collect()
            }
            Some(Contact::AgentDown(why)) => vec![why.clone()],
        };
        problems.extend(search);
        Verdict { proof: Proof::NotJoined, problems, ..Verdict::default() }
    }

    /// This reason is listed first, so its line carries the cause.
    fn stranded(&self, problem: &Problem, search: Option<&Problem>, now: Instant) -> Problem {
        let own_attempt = self.log.cause(Reason::ServersUnreachable, now);
        let says_nothing = self.rescue.is_some_and(Rescue::has_nowhere_to_look);
        let found = search.filter(|_| !(says_nothing && own_attempt.is_some()));
        let problem = match found.or(own_attempt) {
            Some(cause) => because(problem.clone(), cause),
            None => problem.clone(),
        };
        problem.hint(match found.filter(|it| it.reason != Reason::ServersUnreachable) {
            Some(cause) => &cause.hint,
            None if self.has_fallback => "Start Consul's servers. Check that [consul_agent] fallback leads to them, and that no firewall is in between.",
            None => "Run `consul join ADDRESS` with the address of a running server of this host's cluster. To have rejoin find new servers, set [consul_agent] fallback.",
        })
    }

    fn tls_fault(&self, now: Instant) -> Option<Problem> {
        let (refusal, info) = (self.log.cause(Reason::TlsFailed, now)?, self.agent.info());
        let expired = info.and_then(|info| info.certificate.as_ref()?.fault("Consul"));
        Some(match info.is_some_and(|info| info.uses_auto_encrypt) {
            true => refusal.clone().hint("With auto_encrypt, restart the agent, so that it gets a certificate from the present servers."),
            false => expired.unwrap_or_else(|| refusal.clone()),
        })
    }

    fn is_self_denied(&self) -> bool {
        self.agent.read_error().is_some_and(|it| it.reason == Reason::AgentDenied)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let info = self.agent.info();
        let cannot_join =
            self.is_self_denied() || info.is_some_and(|info| info.needs_recovery_token);
        let token = cannot_join.then(|| {
            let message =
                "if the agent loses its servers, ACLs may not let rejoin join it to new ones";
            Warning::new(WarningReason::CannotPush, message).hint(RECOVERY_TOKEN_HINT)
        });
        let nameless = (info.is_none() && self.is_self_denied()).then(|| {
            let message = "rejoin cannot see whether the catalog holds this node, because its token \
                           lacks agent_prefix \"\" { policy = \"read\" }";
            Warning::new(WarningReason::ProofDenied, message).hint(RECOVERY_TOKEN_HINT)
        });
        let retry_max = info.filter(|info| info.has_retry_max).map(|_| {
            let message = "retry_max is set, so the agent exits if retry_join fails that many \
                           times at startup";
            Warning::new(WarningReason::AgentWillExit, message)
                .hint("Remove retry_max from the Consul agent's config.")
        });
        let certificate = info.and_then(|info| info.certificate.as_ref()?.warning("Consul"));
        [token, nameless, self.entry.warning(), retry_max, certificate]
            .into_iter()
            .flatten()
            .collect()
    }
}

fn pending(message: &str) -> Verdict {
    Verdict::pending(Problem::new(Reason::AgentUnreachable, message))
}

fn because(problem: Problem, cause: &Problem) -> Problem {
    let message = format!("{}; {}", problem.message, cause.message);
    Problem {
        hint: problem.hint,
        detail: cause.detail.clone(),
        ..Problem::new(problem.reason, message)
    }
}
