//! What the reconciler does for a client that is stranded.

use super::NomadReconciler;
use crate::agents::nomad::logic::client::ClientState;
use crate::agents::nomad::logic::restart::Situation;
use crate::agents::nomad::logic::{Action, ClientProfile};
use crate::engine::Inputs;
use crate::model::time::Clock;

impl NomadReconciler {
    pub(super) fn is_stranded(&self, clock: &mut Clock) -> bool {
        match self.client.state(clock) {
            ClientState::Stranded => true,
            ClientState::Joined => {
                self.failure_detector.is_confirmed(&self.client) || self.clusters.is_client_astray()
            }
            ClientState::Pending | ClientState::Absent(_) | ClientState::Unobservable(_) => false,
        }
    }

    pub(super) fn plan_rescue(
        &mut self,
        inputs: Inputs,
        has_changed: bool,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let splay = self.rescue_splay(clock.now);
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
        // Closing its connection and waking it is enough then. A push would be undone by the next
        // heartbeat, which would also shuffle the dead server back into the list.
        let is_stuck = is_joined && self.client.is_late() && self.dead_servers.is_any_dead();
        if is_stranded || is_stuck {
            self.rescue.begin(splay, clock);
        } else if !(is_pending || is_joined && self.rescue.awaits_heartbeat(&self.client)) {
            self.rescue.end();
        }
        actions.extend(self.fallback.plan(self.rescue.needs_fallback(), clock));
        if !self.rescue.is_under_way() {
            return;
        }
        if has_changed {
            self.rescue.probe_again(splay, clock);
        }
        let profile = ClientProfile {
            // The first server to answer after an outage must not wait for the slower probe.
            is_long_stranded: self.diagnosis.has_lasted(clock)
                && !self.rescue.eligible().is_empty(),
            ..self.client.profile()
        };
        actions.extend(self.rescue.plan_probes(
            inputs.view,
            self.fallback.addresses(),
            self.failure_detector.silent(),
            &profile,
            clock,
        ));
        // Its own server is back, though Consul may not list it, so the stalled read may hide heartbeats.
        let may_be_back = self.client.is_stalled(clock)
            && self.failure_detector.answered_at.is_some_and(|at| self.client.was_reading_at(at));
        if inputs.may_act && is_stranded && !may_be_back {
            actions.extend(self.rescue.plan_push(&mut self.client, clock));
        }
        // Each heartbeat would bring the bad address back, so none is hurried.
        let would_loop = is_joined && self.misadvertised.is_some();
        if inputs.may_act && !is_pending && !would_loop {
            actions.extend(self.rescue.plan_wake(&self.client, clock));
        }
    }

    /// Notices a server that tells its clients to use an address which, here, leads to this host.
    pub(super) fn note_misadvertised(&mut self) {
        let Some(client) = self.client.info().filter(|client| !client.is_server) else { return };
        let own = client.known_servers.iter().find(|server| self.outlook.is_own_address(server));
        match own {
            Some(server) if self.failure_detector.silent().contains(server) => {
                self.misadvertised = Some(server.clone())
            }
            // After our push the list is right, until the next heartbeat.
            _ if self.rescue.is_under_way() => {}
            Some(_) if self.failure_detector.is_suspicious() => {}
            _ => self.misadvertised = None,
        }
    }

    pub(super) fn plan_restart(&mut self, inputs: Inputs, clock: &mut Clock) -> Option<Action> {
        let list = || inputs.view.servers.fingerprint();
        let (splay, has_lasting_cause) =
            (self.splay(), self.evidence(inputs.view).has_lasting_cause(clock));
        let Self { client, rescue, files, clusters, .. } = self;
        let last_did_not_help = clusters.memory.restarted_with.is_some_and(|then| then == list());
        let situation = Situation {
            client,
            rescue,
            files,
            may_act: inputs.may_act,
            has_lasting_cause,
            last_did_not_help,
        };
        let restart = self.restart.plan(situation, splay, clock)?;
        self.clusters.memory.restarted_with = Some(list());
        Some(restart)
    }
}
