//! Which swarm owns the service's name, and when ours may take it over.

use std::time::{Duration, Instant};

use crate::agents::swarm::logic::records::Cluster;
use crate::agents::swarm::logic::{ProbeResult, Swarm, records};
use crate::engine::ServerView;
use crate::model::time::secs;

/// After a longer gap between two probes, the other swarm may have been alive in between.
const MAX_PROBE_GAP: Duration = secs(10);

/// Any state ends when the keys name a different swarm.
#[derive(Debug, Default)]
pub enum Ownership {
    /// The keys have not been read, or name no swarm. Ends with the next round.
    #[default]
    Unknown,
    /// It lasts through a loss of quorum, so that the manager can report that.
    Ours(Swarm),
    /// Another swarm has it, and may be alive. Ends when a probe finds none of its managers.
    Other(Cluster),
    /// None of the other swarm's managers passes or answers. Ends when one does, or when that has
    /// lasted long enough for a takeover.
    OtherSilent { cluster: Cluster, since: Instant, last_probe: Instant },
    /// We write our claim with check-and-set. Ends with the next round, which shows who won.
    TakingOver,
}

impl Ownership {
    /// The other swarm that has the name.
    pub fn other(&self) -> Option<&Cluster> {
        match self {
            Self::Other(cluster) | Self::OtherSilent { cluster, .. } => Some(cluster),
            Self::Unknown | Self::Ours(_) | Self::TakingOver => None,
        }
    }

    /// After a round has found that `owner` has the name.
    pub fn next(
        self,
        owner: Option<Cluster>,
        own: &Swarm,
        view: &ServerView,
        dead_after: Duration,
        now: Instant,
    ) -> Self {
        let Some(owner) = owner else { return Self::Unknown };
        if owner.id == own.id {
            return Self::Ours(own.clone());
        }
        let may_live = view.current.is_none() || records::has_passing_manager(view, &owner.id);
        match self {
            Self::OtherSilent { ref cluster, since, last_probe }
                if *cluster == owner && !may_live && now < last_probe + MAX_PROBE_GAP =>
            {
                if last_probe >= since + dead_after {
                    Self::TakingOver
                } else {
                    self
                }
            }
            _ => Self::Other(owner),
        }
    }

    pub fn probed(self, result: &ProbeResult, now: Instant) -> Self {
        match self {
            Self::Other(cluster) | Self::OtherSilent { cluster, .. } if result.is_reached() => {
                Self::Other(cluster)
            }
            Self::Other(cluster) => Self::OtherSilent { cluster, since: now, last_probe: now },
            Self::OtherSilent { cluster, since, .. } => {
                Self::OtherSilent { cluster, since, last_probe: now }
            }
            unchanged => unchanged,
        }
    }
}
