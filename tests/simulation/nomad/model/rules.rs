//! The invariants. They judge by what is true in the model, never by what rejoin believes.

use rejoin::agents::nomad::logic::Action;
use rejoin::model::{Reason, State};

use super::agent::SLACK;
use super::cluster::{Side, id_of};
use super::executor::PROBE_TIMEOUT;
use super::world::World;
use crate::harness::{Checked, MINUTE, Ms, Rule, SECOND, require};

/// The longest that a local call takes, when nothing holds it up.
pub const LATENCY: Ms = 10;

// What rejoin knows is always a little old, so no design could keep the rules to the millisecond.
// These, and `is_hidden_by_a_black_hole`, are the only allowances.

/// A client may resume its heartbeats just after the read that a push rests on.
const READ_RACE: Ms = 250 + 2 * LATENCY;
/// A server may come back during the probe that a push rests on, or in the second after it.
const PROBE_RACE: Ms = PROBE_TIMEOUT + SECOND + 2 * LATENCY;
/// The same for the checks that a close rests on, of the dead server and of the live one.
const CHECK_RACE: Ms = 5 * SECOND + 2 * LATENCY;
/// A read that finds a heartbeat just in time proves a join until the next read.
const PROOF_OVERHANG: Ms = SECOND + LATENCY;
/// A client that stopped is found out by the next health check, and one that restarted by a
/// read after it.
const DEATH_UNNOTICED: Ms = 6 * SECOND + 2 * LATENCY;

/// How long `joined` may last at a stretch while the servers give the node no work. It is the time
/// between two questions to them, and the time to confirm the answer.
const DROP_UNNOTICED: Ms = 40 * SECOND;

/// Covers a slept-through long poll, `remove_after`, black holes and a new client's backoff.
const TO_CONVERGE: Ms = 2 * MINUTE;
/// Adds the wait for `restart_needed` and the restart's splay.
const TO_CONVERGE_BY_RESTART: Ms = TO_CONVERGE + 3 * MINUTE;

/// An operator adopts a cluster only once rejoin has had the time to take it by itself.
const OPERATOR_WAITS: Ms = MINUTE;

/// What the rules remember.
#[derive(Default)]
pub struct History {
    provable_until: Ms,
    falsely_joined_since: Option<Ms>,
}

impl History {
    pub fn heartbeat(&mut self, at: Ms, ttl: Ms) {
        self.provable_until = self.provable_until.max(at + ttl + SLACK + PROOF_OVERHANG);
    }

    pub fn agent_stopped(&mut self, at: Ms) {
        self.provable_until = self.provable_until.min(at + DEATH_UNNOTICED);
    }
}

impl World {
    fn require(&self, holds: bool, rule: Rule, what: &'static str) -> Checked {
        require(holds, rule, what, self.elapsed())
    }

    /// It heartbeats in time and knows a server that is up, and neither is news.
    fn is_plainly_healthy(&self) -> bool {
        self.agent.process.as_ref().is_some_and(|process| {
            let up_since = process.known.iter().filter_map(|one| self.cluster.up_since(*one)).min();
            process.is_in_time(self.now)
                && self.now > process.in_time_since.max(process.given_list_at) + READ_RACE
                && up_since.is_some_and(|since| self.now > since + PROBE_RACE)
        })
    }

    /// Under ACLs, the client's server vanished just after a heartbeat, and the read that would
    /// have shown that heartbeat hangs on it. From outside, that is the same as a stranded client.
    fn is_hidden_by_a_black_hole(&self) -> bool {
        let Some(process) = &self.agent.process else { return false };
        self.calls.iter().any(|call| {
            call.action == Action::ReadSelf
                && call.stalled_on.is_some()
                && call.began >= process.last_heartbeat
        })
    }

