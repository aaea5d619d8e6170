//! Puts the parts together, and gives the verdict.

use std::num::NonZeroU16;
use std::time::Duration;

use super::choice::NO_LEADER_HINT;
use super::drop_in::WantedFile;
use super::monitor::AgentMonitor;
use super::rescue::Rescue;
use super::restart::{Restart, Situation};
use super::{Action, AgentInfo, Candidate, Contact, Event, JoinAddress, Search, Source};
use crate::engine::{
    Budget, FileSync, Gate, Inputs, ListOrigin, Plan, Reconciler, ServerView, Verdict,
};
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, Reason, Warning, WarningReason};

const RPC_PORT: NonZeroU16 = NonZeroU16::MIN.saturating_add(8299);
const GOSSIP_PORT: NonZeroU16 = RPC_PORT.saturating_add(1);
/// A cluster has at most 7 servers, unless its catalog is wrong.
const MAX_PER_SOURCE: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub fallback: Vec<JoinAddress>,
    pub has_commands: bool,
    /// The servers' gossip port. When absent, it is the agent's own.
    pub gossip_port: Option<NonZeroU16>,
    pub closes_connections: bool,
    pub splay: Option<Duration>,
    pub restarts: Budget,
}

#[derive(Debug)]
pub struct ConsulAgentReconciler {
    options: Options,
    agent: AgentMonitor,
    drop_in: FileSync<WantedFile>,
    rescue: Option<Rescue>,
    restart: Restart,
    missing_restart: Option<Warning>,
}

impl Options {
    fn join_address(&self, listed: &Endpoint) -> JoinAddress {
        JoinAddress { host: listed.host.clone(), port: self.gossip_port }
    }

    fn search(
        &self,
        view: &ServerView,
        info: Option<&AgentInfo>,
        printed: &[JoinAddress],
        clock: &mut Clock,
    ) -> Search {
        let own_port = info.and_then(|info| info.gossip_port).unwrap_or(GOSSIP_PORT);
        let listed_port = listed(view).next().map(|server| server.port);
        let rpc_port = listed_port.or(info.and_then(|info| info.rpc_port)).unwrap_or(RPC_PORT);
        let servers = clock.sample(listed(view), MAX_PER_SOURCE).into_iter();
        let mut candidates: Vec<Candidate> = servers
            .map(|server| Candidate {
                gossip: self.join_address(server).endpoint(own_port),
                rpc_port: server.port,
                source: Source::LastGoodList,
            })
            .collect();
        let names = info.map_or(&[][..], |info| &info.join_names);
        for (entries, port, source) in [
            (&self.fallback[..], self.gossip_port, Source::Config),
            (names, None, Source::Config),
            (printed, self.gossip_port, Source::Command),
        ] {
            for entry in clock.sample(entries, MAX_PER_SOURCE) {
                let gossip = entry.or_port(port).endpoint(own_port);
                if !candidates.iter().any(|other| other.gossip == gossip) {
                    candidates.push(Candidate { gossip, rpc_port, source });
                }
            }
        }
        Search { candidates, datacenter: info.map(|info| info.datacenter.clone()) }
    }
}

/// Nothing new is made from a list that was saved under another selection.
fn listed(view: &ServerView) -> impl Iterator<Item = &Endpoint> {
    view.servers.addresses().filter(|_| view.origin != ListOrigin::OtherSelection)
}

impl ConsulAgentReconciler {
    pub fn new(options: Options) -> Self {
        Self {
            restart: Restart::new(Gate::new(options.restarts, None)),
            options,
            agent: AgentMonitor::default(),
            drop_in: FileSync::default(),
            rescue: None,
            missing_restart: None,
        }
    }

    pub fn info(&self) -> Option<&AgentInfo> {
        self.agent.info()
    }

    pub fn contact(&self) -> Option<&Contact> {
        self.agent.contact()
    }

    /// What a rescue would probe now, without the commands.
    pub fn search(&self, view: &ServerView, clock: &mut Clock) -> Search {
        self.options.search(view, self.agent.info(), &[], clock)
    }

