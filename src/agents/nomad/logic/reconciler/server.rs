//! What is added on a host whose agent is a server.

use std::time::Instant;

use super::NomadReconciler;
use crate::agents::nomad::logic::servers::choice::candidate_at;
use crate::agents::nomad::logic::{Action, Condition, HealthCheck};
use crate::engine::raft::{Peers, RaftAction};
use crate::engine::{Plan, Proof, ServerView, Verdict};
use crate::model::time::Clock;
use crate::model::{Problem, Reason};

impl NomadReconciler {
    pub(super) fn runs_a_server(&self) -> bool {
        let is_up = !matches!(
            self.client.health(),
            None | Some(HealthCheck::Absent(_) | HealthCheck::Unreadable(_))
        );
        is_up && self.client.is_server()
    }

    pub(super) fn plan_server(
        &mut self,
        view: &ServerView,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        if !self.runs_a_server() {
            return self.server.forget();
        }
        let Self { server, client, clusters, fallback, .. } = self;
        let peers = || {
            let listed = view
                .current
                .iter()
                .flat_map(|it| it.failing.addresses())
                .chain(view.servers.addresses());
            Peers { servers: listed.chain(&*fallback).cloned().collect(), marks: clusters.marks() }
        };
        let wrap = |action| match action {
            RaftAction::ReadServer => Action::ReadServer,
            RaftAction::Ask(servers) => Action::AskPeers(
                servers.iter().map(|it| candidate_at(it, view)).collect(),
                client.profile(),
            ),
            RaftAction::Join(servers) => Action::JoinPeers(servers),
        };
        server.plan(peers, wrap, plan, clock);
    }

    /// A host with both roles needs both proofs.
    pub(super) fn with_server_proof(&self, mut verdict: Verdict, now: Instant) -> Verdict {
        let server = self.server.verdict(self.clusters.marks(), now);
        // The client goes through this host's server, which knows better why there is no leader.
        if server.proof == Proof::NotJoined {
            let is_echo = |it: &Problem| {
                matches!(
                    it.reason,
                    Reason::NoLeader | Reason::ServersUnreachable | Reason::UnknownCluster
                )
            };
            verdict.problems.retain(|problem| !is_echo(problem));
        }
        let has_client = self.condition != Condition::OnlyServer;
        verdict.evidence = if has_client {
            "the client's heartbeat, and the server's place in Raft"
        } else {
            server.evidence
        };
        verdict.and(server)
    }
}
