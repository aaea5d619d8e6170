//! Gathers what the parts know into the target's verdict.

use super::NomadReconciler;
use crate::agents::nomad::logic::report::Evidence;
use crate::agents::nomad::logic::servers::Sighting;
use crate::engine::{Inputs, Proof, ServerView, Verdict};
use crate::model::ServerSet;
use crate::model::time::Clock;

impl NomadReconciler {
    pub(super) fn judge(&self, inputs: Inputs, clock: &mut Clock) -> Verdict {
        let evidence = self.evidence(inputs.view);
        let (proof, mut problems) = evidence.judge(clock);
        problems.extend(self.files.problems().chain(self.saved.problem()).cloned());
        let info = self.client.info();
        let mut warnings =
            self.files.other_files.warnings(info.map(|info| &info.join), self.is_observe_only);
        warnings.extend(self.host.warnings(&self.table));
        warnings.extend(self.node.warnings(info).chain(self.closer.warning()));
        let has_work = self.is_learning(clock) || (inputs.may_act && self.is_mending());
        let mut verdict = Verdict {
            proof,
            evidence: "the client's heartbeat",
            unlisted_servers: self
                .unlisted_servers(&inputs.view.servers)
                .filter(|_| proof == Proof::Joined),
            problems,
            warnings,
            offers: evidence.offers().iter().map(Sighting::to_offer).collect(),
            maintenance: self.node.drain.clone(),
            node_id: info.map(|info| info.node.id.clone()).filter(|id| !id.is_empty()),
            certificates: self.host.certificates(&self.table),
            heartbeat: self.client.heartbeat(),
            prepared: self.files.are_prepared(),
            settled: false,
        };
        if self.runs_a_server() {
            verdict = self.with_server_proof(verdict, clock.now);
        }
        Verdict { settled: verdict.proof != Proof::Pending && !has_work, ..verdict }
    }

    pub(super) fn evidence<'a>(&'a self, view: &'a ServerView) -> Evidence<'a> {
        let Self { condition, client, log, node, host, table, clusters, rescue, restart, .. } =
            self;
        let (list, misadvertised) = (&view.servers, self.misadvertised.0.as_ref());
        Evidence {
            condition,
            client,
            log,
            node,
            host,
            list,
            table,
            clusters,
            misadvertised,
            rescue,
            restart,
        }
    }

    /// Just after a rescue, the list may still hold only the dead servers.
    fn unlisted_servers(&self, list: &ServerSet) -> Option<ServerSet> {
        let known = self.client.known_servers();

        let is_disjoint = !known.is_empty() && !known.iter().any(|server| list.contains(server));
        (is_disjoint && !list.is_empty() && *list == self.list_after_rescue)
            .then(|| known.iter().cloned().collect())
    }

    /// Whether a single pass could still learn something.
    fn is_learning(&self, clock: &mut Clock) -> bool {
        let is_searching = !self.prober.has_searched(&self.table) || self.client.awaits_read(clock);
        self.prober.is_busy()
            || (self.runs_a_server() && self.server.has_work())
            || self.files.is_reading()
            || self.host.is_checking()
            || self.node.is_asking()
            || self.log.is_reading()
            || (self.condition.is_stranded() && is_searching)
    }

    /// Whether a single pass that may act could still mend something.
    fn is_mending(&self) -> bool {
        let can_push = !self.rescue.eligible().is_empty() && self.rescue.push_error().is_none();
        let has_pushed =
            self.rescue.pushed_at().is_some_and(|at| !self.client.has_heartbeat_after(at));
        !self.files.are_settled() || has_pushed || (self.condition.is_stranded() && can_push)
    }
}
