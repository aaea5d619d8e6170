//! When the reconciler looks for dead servers, and when it closes the connections to them.

use std::time::Instant;

use super::NomadReconciler;
use crate::agents::nomad::logic::Action;
use crate::engine::Inputs;
use crate::model::time::Clock;

impl NomadReconciler {
    /// `actions` has this turn's calls to the client.
    pub(super) fn plan_dead_servers(
        &mut self,
        inputs: Inputs,
        actions: &mut Vec<Action>,
        clock: &mut Clock,
    ) {
        let is_rescuing = self.rescue.is_under_way();
        let is_in_doubt = self.client.is_late() || self.failure_detector.is_probe_slow(clock);
        // A server's own client uses no socket, and those to its peers' RPC port belong to Raft.
        if !inputs.may_act || self.client.is_server() || !(is_rescuing || is_in_doubt) {
            return self.dead_servers.forget();
        }
        if actions.iter().any(|it| matches!(it, Action::ReadSelf | Action::Push(_) | Action::Wake))
        {
            self.dead_servers.expect_a_dial(clock);
        }
        let is_another_alive = self.knows_a_live_server(clock.now)
            || self.rescue.has_found_own_cluster(&self.clusters, &self.dead_servers, clock.now);
        if is_rescuing && is_another_alive {
            actions.extend(self.dead_servers.plan_close(clock));
        }
        // A client that has restarted may not show its list, and dials the servers that it had.
        let remembered = self.clusters.memory.own_servers.iter().filter(|_| is_rescuing);
        let pushed = if self.rescue.has_pushed() { self.rescue.eligible() } else { &[] };
        let suspects = self.client.known_servers().iter().chain(remembered);
        suspects.filter(|it| !pushed.contains(it)).for_each(|it| self.dead_servers.suspect(it));
        actions.extend(self.dead_servers.plan_checks(clock));
    }

    /// Whether a server that the client's heartbeats have named has just answered.
    fn knows_a_live_server(&self, now: Instant) -> bool {
        let own = &self.clusters.memory.own_servers;
        self.client.known_servers().iter().any(|server| {
            // Our own push can put a server of a new cluster on the client's list.
            let is_of_its_cluster = own.contains(server)
                || (!self.rescue.has_pushed() && self.client.heartbeat().is_some());
            is_of_its_cluster
                && !self.clusters.is_kept_out(server)
                && self.dead_servers.is_alive(server, now)
        })
    }
}
