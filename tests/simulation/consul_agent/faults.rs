//! How a site is set up, and what happens to it.

use fastrand::Rng;

use crate::harness::consul::Behaviour;
use crate::harness::timeline::Timeline;
use crate::harness::{Ms, SECOND};

/// What leads to servers that the host has never seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discovery {
    Fallback,
    OwnRetryJoin,
    Command,
    Cloud,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub discovery: Discovery,
    pub members: u32,
    pub is_join_denied: bool,
    pub may_restart: bool,
    /// The servers' RPC port wants a certificate that rejoin lacks.
    pub is_rpc_mute: bool,
    pub can_close: bool,
    pub has_late_calls: bool,
}

impl Site {
    pub fn plain(discovery: Discovery) -> Self {
        Self {
            discovery,
            members: 10,
            is_join_denied: false,
            may_restart: false,
            is_rpc_mute: false,
            can_close: true,
            has_late_calls: false,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        use Discovery::*;
        let discovery = rng.choice([Fallback, OwnRetryJoin, Command, Cloud]).unwrap();
        let is_join_denied = discovery != Command && rng.u8(..6) == 0;
        Self {
            discovery,
            members: rng.choice([10, 10, 10, 500]).unwrap(),
            is_join_denied,
            may_restart: is_join_denied || discovery == Cloud || rng.bool(),
            is_rpc_mute: rng.u8(..5) == 0,
            can_close: rng.u8(..4) > 0,
            has_late_calls: true,
        }
    }
}

/// A server that the name or the command also leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stray {
    OtherDatacenter,
    Leaderless,
    /// It appears only beside servers that answer. Alone, nothing could tell it from a replacement.
    LeadsItself,
}

/// Where `fallback` leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lead {
    Latest,
    Rival,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// The old servers drop packets if `is_silent`, and otherwise refuse connections.
    Replace {
        is_silent: bool,
        elects_in: Ms,
        /// They have moved, or restored a snapshot.
        keeps_data: bool,
    },
    /// The servers come back at the same addresses.
    Outage {
        is_silent: bool,
        lasts: Ms,
    },
    RivalOutage {
        lasts: Ms,
    },
    Lead(Lead),
    /// The operator wipes the agent, and at once starts it with the rival in its `retry_join`.
    Move,
    /// The operator runs `rejoin adopt`.
    Adopt,
    OneServerFails {
        lasts: Ms,
    },
    LoseLeader {
        lasts: Ms,
    },
    /// The servers hold the node as failed, although its calls reach them.
    NodeFails(bool),
    Stray(Option<Stray>),
    Catalog(Behaviour),
    AgentRuns(bool),
    RejoinRuns(bool),
    Paused(bool),
    FolderBroken(bool),
    DiskHangs {
        lasts: Ms,
    },
}

/// Every fault is over by `end`.
pub fn random_changes(rng: &mut Rng, end: Ms) -> Timeline<Change> {
    use Change::*;
    let mut changes = Timeline::default();
    if rng.u8(..3) == 0 {
        changes.add(1, Lead(self::Lead::Rival));
        changes.add(end - 1, Lead(self::Lead::Latest));
    }
    for _ in 0..rng.usize(1..7) {
        let at = rng.u64(5 * SECOND..end - SECOND);
        let (lasts, is_silent) = (rng.u64(1..end - at), rng.bool());
        let strays =
            [self::Stray::OtherDatacenter, self::Stray::Leaderless, self::Stray::LeadsItself];
        let (fault, repair) = match rng.u8(..24) {
            0..=2 => {
                let elects_in = lasts.min(rng.u64(..20 * SECOND));
                (Replace { is_silent, elects_in, keeps_data: rng.bool() }, None)
            }
            3 | 15..=17 => (Outage { is_silent, lasts }, None),
            4 => (OneServerFails { lasts }, None),
            5 => (LoseLeader { lasts }, None),
            6 | 7 => (Stray(rng.choice(strays)), Some(Stray(None))),
            8 => (Catalog(Behaviour::any_fault(rng)), Some(Catalog(Behaviour::Sound))),
            9 => (AgentRuns(false), Some(AgentRuns(true))),
            10 => (RejoinRuns(false), Some(RejoinRuns(true))),
            11 => (Paused(true), Some(Paused(false))),
            12 => (FolderBroken(true), Some(FolderBroken(false))),
            13 | 14 => (NodeFails(true), Some(NodeFails(false))),
            18 => (RivalOutage { lasts }, None),
            19 => (Lead(self::Lead::Both), Some(Lead(self::Lead::Latest))),
            20 | 21 => {
                // The new cluster is often not ready for the agent.
                if rng.bool() {
                    changes.add(at - 1, RivalOutage { lasts });
                }
                (Move, None)
            }
            22 => (Adopt, None),
            _ => (DiskHangs { lasts }, None),
        };
        changes.add(at, fault);
        repair.into_iter().for_each(|repair| changes.add(at + lasts, repair));
    }
    changes
}
