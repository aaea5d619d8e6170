//! Consul, and a watch on it that the real cursor steers.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU64;

use fastrand::Rng;
use rejoin::consul::cursor::{Cursor, QueryOutcome, Request};
use rejoin::consul::{KvEntry, KvWrite, Observation, kv};
use rejoin::model::time::{Clock, millis};
use rejoin::model::{Address, Catalog, Endpoint, Health, Instance, Problem, Reason, ServerSet};

use super::{Ms, SECOND, instant, rounded_up};

const LATENCY: Ms = 3;
const WAIT: Ms = 55 * SECOND;
const TIMEOUT: Ms = 5 * SECOND;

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

impl Behaviour {
    pub fn any_fault(rng: &mut Rng) -> Self {
        use Behaviour::*;
        rng.choice([Failing, Frozen, Empty, Stale, NoIndex, RisingIndex, CutsLongPolls]).unwrap()
    }
}

/// One service, and the keys.
#[derive(Clone, Default)]
pub struct Data {
    pub instances: BTreeMap<String, Instance>,
    pub keys: BTreeMap<String, KvEntry>,
}

impl Data {
    pub fn catalog(&self) -> Catalog {
        Catalog {
            instances: self.instances.values().cloned().map(Into::into).collect(),
            ..Catalog::default()
        }
    }

    pub fn under(&self, prefix: &str) -> impl Iterator<Item = &KvEntry> {
        self.keys.values().filter(move |entry| entry.key.starts_with(prefix))
    }

    pub fn value(&self, key: &str) -> kv::Value {
        self.keys.get(key).map(|entry| entry.value.clone())
    }
}

pub fn instance(address: Endpoint, health: Health) -> Instance {
    Instance {
        service_address: Address::Usable(address.host),
        port: Some(address.port),
        health,
        ..Instance::default()
    }
}

pub struct Consul {
    data: Data,
    behaviour: Behaviour,
    when_last_led: Data,
    index: u64,
    /// What the agent's own copy of the catalog holds, and its index, once it gets no more events.
    frozen_stream: Option<(Data, u64)>,
}

enum Answer<T> {
    Now(Observation<T>, QueryOutcome),
    NotBefore(Ms),
}

impl Default for Consul {
    fn default() -> Self {
        Self {
            data: Data::default(),
            behaviour: Behaviour::Sound,
            when_last_led: Data::default(),
            index: 1000,
            frozen_stream: None,
        }
    }
}

impl Consul {
    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    /// With no instance, it is deregistered.
    pub fn list(&mut self, id: &str, instance: Option<Instance>) {
        if self.data.instances.get(id) != instance.as_ref() {
            self.index += 1;
            self.data.instances.remove(id);
            self.data.instances.extend(instance.map(|instance| (id.to_owned(), instance)));
        }
    }

    /// Lists exactly these, as passing.
    pub fn list_only(&mut self, servers: &ServerSet) {
        self.index += 1;
        let passing = |one: &Endpoint| (one.to_string(), instance(one.clone(), Health::Passing));
        self.data.instances = servers.addresses().map(passing).collect();
    }

    /// Says whether it was written.
    pub fn write(&mut self, write: KvWrite) -> bool {
        let (key, value, flags) = match write {
            KvWrite::Delete { key } => {
                self.index += 1;
                self.data.keys.remove(&key);
                return true;
            }
            KvWrite::Set { key, unless_changed_since, .. }
                if self.data.keys.get(&key).map_or(0, |it| it.index) != unless_changed_since =>
            {
                return false;
            }
            KvWrite::Set { key, value, flags, .. } | KvWrite::Overwrite { key, value, flags } => {
                (key, value, flags)
            }
        };
        // A key keeps its index if its value is the same.
        if self.data.value(&key).as_ref() != Some(&value) {
            self.index += 1;
            let index = self.index.try_into().unwrap();
            self.data.keys.insert(key.clone(), KvEntry { key, value, flags, index });
        }
        true
    }

    pub fn behaviour(&self) -> Behaviour {
        self.behaviour
    }

    /// Whether reads through the leader, and writes, work.
    pub fn has_leader(&self) -> bool {
        !matches!(self.behaviour, Behaviour::Failing | Behaviour::Frozen | Behaviour::Stale)
    }

    pub fn behave(&mut self, behaviour: Behaviour) {
        self.index += 1;
        self.behaviour = behaviour;
        if behaviour == Behaviour::Stale {
            self.when_last_led = self.data.clone();
        }
    }

    /// Long polls on the service never show another change, and look sound. Plain requests work.
    /// It outlasts a schedule's other faults, so a host must converge in spite of it.
    pub fn freeze_stream(&mut self) {
        self.frozen_stream.get_or_insert((self.data.clone(), self.index));
    }

