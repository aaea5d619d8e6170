//! Puts the parts together: what to do on each turn.

mod server;
mod verdict;

use std::mem;
use std::time::{Duration, Instant};

use super::client::{AllocationIndex, ClientLog, NodeMonitor};
use super::condition::{Facts, Loss, assess};
use super::files::Files;
use super::pace::{ask_period, default_splay};
use super::repair::{Closer, Rescue, Restart, Situation};
use super::report::{HostMonitor, Misadvertised};
use super::servers::{Clusters, Prober, RoundOutcome};
use super::{
    Acls, Action, AgentSelf, ClientMonitor, ClientProfile, Closing, ClusterRecord, Condition,
    Event, HealthCheck, HostFacts, Liveness, Refusal, ServerTable, ServersAnswer, WantedDropIn,
};
use crate::engine::raft::{RaftEvent, ServerMonitor};
use crate::engine::{Budget, Gate, Inputs, Persisted, Plan, Reconciler, ServerView, Verdict};
use crate::model::text::some_of;
use crate::model::time::Clock;
use crate::model::{Endpoint, Problem, ServerSet};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub splay: Option<Duration>,
    pub restarts: Budget,
    pub closing: Closing,
    /// The names and addresses in `fallback`.
    pub fallback: Vec<Endpoint>,
    pub acls: Acls,
    pub is_single_pass: bool,
    /// A token that only observes need not be able to push.
    pub is_observe_only: bool,
    /// What Nomad's config says about the client.
    pub client: ClientProfile,
    /// The ID of the target's selection.
    pub selection: String,
    /// What an earlier process saved.
    pub record: Option<ClusterRecord>,
}

#[derive(Debug)]
pub struct NomadReconciler {
    fixed_splay: Option<Duration>,
    fallback: Vec<Endpoint>,
    is_observe_only: bool,
    condition: Condition,
    pub client: ClientMonitor,
    server: ServerMonitor,
    log: ClientLog,
    node: NodeMonitor,
    allocations: AllocationIndex,
    host: HostMonitor,
    table: ServerTable,
    prober: Prober,
    clusters: Clusters,
    saved: Persisted<ClusterRecord>,
    misadvertised: Misadvertised,
    rescue: Rescue,
    /// The last good list when the last rescue ended.
    list_after_rescue: ServerSet,
    closer: Closer,
    restart: Restart,
    pub files: Files,
}

impl NomadReconciler {
    pub fn new(options: Options) -> Self {
        let region = options.client.region.clone();
        let clusters = Clusters::new(options.record.clone(), options.selection, region);
        Self {
            fixed_splay: options.splay,
            is_observe_only: options.is_observe_only,
            condition: Condition::Unknown,
            client: ClientMonitor::new(options.acls, options.client),
            server: ServerMonitor::default(),
            log: ClientLog::new(options.is_single_pass),
            node: NodeMonitor::new(clusters.record.drain.clone()),
            allocations: AllocationIndex::new(clusters.record.rewind),
            host: HostMonitor::default(),
            table: ServerTable::default(),
            prober: Prober::new(options.fallback.clone()),
            fallback: options.fallback,
            saved: Persisted::new(options.record),
            misadvertised: Misadvertised::default(),
            rescue: Rescue::default(),
            list_after_rescue: ServerSet::default(),
            closer: Closer::new(options.closing),
            restart: Restart::new(Gate::new(options.restarts, clusters.record.restarted_with)),
            clusters,
            files: Files::default(),
        }
    }

    fn splay(&self) -> Duration {
        let uses_tls = self.client.uses_rpc_tls();
        self.fixed_splay.unwrap_or_else(|| default_splay(self.client.last_ttl, uses_tls))
    }

    /// Whether the servers have so many clients that each rescue must ask as little as it can.
    fn is_in_a_large_fleet(&self) -> bool {
        !self.splay().is_zero()
    }

