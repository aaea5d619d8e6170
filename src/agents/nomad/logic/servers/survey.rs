//! Chooses the servers to probe outside a rescue, to learn their clusters and certificates.
//!
//! A server that the client knows is of its cluster. So a new one in the catalog costs a healthy
//! host only a partial round: that server, and one of the client's own to compare it with.

use std::collections::BTreeSet;
use std::mem::{self, Discriminant};
use std::time::{Duration, Instant};

use super::choice::{MAX_PROBED, candidate_at};
use super::{Candidate, ProbeResult};
use crate::agents::nomad::logic::Condition;
use crate::engine::{Job, ServerView};
use crate::model::Endpoint;
use crate::model::time::{Backoff, Clock, secs};

/// A whole round this often follows the rotation of keys and certificates.
const PERIOD: Duration = secs(60 * 60);
/// For as long as some server cannot say which cluster it is of.
const WHILE_UNSURE: Backoff = Backoff { first: secs(2), max: PERIOD };

/// What a survey is planned from.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub condition: &'a Condition,
    pub known: &'a [Endpoint],
    /// The cluster of those servers has been found out.
    pub is_identified: bool,
    pub view: &'a ServerView,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// Rounds before this moment are partial. With none, the next round is whole.
    whole_at: Option<Instant>,
    /// The client's condition and its servers, when a survey was last considered.
    client: Option<(Discriminant<Condition>, Vec<Endpoint>)>,
    /// The listed servers, and the view's revision at that time.
    listed: (BTreeSet<Endpoint>, u64),
}

impl Survey {
    /// Only a healthy server that the client does not know is still news.
    pub fn as_if_done(
        known: &[Endpoint],
        view: &ServerView,
        job: &mut Job,
        clock: &mut Clock,
    ) -> Self {
        let period = clock.about(PERIOD);
        job.finish(period, clock);
        let is_healthy =
            |it: &&_| view.current.as_ref().is_some_and(|now| now.healthy.contains(it));
        Self {
            whole_at: Some(clock.now + period),
            client: Some((mem::discriminant(&Condition::Healthy), known.to_vec())),
            listed: (view.servers.addresses().filter(|it| !is_healthy(it)).cloned().collect(), 0),
        }
    }

    pub fn repeat(&mut self, job: &mut Job, splay: Duration, clock: &mut Clock) {
        self.whole_at = None;
        job.run_within(splay, clock);
    }

    /// The client may be a new process, with another address or in another cluster.
    pub fn forget_client(&mut self) {
        self.client = None;
    }

    /// Brings the next round forward if the client or the list has changed.
    pub fn notice_news(
        &mut self,
        occasion: Occasion,
        job: &mut Job,
        splay: Duration,
        clock: &mut Clock,
    ) {
        let Occasion { condition, known, is_identified, view } = occasion;
        let condition = if condition.is_heartbeating() { &Condition::Healthy } else { condition };
        let condition = mem::discriminant(condition);
        let is_same =
            |(old, servers): &(_, Vec<_>)| *old == condition && (is_identified || servers == known);
        if !self.client.as_ref().is_some_and(is_same) {
            self.client = Some((condition, known.to_vec()));
            self.repeat(job, splay, clock);
        }
        if self.listed.1 != view.revision {
            let listed = (view.servers.addresses().cloned().collect(), view.revision);
            let (before, _) = mem::replace(&mut self.listed, listed);
            // A cluster becomes the client's own only once Consul lists one of its servers.
            let is_news = |server| !is_identified || !known.contains(server);
            if self.listed.0.difference(&before).any(is_news) {
                self.whole_at.take_if(|_| !is_identified);
                job.run_within(splay, clock);
            }
        }
    }

    /// Gives the servers to probe now, and whether they make a whole round.
    pub fn begin_round(&mut self, occasion: Occasion, clock: &mut Clock) -> (Vec<Candidate>, bool) {
        let Occasion { known, view, .. } = occasion;
        let is_whole = self.whole_at.is_none_or(|moment| clock.now >= moment);
        if is_whole {
            self.whole_at = Some(clock.now + clock.about(PERIOD));
        }
        let mut servers = clock.sample(known, if is_whole { MAX_PROBED } else { 1 });
        let others = view.servers.addresses().filter(|one| !known.contains(one));
        servers.extend(clock.sample(others, MAX_PROBED));
        (servers.into_iter().map(|server| candidate_at(server, view)).collect(), is_whole)
    }

    /// `recheck_in` is given while a problem or a warning rests on the results.
    pub fn end_round(
        &mut self,
        results: &[(Candidate, ProbeResult)],
        recheck_in: Option<Duration>,
        job: &mut Job,
        splay: Duration,
        clock: &mut Clock,
    ) {
        let is_unsure =
            |(_, it): &(_, ProbeResult)| it.is_silent() || *it == ProbeResult::Leaderless;
        match recheck_in {
            None if results.iter().any(is_unsure) => return job.retry(WHILE_UNSURE, splay, clock),
            None => {}
            Some(span) => self.whole_at = self.whole_at.min(Some(clock.now + clock.about(span))),
        }
        let next = self.whole_at.unwrap_or(clock.now);
        job.finish(next.saturating_duration_since(clock.now), clock);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ServerSet;

    #[test]
    fn the_listing_of_a_known_server_is_news_only_until_the_cluster_is_identified() {
        let known = ["a:1".parse::<Endpoint>().unwrap()];
        let listed = ServerSet::from_iter(known.clone());
        let views = [
            ServerView::default(),
            ServerView { servers: listed, revision: 1, ..ServerView::default() },
        ];
        for is_identified in [false, true] {
            let (mut survey, mut job, mut rng) =
                (Survey::default(), Job::default(), fastrand::Rng::with_seed(1));
            let clock = &mut Clock::new(Instant::now(), &mut rng);
            let [before, after] = views.each_ref().map(|view| Occasion {
                condition: &Condition::Healthy,
                known: &known,
                is_identified,
                view,
            });
            survey.notice_news(before, &mut job, secs(0), clock);
            job.start(clock);
            job.finish(PERIOD, clock);
            survey.notice_news(after, &mut job, secs(0), clock);
            assert_eq!(job.is_due(clock), !is_identified);
        }
    }

    #[test]
    fn a_new_server_gets_a_partial_round_unless_a_whole_one_is_owed() {
        let servers = ["a:1", "b:1", "c:1", "d:1"].map(|one| one.parse::<Endpoint>().unwrap());
        let (mut survey, mut job, mut rng) =
            (Survey::default(), Job::default(), fastrand::Rng::with_seed(1));
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        let mut round = |listed: usize, is_owed| {
            let list = ServerSet::from_iter(servers[..listed].iter().cloned());
            let view =
                ServerView { servers: list, revision: listed as u64, ..ServerView::default() };
            let occasion = Occasion {
                condition: &Condition::Healthy,
                known: &servers[..2],
                is_identified: true,
                view: &view,
            };
            if is_owed {
                survey.repeat(&mut job, secs(0), clock);
            }
            survey.notice_news(occasion, &mut job, secs(0), clock);
            let (candidates, is_whole) = survey.begin_round(occasion, clock);
            (candidates.len(), is_whole)
        };
        assert_eq!(
            [round(2, false), round(3, false), round(4, true)],
            [(2, true), (2, false), (4, true)]
        );
    }
}