    /// The agent tries its entries in turn, and waits 10 s for a silent one. So `fallback`, which
    /// outlives the servers, comes first.
    pub fn wanted_file(&self, view: &ServerView) -> WantedFile {
        let Options { fallback, gossip_port, .. } = &self.options;
        let mut entries: Vec<_> = fallback.iter().map(|it| it.or_port(*gossip_port)).collect();
        for server in listed(view).take(MAX_PER_SOURCE) {
            let entry = self.options.join_address(server);
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        let is_current = matches!(view.origin, ListOrigin::Consul | ListOrigin::Saved);
        WantedFile { entries, keeps_existing: view.servers.is_empty() || !is_current }
    }

    fn plan_rescue(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        let Self { options, agent, rescue, .. } = self;
        if !agent.is_cut_off(clock) {
            rescue.take_if(|rescue| !rescue.has_action_under_way());
            return;
        }
        let rescue = rescue.get_or_insert_with(|| Rescue::new(agent, options, clock));
        let search = |printed: &[JoinAddress], clock: &mut Clock| {
            options.search(view, agent.info(), printed, clock)
        };
        rescue.plan(agent, search, plan, clock);
        if options.has_commands {
            rescue.plan_commands(plan, clock);
        }
    }

    fn proof(&self, clock: &mut Clock) -> Verdict {
        if self.agent.is_proven(clock) {
            return Verdict::joined("the agent reaches a leader");
        }
        if let Some(problem) = self.agent.outage() {
            return Verdict::not_joined(problem.clone());
        }
        let mut verdict = Verdict::not_joined(match self.agent.contact() {
            None | Some(Contact::Leader(_)) => {
                let message = "the Consul agent has not answered yet";
                return Verdict::pending(Problem::new(Reason::AgentUnreachable, message));
            }
            Some(Contact::Leaderless) => {
                Problem::new(Reason::NoLeader, "the agent's server has no leader")
                    .hint(NO_LEADER_HINT)
            }
            Some(Contact::Stranded(why) | Contact::Unanswered(why) | Contact::AgentDown(why)) => {
                why.clone()
            }
        });
        if self.agent.is_cut_off(clock) {
            verdict.problems.extend(self.rescue.as_ref().and_then(Rescue::problem));
        }
        verdict
    }

    fn warnings(&self) -> Vec<Warning> {
        let info = self.agent.info();
        let is_denied = self.agent.read_error().is_some_and(|it| it.reason == Reason::AgentDenied);
        let cannot_join = is_denied || info.is_some_and(|info| info.needs_recovery_token);
        let token = cannot_join.then(|| {
            let message =
                "if the agent loses its servers, ACLs will not let rejoin join it to new ones";
            Warning::new(WarningReason::CannotPush, message).hint(super::RECOVERY_TOKEN_HINT)
        });
        let retry_max = info.filter(|info| info.has_retry_max).map(|_| {
            let message = "retry_max is set, so the agent exits if retry_join fails that many \
                      times at startup";
            Warning::new(WarningReason::AgentWillExit, message)
                .hint("Remove retry_max from the Consul agent's config.")
        });
        [token, retry_max, self.missing_restart.clone()].into_iter().flatten().collect()
    }
}

impl Reconciler for ConsulAgentReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        match (event, &mut self.rescue) {
            (Event::FileSynced(outcome), _) => self.drop_in.written(outcome, clock),
            (Event::LeaderChecked { contact, reconnected }, _) => {
                self.agent.checked(contact, reconnected, clock);
            }
            (Event::SelfRead { info, missing_restart }, _) => {
                self.agent.self_read(info, clock);
                self.missing_restart = missing_restart;
            }
            (Event::Restarted(attempt), _) => {
                self.restart.ended(attempt, clock);
                self.agent.check_now(clock);
            }
            (Event::CommandsRan { found, failed }, Some(rescue)) => {
                rescue.commands_ran(found, failed, clock);
            }
            (Event::Searched(probes), Some(rescue)) => {
                rescue.searched(probes, &mut self.agent, clock)
            }
            (Event::Joined(outcome), Some(rescue)) => {
                rescue.joined(outcome, clock);
                self.agent.check_now(clock);
            }
            (Event::DeadChecked(dead), Some(Rescue { dead_servers: Some(servers), .. })) => {
                servers.checked(dead, clock.now)
            }
            (
                Event::ConnectionsClosed(outcome),
                Some(Rescue { dead_servers: Some(servers), .. }),
            ) => {
                if servers.closed(outcome, clock) {
                    self.agent.check_now(clock);
                }
            }
            // A rescue outlives its actions.
            _ => {}
        }
    }

    fn plan(&mut self, Inputs { view, .. }: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        self.agent.plan(plan, clock);
        if !self.agent.is_server() {
            self.drop_in.plan(self.wanted_file(view), Action::SyncFile, view, plan, clock);
        }
        self.plan_rescue(view, plan, clock);
        let situation = Situation {
            agent: &self.agent,
            rescue: self.rescue.as_ref().filter(|_| self.agent.is_cut_off(clock)),
            is_file_written: self.drop_in.is_written(),
            servers: view.servers.fingerprint(),
        };
        self.restart.plan(situation, self.options.splay.unwrap_or_default(), plan, clock);
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let mut verdict = self.proof(clock);
        if self.agent.is_server() {
            let problem = Problem::new(Reason::NotAClient, "the Consul agent is a server");
            verdict
                .problems
                .push(problem.hint("Remove [consul_agent] from rejoin's config on this host."));
        } else {
            verdict.problems.extend(self.drop_in.problem().cloned());
            verdict.problems.extend(self.restart.problems());
            verdict.warnings = self.warnings();
        }
        verdict.node_id = self.agent.info().and_then(|info| info.node_id.clone());
        verdict.prepared = self.drop_in.was_tried() || self.agent.is_server();
        // After a join, the list is fetched again and written before a single pass ends.
        let awaits_list = self.agent.is_proven(clock)
            && inputs
                .view
                .problem
                .as_ref()
                .is_some_and(|it| it.reason == Reason::ConsulAgentStranded);
        verdict.settled = (self.drop_in.is_settled() || !inputs.may_act || self.agent.is_server())
            && self.agent.has_answers()
            && !self.agent.is_checking()
            && !awaits_list
            && self.rescue.as_ref().is_none_or(Rescue::is_exhausted);
        verdict
    }
}
