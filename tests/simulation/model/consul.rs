//! Consul, and a standing query on it that the real cursor steers.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use fastrand::Rng;
use rejoin::consul::cursor::{Cursor, Outcome};
use rejoin::problem::{Problem, Reason};
use rejoin::schedule::Clock;
use rejoin::servers::{Address, Catalog, Health, Instance, Observation};

use super::cluster::{Cluster, ServerId};
use super::{Ms, SECOND, instant, rounded_up};

const LATENCY: Ms = 3;
const WAIT: Ms = 55 * SECOND;
const PATIENCE: Ms = 5 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Sound,
    /// Refused connections, error codes and HTML all reach the cursor as this.
    Failing,
    Frozen,
    /// `200 []`, as for a token that may not read the service.
    Empty,
    /// It has no leader, and answers with what it knew when it lost it.
    Stale,
    NoIndex,
    RisingIndex,
    CutsLongPolls,
}

pub struct Consul {
    listings: BTreeMap<ServerId, Instance>,
    behaviour: Behaviour,
    when_last_led: Catalog,
    index: u64,
}

enum Answer {
    Now(Observation, Outcome),
    NotBefore(Ms),
}

impl Consul {
    pub fn new(cluster: &Cluster) -> Self {
        let mut consul = Self {
            listings: BTreeMap::new(),
            behaviour: Behaviour::Sound,
            when_last_led: Catalog::default(),
            index: 1000,
        };
        consul.list_truthfully(cluster);
        consul
    }

    /// With no health, the server is deregistered.
    pub fn list(&mut self, server: ServerId, health: Option<Health>, cluster: &Cluster) {
        self.index += 1;
        let Some(health) = health else { return drop(self.listings.remove(&server)) };
        let address = cluster.address(server);
        let instance = Instance {
            service_address: Address::Usable(address.host),
            port: Some(address.port),
            health,
            ..Instance::default()
        };
        self.listings.insert(server, instance);
    }

    pub fn list_truthfully(&mut self, cluster: &Cluster) {
        self.listings.clear();
        for server in cluster.live() {
            self.list(server, Some(Health::Passing), cluster);
        }
    }

    pub fn behave(&mut self, behaviour: Behaviour) {
        self.index += 1;
        self.behaviour = behaviour;
        if behaviour == Behaviour::Stale {
            self.when_last_led = self.catalog();
        }
    }

    /// The index falls, and a query on the old one sleeps through what follows.
    pub fn lose_state(&mut self) {
        self.listings.clear();
        self.index = 1;
    }

    fn catalog(&self) -> Catalog {
        Catalog { instances: self.listings.values().cloned().collect(), similar_service: None }
    }

    fn answer(&mut self, blocks_on: Option<NonZeroU64>, sent_at: Ms, now: Ms) -> Answer {
        let failure = || {
            let problem = Problem::new(Reason::ConsulUnreachable, "down");
            Answer::Now(Observation::Failed(problem), Outcome::Failed)
        };
        let fresh = |catalog, index| {
            let index = NonZeroU64::new(index);
            Answer::Now(Observation::Fresh(catalog), Outcome::Fresh { index })
        };
        let fail_at = |end| if now < end { Answer::NotBefore(end) } else { failure() };
        let blocks = blocks_on.is_some_and(|index| index.get() >= self.index);
        match self.behaviour {
            Behaviour::Failing => failure(),
            Behaviour::Frozen => fail_at(sent_at + PATIENCE + blocks_on.map_or(0, |_| WAIT)),
            Behaviour::NoIndex => fresh(self.catalog(), 0),
            Behaviour::RisingIndex => {
                self.index += 1;
                fresh(self.catalog(), self.index)
            }
            Behaviour::CutsLongPolls if blocks => fail_at(sent_at + SECOND),
            _ if blocks && now < sent_at + WAIT => Answer::NotBefore(sent_at + WAIT),
            Behaviour::Stale => {
                let problem = Problem::new(Reason::ConsulStale, "no leader");
                Answer::Now(Observation::Stale(self.when_last_led.clone(), problem), Outcome::Stale)
            }
            Behaviour::Empty => fresh(Catalog::default(), self.index),
            Behaviour::Sound | Behaviour::CutsLongPolls => fresh(self.catalog(), self.index),
        }
    }
}

/// Mirrors the loop in `consul/watch.rs`.
pub struct Watch {
    cursor: Cursor,
    latest: Observation,
    open_since: Option<Ms>,
    pub due: Ms,
    pub sent: Vec<Ms>,
}

impl Watch {
    pub fn new(now: Ms) -> Self {
        let cursor = Cursor::new(instant(now));
        Self { cursor, latest: Observation::Pending, open_since: None, due: now, sent: Vec::new() }
    }

    /// Has Consul think again about an open request.
    pub fn consul_changed(&mut self, now: Ms) {
        if self.open_since.is_some() {
            self.due = self.due.min(now + LATENCY);
        }
    }

    /// Sends a request or takes its answer. Returns what is news.
    pub fn step(&mut self, consul: &mut Consul, now: Ms, rng: &mut Rng) -> Option<Observation> {
        let Some(sent_at) = self.open_since else {
            self.cursor.sent(instant(now));
            self.sent.push(now);
            (self.open_since, self.due) = (Some(now), now + LATENCY);
            return None;
        };
        match consul.answer(self.cursor.index(), sent_at, now) {
            Answer::NotBefore(moment) => {
                self.due = moment;
                None
            }
            Answer::Now(observation, outcome) => {
                let is_news = self.cursor.ended(outcome, &mut Clock::new(instant(now), rng));
                self.open_since = None;
                self.due = now + rounded_up(self.cursor.delay(instant(now)));
                (is_news && observation != self.latest).then(|| {
                    self.latest = observation.clone();
                    observation
                })
            }
        }
    }
}
