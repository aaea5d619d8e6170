//! Which swarm owns the service's name.
//!
//! A swarm takes a name that has no owner. The name passes to another swarm only on the operator's
//! word, because managers that have been silent for a long time may still come back.

use std::time::{Duration, Instant};

use super::keys::KvSnapshot;
use crate::agents::swarm::logic::records::{self, Cluster};
use crate::agents::swarm::logic::{NameHistory, Swarm, listing};
use crate::engine::ServerView;
use crate::model::time::secs;
use crate::model::{Problem, Reason};

/// It covers a few attempts at the claim. An older word could undo a later one.
const WORD_VALID_FOR: Duration = secs(10);
/// After Consul has lost its state, our watch may need this long to answer again.
const RECLAIM_WITHIN: Duration = secs(90);

/// Any phase ends when a round finds a different owner.
#[derive(Debug, Default)]
enum Phase {
    /// The keys have not been read, or name no swarm. Ends with the next round.
    #[default]
    Unknown,
    /// It lasts through a loss of quorum, so that the manager can report that.
    Ours { swarm: Swarm, seen_at: Instant },
    /// Another swarm has it. With the operator's `word`, we write our claim until that moment.
    Other { owner: String, own: String, claim_index: Option<i64>, word: Option<Instant> },
}

/// What a round may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// It cannot tell yet whether the name is free.
    Unsure,
    None,
    Publish,
}

#[derive(Debug)]
pub struct Ownership {
    service: String,
    phase: Phase,
    /// Saved by the reconciler, so that neither a restart nor a loss of Consul's keys changes it.
    pub history: Option<NameHistory>,
}

impl Ownership {
    pub fn new(service: &str, history: Option<NameHistory>) -> Self {
        Self { service: service.to_owned(), phase: Phase::Unknown, history }
    }

    /// Our swarm as it was at the last round, if the name is ours.
    pub fn owned(&self) -> Option<&Swarm> {
        let Phase::Ours { swarm, .. } = &self.phase else { return None };
        Some(swarm)
    }

    /// Our swarm's ID, while another has the name.
    pub fn contender(&self) -> Option<&str> {
        let Phase::Other { own, .. } = &self.phase else { return None };
        Some(own)
    }

    /// Whether this swarm had the name when we last saw it.
    pub fn was_with(&self, cluster: &str) -> bool {
        self.history.as_ref().is_some_and(|history| history.owner.id == cluster)
    }

    /// A manager without quorum cannot take the name.
    pub fn lose_sight(&mut self) {
        if self.contender().is_some() {
            self.phase = Phase::Unknown;
        }
    }

    pub fn adopt(&mut self, cluster: &str, now: Instant) {
        if let Phase::Other { own, word, .. } = &mut self.phase
            && own == cluster
        {
            *word = Some(now + WORD_VALID_FOR);
        }
    }

    /// Takes in one round.
    pub fn learn(
        &mut self,
        keys: &KvSnapshot,
        own: &Swarm,
        view: &ServerView,
        now: Instant,
    ) -> Right {
        // A key that is lost must not hand the name of a live swarm to whoever writes first.
        let remembered = self.history.as_ref().map(|it| it.owner.clone());
        let owner = (keys.owner())
            .or_else(|| listing::other_passing_swarm(view, &own.id))
            .or(remembered.filter(|owner| owner.id != own.id));
        let Some(owner) = owner else {
            if matches!(&self.phase, Phase::Ours { swarm, seen_at } if swarm.id == own.id && now < *seen_at + RECLAIM_WITHIN)
            {
                return Right::Publish;
            }
            self.phase = Phase::Unknown;
            return if view.current.is_some() { Right::Publish } else { Right::Unsure };
        };
        self.remember(&owner);
        if owner.id == own.id {
            self.phase = Phase::Ours { swarm: own.clone(), seen_at: now };
            return Right::Publish;
        }
        // The word is about one claim. If Consul has lost that, we may have used the word already.
        let claim_index = keys.entry(&records::cluster_key(&self.service)).map(|it| it.index);
        let word = match &self.phase {
            _ if keys.is_handed_over_to(&own.id) => Some(now + WORD_VALID_FOR),
            Phase::Other { owner: before, own: ours, claim_index: index, word }
                if *before == owner.id && *ours == own.id && *index == claim_index =>
            {
                word.filter(|until| now < *until)
            }
            _ => None,
        };
        self.phase = Phase::Other { owner: owner.id, own: own.id.clone(), claim_index, word };
        if word.is_some() { Right::Publish } else { Right::None }
    }

    pub fn remember(&mut self, owner: &Cluster) {
        self.history = Some(NameHistory { service: self.service.clone(), owner: owner.clone() });
    }

    pub fn problem(&self) -> Option<Problem> {
        let Phase::Other { owner, own, .. } = &self.phase else { return None };
        let message =
            format!("the service name {:?} belongs to another swarm, {owner}", self.service);
        Some(Problem::new(Reason::WrongCluster, message).hint(format!(
            "Give each swarm its own service name. If this swarm replaces the other, run `rejoin \
             adopt swarm` here, or: consul kv put {} {own}",
            records::handover_key(&self.service)
        )))
    }
}