    pub fn is_stream_frozen(&self) -> bool {
        self.frozen_stream.is_some()
    }

    /// The index falls, and a query on the old one sleeps through what follows. A frozen stream
    /// keeps the old catalog, at its higher index.
    pub fn lose_state(&mut self) {
        self.data = Data::default();
        self.index = 1;
    }

    /// As after `consul kv delete -recurse`.
    pub fn lose_keys(&mut self) {
        self.index += 1;
        self.data.keys.clear();
    }

    fn answer<T>(
        &mut self,
        read: impl Fn(&Data) -> T,
        request: Request,
        streams: bool,
        sent_at: Ms,
        now: Ms,
    ) -> Answer<T> {
        let blocks_on = match request {
            Request::LongPoll(index) => Some(index),
            Request::Plain | Request::ToLeader => None,
        };
        let is_streamed = streams && blocks_on.is_some();
        let failure = || {
            let problem = Problem::new(Reason::ConsulUnreachable, "down");
            Answer::Now(Observation::Failed(problem), QueryOutcome::Failed)
        };
        let fresh = |catalog, index| {
            let index = NonZeroU64::new(index);
            Answer::Now(Observation::Fresh(catalog), QueryOutcome::Fresh { index, is_streamed })
        };
        let fail_at = |end| if now < end { Answer::NotBefore(end) } else { failure() };
        let frozen = self.frozen_stream.as_ref().filter(|_| is_streamed);
        let latest = frozen.map_or(self.index, |(_, index)| *index);
        let blocks = blocks_on.is_some_and(|index| index.get() >= latest);
        if let Some((data, index)) = frozen.filter(|_| !blocks || now >= sent_at + WAIT) {
            return fresh(read(data), *index);
        }
        match self.behaviour {
            Behaviour::Failing => failure(),
            Behaviour::Frozen => fail_at(sent_at + TIMEOUT + blocks_on.map_or(0, |_| WAIT)),
            Behaviour::NoIndex => fresh(read(&self.data), 0),
            Behaviour::RisingIndex => {
                self.index += 1;
                fresh(read(&self.data), self.index)
            }
            Behaviour::CutsLongPolls if blocks => fail_at(sent_at + SECOND),
            _ if blocks && now < sent_at + WAIT => Answer::NotBefore(sent_at + WAIT),
            Behaviour::Stale => {
                let problem = Problem::new(Reason::ConsulStale, "no leader");
                Answer::Now(
                    Observation::Stale(read(&self.when_last_led), problem),
                    QueryOutcome::Stale,
                )
            }
            Behaviour::Empty => {
                fresh(read(&Data { instances: BTreeMap::new(), ..self.data.clone() }), self.index)
            }
            Behaviour::Sound | Behaviour::CutsLongPolls => fresh(read(&self.data), self.index),
        }
    }
}

/// Sends requests when the real cursor says so, as `consul/watch.rs` does.
pub struct Watch<T> {
    cursor: Cursor,
    /// Long polls on a service are answered from a stream, and those on a key are not.
    streams: bool,
    latest: Observation<T>,
    open_since: Option<Ms>,
    pub due: Ms,
    recent: VecDeque<Ms>,
    pub most_in_ten_seconds: usize,
}

impl<T: Clone + PartialEq> Watch<T> {
    pub fn of_service(now: Ms) -> Self {
        Self { streams: true, ..Self::of_key(now) }
    }

    pub fn of_key(now: Ms) -> Self {
        let cursor = Cursor::new(millis(WAIT), instant(now));
        Self {
            cursor,
            streams: false,
            latest: Observation::Pending,
            open_since: None,
            due: now,
            recent: VecDeque::new(),
            most_in_ten_seconds: 0,
        }
    }

    /// Has Consul think again about an open request.
    pub fn consul_changed(&mut self, now: Ms) {
        if self.open_since.is_some() {
            self.due = self.due.min(now + LATENCY);
        }
    }

    /// Sends a request or takes its answer. Returns what is news.
    pub fn step(
        &mut self,
        consul: &mut Consul,
        read: impl Fn(&Data) -> T,
        now: Ms,
        rng: &mut Rng,
    ) -> Option<Observation<T>> {
        let Some(sent_at) = self.open_since else {
            self.cursor.sent(instant(now));
            self.recent.retain(|at| now <= at + 10 * SECOND);
            self.recent.push_back(now);
            self.most_in_ten_seconds = self.most_in_ten_seconds.max(self.recent.len());
            (self.open_since, self.due) = (Some(now), now + LATENCY);
            return None;
        };
        let streams = self.streams && !self.cursor.avoids_the_stream(instant(sent_at));
        match consul.answer(read, self.cursor.request(), streams, sent_at, now) {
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
