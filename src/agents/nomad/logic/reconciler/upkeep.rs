//! What the reconciler learns and saves while no rescue is needed.

use super::NomadReconciler;
use crate::agents::nomad::logic::client::ClientState;
use crate::agents::nomad::logic::node_record::rarely;
use crate::agents::nomad::logic::{Action, HostFacts, Memory, ProbeResult, Refusal, servers};
use crate::engine::Inputs;
use crate::model::time::{Clock, secs};

impl NomadReconciler {
    /// What a healthy host does, and one whose client cannot be seen.
    pub(super) fn plan_surveys(
        &mut self,
        inputs: Inputs,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let (splay, state) = (self.splay(), self.client.state(clock));
        let is_joined = state == ClientState::Joined;
        let is_failing = self.failure_detector.is_confirmed(&self.client);
        let on_time = self
            .client
            .info()
            .filter(|it| is_joined && it.heartbeat_age <= it.heartbeat_ttl + secs(1));
        let joined = on_time.filter(|_| !self.rescue.is_under_way() && !is_failing);

        let rarely = rarely(self.client.last_ttl);
        let (is_expiring, is_wrong) = (
            self.outlook.is_a_server_expiring(),
            joined.is_some_and(|it| self.clusters.wrong_cluster(it).is_some()),
        );
        let recheck_in = |results: &[_]| {
            let is_refused = !is_joined && servers::refusal(results).is_some();
            (is_refused || is_expiring || is_wrong).then_some(rarely)
        };
        if self.survey.finish_round(recheck_in, splay, clock) {
            self.clusters.learn(&self.survey.results, joined, &inputs.view.servers, clock.now);
            self.clusters.disregard_refusals_by_others(&mut self.survey.results);
            let (list, known) = (&inputs.view.servers, self.client.known_servers());
            let excluded = &self.clusters.memory.excluded;
            self.outlook.keep_servers(|it| {
                known.contains(it) || (list.contains(it) && !excluded.contains_key(it))
            });
        }
        if self.rescue.is_under_way() {
            self.survey.results.clear();
            self.surveyed_for = None;
            return;
        }
        if state == ClientState::Pending || (is_joined && joined.is_none()) {
            return;
        }
        let is_identified = self.clusters.has_identified_the_client();
        let occasion = (state.name(), self.client.known_servers().to_vec());
        let is_news = self.surveyed_for.as_ref().is_none_or(|(name, known)| {
            *name != occasion.0 || (!is_identified && *known != occasion.1)
        });
        if is_news {
            self.survey.repeat(splay, clock);
        }
        self.surveyed_for = Some(occasion);
        actions.extend(self.survey.plan(&self.client, inputs.view, is_identified, splay, clock));
        actions
            .extend(joined.and_then(|it| self.node.plan(it, !self.is_observe_only, splay, clock)));
    }

    /// A new certificate or token is judged at once.
    pub(super) fn host_checked(&mut self, host: HostFacts, clock: &mut Clock) {
        let (splay, before) = (self.splay(), &self.outlook.host);
        if before.at.is_some() && host.certificate != before.certificate {
            self.survey.repeat(splay, clock);
            self.rescue.probe_again(splay, clock);
        }
        if before.at.is_some() && host.token_modified != before.token_modified {
            self.node.ask_again(splay, clock);
        }
        self.outlook.host_checked(host, clock);
    }

    pub(super) fn plan_save(&mut self, inputs: Inputs, clock: &mut Clock) -> Option<Action> {
        let results =
            if self.rescue.is_under_way() { self.rescue.results() } else { &self.survey.results };
        let memory = &mut self.clusters.memory;
        if self.client.state(clock) == ClientState::Joined {
            (memory.restarted_with, memory.is_tls_failing) = (None, false);
        } else if results.iter().any(|(_, result)| !matches!(result, ProbeResult::Silent(_))) {
            memory.is_tls_failing =
                servers::refusal(results).is_some_and(|why| *why != Refusal::ConnectionLimit);
        }
        if memory != self.saved.get() {
            let is_blank =
                *memory == Memory { selection: memory.selection.clone(), ..Memory::default() };
            self.saved.set(if is_blank { Memory::default() } else { memory.clone() }, clock);
        }
        self.saved.plan(inputs.state_file, clock).map(|memory| Action::SaveMemory(memory.into()))
    }
}