    /// A late heartbeat leaves no time for a splay. It needs none, because the heartbeats of a fleet
    /// are already spread out.
    fn rescue_splay(&self, now: Instant) -> Duration {
        if self.client.is_in_grace(now) { Duration::ZERO } else { self.splay() }
    }

    /// The drop-in, and what the IP file offers when no rescue is under way.
    pub fn wanted_files(&self, view: &ServerView) -> (WantedDropIn, ServerSet) {
        let servers = self.clusters.servers_to_write(&view.servers);
        // A client that joined by other means still runs the exec= entry, and logs an error each
        // second until that names a server.
        let offered = match self.client.heartbeat() {
            Some(_) if servers.is_empty() => self.client.known_servers().iter().cloned().collect(),
            _ => servers.clone(),
        };
        let allows_fast_retry = !self.clusters.record.is_tls_failing;
        let other_files = self.files.other_files.clone();
        (WantedDropIn { servers, allows_fast_retry, other_files }, offered)
    }

    /// A new certificate or token is judged at once.
    fn host_checked(&mut self, facts: HostFacts, clock: &mut Clock) {
        let (splay, before) = (self.splay(), &self.host.facts);
        let on_disk =
            |facts: &HostFacts| facts.certificate.as_ref().and_then(|it| it.on_disk.clone());
        if before.at.is_some() && on_disk(&facts) != on_disk(before) {
            self.prober.repeat(splay, clock);
        }
        if before.at.is_some() && facts.token_modified != before.token_modified {
            self.node.ask_again(splay, clock);
        }
        self.host.checked(facts, clock);
    }

    /// Takes in the round of probes, if it has just ended.
    fn finish_round(&mut self, view: &ServerView, clock: &mut Clock) {
        let (splay, rescue_splay) = (self.splay(), self.rescue_splay(clock.now));
        let Self { client, table, prober, clusters, rescue, .. } = self;
        let Some((mut results, is_whole)) = prober.take_results(table, clock) else { return };
        let is_settled = !rescue.is_under_way() && !prober.suspicion.is_confirmed(client, table);
        let joined = client.on_time(clock).filter(|_| is_settled);
        clusters.learn(&results, joined, view, clock.now);
        if let Some((current, client)) = clusters.current().zip(joined) {
            self.allocations.cluster_was_found(&current.cluster, client);
        }
        clusters.disregard_refusals_by_others(&mut results);
        let is_in_use = |server: &Endpoint| {
            client.known_servers().contains(server)
                || (view.servers.contains(server) && !clusters.is_kept_out(server))
        };
        table.retain(|server| {
            is_in_use(server)
                || (rescue.is_under_way() && results.iter().any(|(it, _)| it.address == *server))
        });
        table.note_round(results.clone(), is_whole, clock.now);
        if rescue.is_under_way() {
            rescue.round_ended(table, clusters, clock);
            prober.rescue_round_ended(
                rescue.outcome(),
                rescue.is_urgent(clock.now),
                rescue_splay,
                clock,
            );
        } else {
            let recheck_in = ask_period(client.last_ttl);
            let is_reported = self.evidence(view).rests_on_a_survey(clock);
            let recheck_in = is_reported.then_some(recheck_in);
            self.prober.survey_ended(&results, recheck_in, splay, clock);
        }
    }

