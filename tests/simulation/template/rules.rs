//! The invariants. They judge by what is true in the model, never by what rejoin believes.

use rejoin::agents::template::logic::{Action, InstallAction};
use rejoin::model::{ServerSet, State};

use super::world::{World, lists_of};
use crate::harness::{Checked, Ms, Rule, SECOND, require};

/// Covers `remove_after`, two passes with late replies, and a reload that waits for its turn.
const TO_APPLY: Ms = 25 * SECOND;
/// A Consul that hangs, or a frozen stream, shows nothing until the long poll ends.
const LONG_POLL: Ms = 65 * SECOND;

impl World {
    pub(super) fn check_action(&self, action: &Action) -> Checked {
        match action {
            Action::Install(InstallAction::Replace) | Action::Reload(_) => require(
                !self.state.is_paused,
                Rule::StillWhilePaused,
                "acted while paused",
                self.now,
            ),
            Action::Install(InstallAction::Stage(contents)) => {
                let mut servers = lists_of(&contents.input).flat_map(ServerSet::addresses);
                let are_selected = servers.all(|server| server.port.get() == self.running_port);
                require(are_selected, Rule::OneSelection, "used an earlier config's list", self.now)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_status(&self) -> Checked {
        let is_consul_late = self.consul.is_stream_frozen() || self.consul_fault_at.is_some();
        let has_just_recovered =
            (self.state.hung_until..self.state.hung_until + TO_APPLY).contains(&self.now);
        let allowance = TO_APPLY + if is_consul_late { LONG_POLL } else { 0 };
        let is_news = self.now <= self.changed_at + allowance || has_just_recovered;
        let is_joined = self.daemon.as_ref().is_some_and(|it| it.status.state == State::Joined);
        if !is_joined || is_news {
            return Ok(());
        }
        let is_written = self.file == Some(self.right_file());
        require(is_written, Rule::JoinedMeansProven, "reported joined with an old file", self.now)?;
        require(self.loaded == self.file, Rule::NoLostReload, "owed a reload, unawares", self.now)
    }
}
