//! Decides whether the agent may join a cluster that a search has found.
//!
//! A join merges two gossip pools for good. So it takes proof that the cluster is the host's own, a
//! long absence of the own one, or the operator's word.

use std::time::{Duration, Instant};

use super::choice::Found;
use crate::model::text::some_of;
use crate::model::time::secs;
use crate::model::{Problem, Reason};

/// When a host's own network comes back, a stranger may answer a moment before its own servers do.
const OFFER_STANDS_FOR: Duration = secs(10);

/// What is known about the host, apart from the search.
#[derive(Clone, Copy, Debug)]
pub struct Circumstances {
    pub is_pointed_elsewhere: bool,
    /// It has no cluster to remember, and the agent has met nobody.
    pub is_new: bool,
    /// The agent has lost every other client too.
    pub is_isolated: bool,
}

/// Why a cluster is not joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    PointedElsewhere,
    Unseen,
    Isolated,
    /// The only one that ends by itself.
    TooEarly(Duration),
}

#[derive(Debug)]
pub struct Consent {
    dead_after: Duration,
    /// The end of the first search in an unbroken row that no own server answered.
    gone_since: Option<Instant>,
    /// When the latest search of that row began.
    still_gone_at: Option<Instant>,
    /// The cluster that the latest searches found, and since when.
    offer: Option<(String, Instant)>,
    adopted: Option<String>,
}

impl Consent {
    pub fn new(dead_after: Duration) -> Self {
        Self { dead_after, gone_since: None, still_gone_at: None, offer: None, adopted: None }
    }

    pub fn searched(
        &mut self,
        own_answers: bool,
        found: Option<&Found>,
        (began, ended): (Instant, Instant),
    ) {
        self.gone_since = (!own_answers).then(|| self.gone_since.unwrap_or(ended));
        self.still_gone_at = Some(began);
        let same = self.offer.take().filter(|(id, _)| found.is_some_and(|it| it.id() == *id));
        self.offer = same.or(found.map(|found| (found.id(), ended)));
    }

    /// The own cluster has shown a sign of life, or nobody is searching for it.
    pub fn interrupt(&mut self) {
        self.gone_since = None;
    }

    pub fn adopt(&mut self, id: &str) {
        self.adopted = Some(id.to_owned());
    }

    fn has_lasted(&self, since: Option<Instant>, span: Duration) -> bool {
        since.zip(self.still_gone_at).is_some_and(|(since, at)| at >= since + span)
    }

    pub fn is_own_cluster_dead(&self) -> bool {
        self.has_lasted(self.gone_since, self.dead_after)
    }

    pub fn hold(&self, found: &Found, host: Circumstances) -> Option<Hold> {
        let offered_since = self.offer.as_ref().map(|(_, since)| *since);
        let has_waited = self.is_own_cluster_dead()
            && self.has_lasted(offered_since, OFFER_STANDS_FOR.min(self.dead_after));
        if self.adopted == Some(found.id()) {
            None
        } else if host.is_pointed_elsewhere {
            Some(Hold::PointedElsewhere)
        } else if found.is_own {
            None
        } else if found.leader.is_none() {
            Some(Hold::Unseen)
        } else if host.is_new {
            None
        } else if host.is_isolated {
            Some(Hold::Isolated)
        } else {
            (!has_waited).then_some(Hold::TooEarly(self.dead_after))
        }
    }
}

impl Hold {
    pub fn problem(self, found: &Found) -> Problem {
        let at = some_of(found.servers.iter().map(|server| server.rpc()));
        let adopt = "run `rejoin adopt consul_agent`";
        let replaced = format!("If that cluster has replaced this host's own, {adopt}.");
        let (message, hint) = match self {
            Self::PointedElsewhere => (
                format!(
                    "the agent's retry_join has changed, so rejoin does not join the agent to {at}"
                ),
                format!(
                    "Check the servers in the agent's retry_join. To join the servers in this message anyway, \
                     {adopt}. The agent keeps trying its retry_join, which can merge the two clusters."
                ),
            ),
            Self::Unseen => (
                format!("the servers at {at} do not tell rejoin which cluster they are"),
                format!(
                    "Give [consul] a cert_file that they accept. If they have a leader and are \
                     this host's cluster, {adopt}."
                ),
            ),
            Self::Isolated => (
                format!(
                    "only an unknown cluster answers, at {at}, and the agent has lost the other \
                     clients too, so the fault may be in this host's network"
                ),
                format!("Check this host's network. {replaced}"),
            ),
            Self::TooEarly(dead_after) => (
                format!(
                    "only an unknown cluster answers, at {at}; rejoin joins it after the old servers \
                     have been gone for {}",
                    humantime::format_duration(dead_after)
                ),
                format!("Bring this host's own servers back. {replaced}"),
            ),
        };
        Problem::new(Reason::UnknownCluster, message).hint(hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_row_of_searches_counts_towards_dead_after() {
        let (mut consent, start) = (Consent::new(secs(60)), Instant::now());
        let is_dead_after = |consent: &mut Consent, second, own_answers| {
            let at = start + secs(second);
            consent.searched(own_answers, None, (at, at));
            consent.is_own_cluster_dead()
        };
        let searches = [(0, false), (59, true), (60, false), (119, false), (120, false)];
        let verdicts = searches.map(|(second, own)| is_dead_after(&mut consent, second, own));
        assert_eq!(verdicts, [false, false, false, false, true]);
        consent.interrupt();
        assert!(!is_dead_after(&mut consent, 500, false));
    }
}