    /// Finds the client's condition, and begins or ends the rescue to fit it.
    fn update_condition(&mut self, view: &ServerView, clock: &mut Clock) {
        let (splay, is_frugal) = (self.rescue_splay(clock.now), self.is_in_a_large_fleet());
        let Self { client, table, prober, clusters, rescue, .. } = self;
        let (suspicion, pushed_at) = (&prober.suspicion, rescue.pushed_at());
        let condition = assess(Facts { client, servers: table, suspicion, pushed_at }, clock);
        if mem::replace(&mut self.condition, condition) != self.condition {
            tracing::debug!(condition = ?self.condition, "the client's condition has changed");
        }
        let needs_rescue = self.condition.needs_rescue(rescue.is_under_way());
        if needs_rescue == rescue.is_under_way() {
            return;
        }
        table.forget_round();
        table.forget_silences(|server| !client.known_servers().contains(server));
        if needs_rescue {
            // The probe that found the servers silent has already waited for the splay.
            let has_waited = self.condition == Condition::Stranded(Loss::SilentServers);
            let splay = if has_waited { Duration::ZERO } else { splay };
            tracing::debug!("the rescue begins, with a random delay of up to {splay:.1?}");
            rescue.begin();
            prober.begin_rescue(view, splay, clock);
        } else {
            tracing::debug!("the rescue ends");
            rescue.end();
            self.node.start_over();
            self.list_after_rescue = view.servers.clone();
            prober.end_rescue();
            let joined = client.on_time(clock).filter(|_| is_frugal);
            if joined.is_some_and(|it| clusters.recognise(it, &view.servers)) {
                prober.skip_survey(client.known_servers(), view, clock);
            }
        }
    }

    fn plan_rescue(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        // After a push that has not helped, every server is worth asking.
        let is_in_a_large_fleet = self.is_in_a_large_fleet();
        let is_frugal = is_in_a_large_fleet && self.rescue.pushed_at().is_none();
        let pace = (self.rescue_splay(clock.now), is_frugal);
        let Self { condition, client, table, prober, rescue, .. } = self;
        let profile = ClientProfile {
            // The first server to answer after an outage must not wait for the slower probe.
            is_long_stranded: self.log.has_lasted(clock) && !rescue.eligible().is_empty(),
            is_in_a_large_fleet,
            ..client.profile()
        };
        prober.plan_rescue((view, table, rescue.eligible()), &profile, pace, plan, clock);
        // A client that is only stuck on a dead server gets no push. Its next heartbeat would undo
        // that, and shuffle the dead server back into its list.
        if condition.is_stranded() {
            rescue.plan_push(client, table, plan, clock);
        }
        // Each heartbeat would bring the bad address back, so none is hurried.
        let would_loop = condition.is_heartbeating() && self.misadvertised.0.is_some();
        if *condition != Condition::Unknown && !would_loop {
            rescue.plan_wake(client, table, plan, clock);
        }
    }

    /// What a healthy host does, and one whose client cannot be seen.
    fn plan_upkeep(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        let splay = self.splay();
        // A rescue would ask the new servers again.
        let defers_survey =
            self.is_in_a_large_fleet() && self.prober.suspicion.expects_replacement();
        let Self { condition, client, prober, clusters, node, .. } = self;
        let joined = client.on_time(clock);
        if (joined.is_some() && !defers_survey)
            || matches!(
                condition,
                Condition::OnlyServer | Condition::Absent(_) | Condition::Unreadable(_)
            )
        {
            let is_identified = clusters.current().is_some() && clusters.record.own.is_some();
            prober.plan_survey((view, client, condition), is_identified, splay, plan, clock);
        }
        if let Some(client) = joined {
            node.plan(
                client,
                self.allocations.highest(),
                !self.is_observe_only,
                splay,
                plan,
                clock,
            );
        }
    }

    /// Call it after this turn's calls to the client have been planned.
    fn plan_closes(&mut self, plan: &mut Plan<Action>, clock: &mut Clock) {
        let Self { condition, client, table, prober, clusters, rescue, closer, .. } = self;
        let is_in_doubt = rescue.is_under_way()
            || matches!(condition, Condition::Suspect(_))
            || (*condition == Condition::Unknown && client.is_late());
        // A read that stalls hides the heartbeats, so only these checks show that a server is back.
        let is_blind = rescue.is_under_way() && client.is_stalled(clock);
        // A server's own client uses no socket, and those to its peers' RPC port belong to Raft.
        if !is_in_doubt || !(closer.is_possible() || is_blind) || client.is_server() {
            closer.stop();
            return prober.liveness.stop(table);
        }
        let may_dial =
            |it: &Action| matches!(it, Action::ReadSelf | Action::Push(_) | Action::Wake);
        if plan.actions().iter().any(may_dial) {
            closer.expect_a_dial(clock);
        }
        if rescue.is_under_way() && rescue.has_another_server(client, table, clusters, clock.now) {
            closer.plan(table, plan, clock);
            let now = clock.now;
            for server in table.dead().filter(|server| !table.is_surely_dead(server, now)) {
                prober.liveness.check_now(server, clock);
            }
        }
        // A client that has restarted may not show its list, and dials the servers that it had.
        let remembered = clusters.record.own_servers.iter().filter(|_| rescue.is_under_way());
        let was_pushed = |it| rescue.pushed_at().is_some() && rescue.eligible().contains(it);
        let suspects = client.known_servers().iter().chain(remembered);
        suspects.filter(|it| !was_pushed(it)).for_each(|server| prober.liveness.watch(server));
        prober.liveness.plan(plan, clock);
    }