    pub(super) fn check_action(&self, action: &Action) -> Checked {
        use crate::harness::Rule::*;
        let kind = std::mem::discriminant(action);
        let is_second = (self.calls.iter())
            .any(|call| !call.is_abandoned && std::mem::discriminant(&call.action) == kind);
        // A round probes many servers at once, and they are not calls to the client.
        let is_probe = matches!(action, Action::ProbeServer { .. });
        let is_about_another = matches!(action, Action::ReadLog(_) | Action::CheckLiveness(_))
            && !self.calls.iter().any(|call| call.action == *action);
        self.require(
            !is_second || is_probe || is_about_another,
            Frugal,
            "began a call while one of its kind was open",
        )?;
        match action {
            Action::CheckHealth
            | Action::CheckHost { .. }
            | Action::ReadConfig
            | Action::SaveRecord(_)
            | Action::ReadLog(_)
            | Action::AskServers(_)
            | Action::ReadSelf
            | Action::ProbeKnown(_)
            | Action::CheckLiveness(_)
            | Action::Resolve(_)
            | Action::ProbeServer { .. } => Ok(()),
            _ if self.disk.state.is_paused => {
                self.require(false, StillWhilePaused, "acted while paused")
            }
            Action::WriteDropIn(wanted) => {
                let empties = wanted.servers.is_empty() && self.disk.has_a_list();
                self.require(!empties, NoEmptyList, "wrote an empty list")
            }
            Action::WriteIpFile(offered) => {
                let empties = offered.is_empty() && !self.disk.ip_file.is_empty();
                self.require(!(empties && self.disk.has_a_list()), NoEmptyList, "offered no server")
            }
            Action::Push(servers) => {
                self.require(!servers.is_empty(), NoEmptyList, "pushed an empty list")?;
                self.require(
                    !self.is_plainly_healthy() || self.is_hidden_by_a_black_hole(),
                    LeaveHealthyAlone,
                    "pushed to a healthy client",
                )?;
                self.check_move(servers)
            }
            Action::Restart => {
                let is_allowed = self.setup.restart_min_interval.is_some_and(|interval| {
                    self.disk.last_restart.is_none_or(|last| self.now + LATENCY >= last + interval)
                });
                self.require(
                    is_allowed,
                    RestartsSparingly,
                    "restarted too soon, or without a restart command",
                )?;
                self.require(
                    !self.is_plainly_healthy() || self.ignores_work(),
                    LeaveHealthyAlone,
                    "restarted a healthy client",
                )
            }
            Action::CloseConnections(servers) => {
                let (cluster, lately) = (&self.cluster, self.now - CHECK_RACE);
                let dead: Vec<_> = servers.iter().map(id_of).collect();
                let is_live = |server: &_| cluster.up_since(*server).is_some_and(|at| at < lately);
                self.require(
                    !dead.iter().any(is_live),
                    ClosesOnlyTheDead,
                    "closed a connection to a live server",
                )?;
                let all = [Side::First, Side::Second].map(|side| cluster.servers_of(side));
                let mut others = all.into_iter().flatten().filter(|server| !dead.contains(server));
                self.require(
                    others.any(|server| cluster.was_up_since(server, lately)),
                    ClosesOnlyTheDead,
                    "closed a connection while no other server of the cluster was up",
                )
            }
            Action::Wake => Ok(()),
            Action::ReadServer | Action::AskPeers(..) | Action::JoinPeers(_) => {
                self.require(false, LeaveHealthyAlone, "took a client for a server")
            }
        }
    }

    fn ignores_work(&self) -> bool {
        self.agent.process.as_ref().is_some_and(|process| process.ignores_work)
    }

    pub(super) fn check_status(&mut self) -> Checked {
        let is_false =
            self.state().is_ready() && (self.cluster.holds_node_down || self.ignores_work());
        let since = self.history.falsely_joined_since.unwrap_or(self.now);
        self.history.falsely_joined_since = is_false.then_some(since);
        self.require(
            !is_false || self.now <= since + DROP_UNNOTICED,
            Rule::ClusterAgrees,
            "reported joined for a node that gets no work",
        )?;
        let has_evidence = self.now <= self.history.provable_until
            && self.rejoin.as_ref().is_some_and(|rejoin| rejoin.has_seen_a_heartbeat);
        let is_honest = has_evidence || !self.state().is_ready();
        self.require(is_honest, Rule::JoinedMeansProven, "reported joined without evidence")
    }

    /// The client heartbeats to a live server, rejoin says so, and both files name the live ones.
    pub fn has_converged(&self) -> bool {
        let Some(process) = &self.agent.process else { return false };
        self.state() == State::Joined
            && process.is_in_time(self.now)
            && !process.rejected
            && !process.ignores_work
            && process.known.iter().any(|server| self.cluster.is_up(*server))
            && process.last_heartbeat >= process.given_list_at
            && self.disk.drop_in.as_ref() == Some(&self.disk.ip_file)
            && self.disk.ip_file.len() == self.cluster.live().len()
            && self.disk.ip_file == self.cluster.live_set()
    }

    /// Runs until the host has converged. A client that only a restart can help, where none is allowed,
    /// must be reported as such.
    pub fn converge(&mut self) -> Checked {
        let began = self.now;
        let mut limit = TO_CONVERGE;
        while !self.has_converged() {
            if self.agent.is_beyond_rescue(&self.cluster) {
                limit = TO_CONVERGE_BY_RESTART;
                let may_restart = self.setup.restart_min_interval.is_some();
                if !may_restart && self.problem(Reason::RestartNeeded).is_some() {
                    break;
                }
            }
            // Only a wipe can make the first cluster into another one.
            let wait = if self.cluster.wipes > 0 { OPERATOR_WAITS } else { 0 };
            if wait > 0 && self.now >= began + wait {
                self.adopt()?;
            }
            self.require(self.now < began + limit + wait, Rule::Converges, "did not converge")?;
            self.run_for(SECOND)?;
        }
        Ok(())
    }
}
