//! Proves a manager, and says why a swarm has no leader or is about to lose it.

use super::{Control, ListedNode, Node, listing};
use crate::engine::{ServerView, Verdict};
use crate::model::text::some_of;
use crate::model::{Problem, Reason, Warning, WarningReason};

pub fn verdict(node: &Node, control: &Control, view: &ServerView) -> Verdict {
    let address = control.advertised.as_ref().map_or("its address".into(), ToString::to_string);
    let isolated = |message: String| {
        Problem::new(Reason::ServerIsolated, message).hint(
            "Open the managers' port in both directions. If this host's address has changed, \
             follow \"A manager has a new address\" in the runbook.",
        )
    };
    let is_own = |id: &str| node.id.as_deref() == Some(id);
    let cluster = node.cluster.as_deref().unwrap_or_default();
    let mut others = listing::passing_nodes(view, cluster).filter(|(id, _)| !is_own(id)).peekable();
    let problem = match &control.swarm {
        Err(why) if others.peek().is_some() => {
            let others = some_of(others.map(|(_, address)| address));
            isolated(format!(
                "this manager at {address} is cut off from {others}, where the swarm has its quorum"
            ))
            .detail(why)
        }
        Err(why) => why_no_leader("this manager has no quorum", view, cluster).detail(why),
        Ok(_) if control.is_unreached => {
            isolated(format!("this manager publishes {address}, but does not answer there"))
        }
        Ok(_) if control.managers.iter().any(|it| is_own(&it.id) && !it.is_reachable_manager()) => {
            isolated(format!("the other managers cannot reach this manager at {address}"))
        }
        Ok(_) => {
            let warnings = Vec::from_iter(dead_managers(&control.managers, is_own));
            return Verdict { warnings, ..Verdict::joined("this host is a manager with quorum") };
        }
    };
    Verdict::not_joined(problem)
}

/// No host can tell managers that are lost from managers that it cannot see. So this never advises
/// a forced new cluster, which would give a swarm that lives a second leader.
pub fn why_no_leader(message: &str, view: &ServerView, cluster: &str) -> Problem {
    let locked = some_of(listing::locked_managers(view, cluster));
    if locked.is_empty() {
        return Problem::new(Reason::NoLeader, message).hint(
            "Start the managers that are down. `docker node ls` on each manager shows whether any \
             of them has a leader.",
        );
    }
    let message = format!("the swarm has no leader, and these managers are locked: {locked}");
    Problem::new(Reason::SwarmLocked, message).hint("Run `docker swarm unlock` on each of them.")
}

fn dead_managers(managers: &[ListedNode], is_own: impl Fn(&str) -> bool) -> Option<Warning> {
    let is_dead = |it: &&ListedNode| !it.is_live_manager() && !is_own(&it.id);
    let mut dead: Vec<_> = managers.iter().filter(is_dead).collect();
    dead.sort_by_key(|node| &node.id);
    let id = &dead.first()?.id;
    let names = some_of(dead.iter().map(|it| format!("{} ({})", it.hostname, it.id)));
    let (total, left) = (managers.len(), managers.len() - dead.len());
    let risk = if left <= total / 2 + 1 { ", so one more loss would end the quorum" } else { "" };
    let message = format!("the manager {names} is down; {left} of {total} are left{risk}");
    Some(Warning::new(WarningReason::ManagerUnreachable, message).hint(format!(
        "Bring it back. If its host is gone or was rebuilt, run: docker node demote {id}; docker node rm --force {id}"
    )))
}

#[cfg(test)]
mod tests;