    fn plan_restart(&mut self, view: &ServerView, plan: &mut Plan<Action>, clock: &mut Clock) {
        let (splay, has_lasting_cause) =
            (self.splay(), self.evidence(view).has_lasting_cause(clock));
        let Self { condition, client, rescue, files, allocations, .. } = self;
        // A fingerprint is costly for a long list, and a joined client needs none.
        let servers = if rescue.is_under_way() { view.servers.fingerprint() } else { 0 };
        let situation =
            Situation { condition, client, rescue, files, servers, has_lasting_cause, allocations };
        self.restart.plan(situation, splay, plan, clock);
    }

    fn plan_save(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        let record = &mut self.clusters.record;
        record.restarted_with = self.restart.gate.tried_with();
        record.rewind = self.allocations.rewind;
        record.drain.clone_from(&self.node.drain);
        if self.condition.is_heartbeating() {
            record.is_tls_failing = false;
        } else if self.table.any_answered() {
            record.is_tls_failing = self.table.refusal().is_some_and(Refusal::is_about_tls);
        }
        if record != self.saved.get() {
            let blank = ClusterRecord { selection: record.selection.clone(), ..Default::default() };
            self.saved
                .set(if *record == blank { Default::default() } else { record.clone() }, clock);
        }
        let due = self.saved.plan(inputs.state_file, clock);
        plan.extend(due.map(|record| Action::SaveRecord(record.into())));
    }
}

impl Reconciler for NomadReconciler {
    type Action = Action;
    type Event = Event;

    fn observe(&mut self, event: Event, clock: &mut Clock) {
        let splay = self.rescue_splay(clock.now);
        let Self { client, log, table, prober, clusters, rescue, .. } = self;
        match event {
            Event::ConfigRead(other_files) => self.files.config_read(other_files, clock),
            Event::DropInWritten(outcome) => self.files.drop_in.written(outcome, clock),
            Event::IpFileWritten(outcome) => self.files.ip_file.written(outcome, clock),
            Event::RecordSaved(outcome) => self.saved.saved(outcome, clock),
            Event::HostChecked(facts) => self.host_checked(*facts, clock),
            Event::HealthChecked { health, reconnected } => {
                if reconnected && matches!(health, HealthCheck::NoServers | HealthCheck::HasServers)
                {
                    // It may be a new process, with another address or in another cluster.
                    self.node.forget_record();
                    self.allocations.client_reconnected();
                    prober.forget_client();
                }
                client.health_checked(health, reconnected, clock)
            }
            Event::SelfRead(read) => {
                if let AgentSelf::Read(info) = &read {
                    if self.allocations.client_was_read(info) {
                        self.node.start_over();
                    }
                    if clusters.client_was_read(info) {
                        rescue.reconsider(table, clusters);
                    }
                }
                client.was_read(read, clock);
            }
            Event::LogRead(source, excerpt) => log.log_read(source, excerpt, clock),
            Event::ServersAsked(ServersAnswer { node, allocation_index, token }) => {
                allocation_index.into_iter().for_each(|it| self.allocations.index_was_read(it));
                self.node.asked(node, token, client.last_ttl, clock)
            }
            Event::KnownProbed(outcome) => prober.suspicion.probed(outcome, client, table, clock),
            Event::ServerProbed { round, candidate, probe } => {
                prober.server_probed((round, candidate, probe), clusters, table, clock)
            }
            Event::LivenessChecked(server, liveness) => {
                if liveness == Liveness::Dead && !table.is_dead(&server) {
                    self.closer.close_now(clock);
                }
                let pace = (splay, ask_period(client.last_ttl));
                prober.liveness.checked(&server, liveness, table, pace, clock)
            }
            Event::Resolved(addresses) => prober.fallback_resolved(addresses, splay, clock),
            Event::ConnectionsClosed(outcome) => {
                if self.closer.closed(outcome, clock) {
                    rescue.connections_closed(clock);
                }
            }
            Event::Pushed(outcome) => {
                if let Err(Problem { detail: Some(reply), .. }) = &outcome {
                    log.call_failed(reply, clock.now);
                }
                rescue.pushed(outcome, clock);
                client.read_again(clock);
            }
            Event::Woke(outcome) => {
                rescue.woke(outcome.is_ok(), splay, clock);
                match outcome {
                    Ok(()) => client.read_again(clock),
                    Err(reply) => log.call_failed(&reply, clock.now),
                }
            }
            Event::Raft(event) => {
                self.server.observe(event, Duration::ZERO, clock);
                if let (Condition::OnlyServer, Some(view)) =
                    (&self.condition, self.server.led_view())
                {
                    clusters.server_is_in(view);
                }
            }
            Event::Restarted(attempt) => self.restart.gate.ended(attempt, clock),
        }
    }

