//! Notices that one cluster ID has two leaders, as after `--force-new-cluster` on a manager that was
//! only cut off. Each side then has a quorum of its own, and calls the other side's nodes down.

use std::time::{Duration, Instant};

use crate::agents::swarm::logic::{ListedNode, listing};
use crate::engine::ServerView;
use crate::model::Problem;
use crate::model::text::some_of;
use crate::model::time::secs;

/// A manager that has died or been demoted passes for up to 10 s more.
const CONFIRMED_AFTER: Duration = secs(15);

#[derive(Debug, Default)]
pub struct TwoLeaders {
    /// Passing managers that are not part of our quorum, and since when there have been any.
    rivals: Option<(String, Instant)>,
    /// One of them is not even in our Raft group, so ours is the side that was forced.
    is_forced_side: bool,
    is_confirmed: bool,
}

impl TwoLeaders {
    pub fn learn(&mut self, cluster: &str, nodes: &[ListedNode], view: &ServerView, now: Instant) {
        if view.current.is_none() {
            // The keys may be in reach while the service is not. A forced cluster drops the other
            // managers from its Raft group and leaves them their role, so they may be rivals.
            self.is_forced_side = nodes.iter().any(|it| it.is_promoted && it.manager.is_none());
            return;
        }
        let listed = |id: &str| nodes.iter().find(|node| node.id == id);
        let rivals: Vec<_> = listing::passing_nodes(view, cluster)
            .filter(|(id, _)| !listed(id).is_some_and(ListedNode::is_reachable_manager))
            .collect();
        self.is_forced_side =
            rivals.iter().any(|(id, _)| listed(id).is_none_or(|it| it.manager.is_none()));
        let since = self.rivals.take().map_or(now, |(_, since)| since);
        if !rivals.is_empty() {
            self.rivals = Some((some_of(rivals.iter().map(|(_, address)| address)), since));
        }
        self.is_confirmed = self.rivals.is_some() && now >= since + CONFIRMED_AFTER;
    }

    /// The forced side stops at once, so that the two never overwrite each other's keys.
    pub fn must_not_write(&self) -> bool {
        self.is_forced_side || self.is_confirmed
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn problem(&self) -> Option<Problem> {
        let (rivals, _) = self.rivals.as_ref().filter(|_| self.is_confirmed)?;
        Some(listing::two_leaders(format!(
            "this swarm has two leaders: {rivals} has a quorum without this manager, so \
             rejoin does not update the Consul keys"
        )))
    }
}
