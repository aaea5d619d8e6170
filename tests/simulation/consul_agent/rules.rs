//! What must hold at every turn.

use rejoin::agents::consul_agent::logic::Action;
use rejoin::agents::consul_agent::logic::drop_in::WantedFile;
use rejoin::model::Reason;

use super::agent::{ClusterId, RIVAL, STRAY, cluster_of, server_at};
use super::faults::{Discovery, Stray};
use super::world::{DEAD_AFTER, RESTART_INTERVAL, World};
use crate::harness::Rule::*;
use crate::harness::{Checked, Ms, SECOND, require};

/// A check that hung, the pause after it, and the next one, each with late calls and replies.
const TO_NOTICE: Ms = 10 * SECOND;
/// How long `joined` may outlast the servers' word, if the blocking query hangs and reads fail.
const TO_NOTICE_A_FAILED_NODE: Ms = 55 * SECOND;

impl World {
    pub(super) fn check_action(&mut self, action: &Action) -> Checked {
        let now = self.now;
        let is_a_change = matches!(
            action,
            Action::SyncFile(_)
                | Action::Join { .. }
                | Action::CloseConnections(_)
                | Action::Restart
                | Action::Forget
        );
        let is_still = !self.state.is_paused || !is_a_change;
        require(is_still, StillWhilePaused, "changed something while paused", now)?;
        if matches!(action, Action::Join { .. } | Action::CloseConnections(_) | Action::Restart) {
            let was_cut_off = now <= self.cut_off_at + TO_NOTICE;
            require(was_cut_off, LeaveHealthyAlone, "disturbed a healthy agent", now)?;
        }
        match action {
            Action::CloseConnections(servers) => {
                let mut servers = servers.iter().map(|it| server_at(&it.host).unwrap());
                let was_dead = |server: usize| {
                    let until = self.servers.all.get(server).map_or(0, |it| it.down_until);
                    until > 0 && now <= until.saturating_add(TO_NOTICE)
                };
                require(servers.all(was_dead), ClosesOnlyTheDead, "closed a live connection", now)
            }
            Action::Restart => {
                let site = self.site;
                let can_help = site.is_join_denied || site.discovery == Discovery::Cloud;
                let last = self.restarted_at.replace(now);
                let is_spaced = last.is_none_or(|at| now >= at + RESTART_INTERVAL);
                let is_fair = site.may_restart && can_help && is_spaced;
                require(is_fair, RestartsSparingly, "restarted needlessly or too soon", now)
            }
            _ => Ok(()),
        }
    }

    /// For the moment at which an action reaches the agent or its file.
    pub(super) fn check_effect(&self, action: &Action) -> Checked {
        let now = self.now;
        match action {
            Action::Join { server: address, setup } if !self.is_set_up_otherwise(setup) => {
                let server = server_at(&address.host).unwrap();
                // Consul itself refuses a server of another datacenter.
                let is_stray =
                    server == STRAY && self.stray.is_some_and(|it| it != Stray::OtherDatacenter);
                require(!is_stray, JoinsOnlyItsCluster, "joined a stray server", now)?;
                let cluster = cluster_of(server);
                if !self.servers.is_up(server, now) || !self.agent.is_running {
                    return Ok(());
                }
                let spoils_bootstrap = now < self.servers.clusters[cluster].first_elected_at
                    && self.agent.known.iter().any(|known| cluster_of(*known) != cluster);
                let what = "told unelected servers of the old ones";
                require(!spoils_bootstrap, JoinsOnlyItsCluster, what, now)?;
                self.check_merge(cluster)
            }
            Action::SyncFile(WantedFile::Standing { entries, keeps_existing: false }) => {
                require(!entries.is_empty(), NoEmptyList, "wrote no server", now)
            }
            _ => Ok(()),
        }
    }

    /// For each cluster that rejoin brings the agent to, through its API or through the drop-in.
    pub(super) fn check_merge(&self, cluster: ClusterId) -> Checked {
        let (now, home) = (self.now, self.servers.clusters[self.home]);
        let is_same_as = |other: &ClusterId| {
            self.servers.clusters[*other].origin == self.servers.clusters[cluster].origin
        };
        if is_same_as(&self.home) || self.adopted.iter().any(is_same_as) {
            return Ok(());
        }
        let is_on_its_way = self.was_moved && self.home == RIVAL && !self.has_arrived;
        require(!is_on_its_way, NoEarlyMerge, "joined a moved agent to its old cluster", now)?;
        require(!self.site.is_rpc_mute, NoEarlyMerge, "joined what it could not see", now)?;
        let is_dead = now >= home.seen_at + DEAD_AFTER;
        require(is_dead, NoEarlyMerge, "merged two pools before dead_after", now)
    }

    /// For a host that has not joined by itself. That takes a cause which only the operator can judge.
    pub(super) fn check_asks_for_adopt(&self) -> Checked {
        let status = &self.daemon.as_ref().unwrap().status;
        let asks = status.offers.len() == 1
            && status.problems.iter().any(|problem| problem.reason == Reason::UnknownCluster);
        require(asks, Converges, "is neither joined nor asking for adopt", self.now)?;
        let has_cause = self.site.is_rpc_mute
            || self.was_moved
            || self.memory.as_ref().is_none_or(|memory| memory.setup.is_none());
        require(has_cause, Converges, "asks for adopt without a cause", self.now)
    }

    /// For the end of a run. The agent must not go on dialling the cluster that rejoin took it from.
    pub(super) fn check_forgetting(&mut self) -> Checked {
        self.run_until(self.now + TO_NOTICE)?;
        let dials = self.agent.failed.iter().any(|it| Some(cluster_of(*it)) == self.left_behind);
        require(!dials, ForgetsOldServers, "left the old servers in the agent", self.now)
    }

    pub(super) fn check_status(&self) -> Checked {
        let is_ready = self.daemon.as_ref().is_some_and(|daemon| daemon.status.state.is_ready());
        // A large pool's hosts check less often.
        let spread = Ms::from(self.site.members) * SECOND / 500;
        let is_honest = !is_ready || self.now <= self.joined_at + TO_NOTICE + spread;
        let is_too_late =
            self.node_failed_at.is_some_and(|at| self.now > at + TO_NOTICE_A_FAILED_NODE);
        require(
            !(is_ready && is_too_late),
            ClusterAgrees,
            "reported a failed node as joined",
            self.now,
        )?;
        require(is_honest, JoinedMeansProven, "reported joined without a leader", self.now)
    }
}