    fn adopt(&mut self, offer: &str, clock: &mut Clock) {
        let offers = self.evidence(&ServerView::default()).offers();
        let Some(chosen) = offers.iter().find(|it| it.cluster.name() == offer) else { return };
        tracing::info!("the operator adopted the cluster of {}", some_of(&chosen.servers));
        self.clusters.record.adopt(chosen);
        self.rescue.reconsider(&self.table, &self.clusters);
        self.prober.repeat(self.splay(), clock);
    }

    fn is_failed_repair(event: &Event) -> bool {
        match event {
            Event::Restarted(attempt) => attempt.has_failed(),
            _ => matches!(event, Event::Pushed(Err(_)) | Event::Raft(RaftEvent::Joined(Err(_)))),
        }
    }

    fn plan(&mut self, inputs: Inputs, plan: &mut Plan<Action>, clock: &mut Clock) {
        let view = inputs.view;
        let is_retrying =
            self.rescue.is_under_way() && self.rescue.outcome() != RoundOutcome::Refusal;
        if self.client.note_lateness(clock) && is_retrying {
            self.prober.hurry(clock);
            self.rescue.hurry(clock);
        }
        self.finish_round(view, clock);
        let splay = self.rescue_splay(clock.now);
        let Self { client, host, table, prober, rescue, .. } = self;
        if client.has_proof(clock) {
            prober.suspicion.plan(client, view, table, splay, plan, clock);
        }
        self.misadvertised.update(client, host, (table, &prober.suspicion), rescue.is_under_way());
        self.update_condition(view, clock);

        if self.rescue.is_under_way() {
            self.plan_rescue(view, plan, clock);
        } else {
            self.plan_upkeep(view, plan, clock);
        }
        let (drop_in, list) = self.wanted_files(view);
        self.files.update_offer(&list, &self.rescue, self.prober.is_undecided(&self.table));
        self.files.plan(drop_in, view, plan, clock);
        let could_push = inputs.may_act && !self.rescue.eligible().is_empty();
        self.client.plan(could_push, plan, clock);
        self.plan_closes(plan, clock);
        self.plan_server(view, plan, clock);
        self.host.plan(&self.client, plan, clock);
        self.log.plan(&self.condition, &self.client, plan, clock);
        self.plan_restart(view, plan, clock);
        self.plan_save(inputs, plan, clock);
    }

    fn verdict(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        self.judge(inputs, clock)
    }
}
