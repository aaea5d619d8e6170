//! Runs blocking queries. Targets that want the same thing share one.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::cursor::{Cursor, QueryOutcome, Request};
use super::{Consul, Observation, reply};
use crate::model::Problem;
use crate::model::time::{Clock, secs};
use crate::system::http::{Call, Client, Reply};
use crate::system::lock;

/// How long an answer may take, on top of any time spent waiting for a change.
const TIMEOUT: Duration = secs(5);

/// Something in Consul that can be watched.
pub trait Query: Clone + PartialEq + Send + Sync + 'static {
    type Value: Clone + PartialEq + Send + Sync;
    /// What `read` carries from one reply to the next.
    type Cache: Default + Send;

    fn path(&self) -> String;

    fn datacenter(&self) -> Option<&str>;

    fn read(
        &self,
        reply: &Reply,
        consul: &Consul,
        cache: &mut Self::Cache,
    ) -> impl Future<Output = Result<Self::Value, Problem>> + Send;
}

/// Is told how each request ended.
pub type QueryObserver = Arc<dyn Fn(QueryOutcome) + Send + Sync>;

struct SharedQuery<V> {
    latest: watch::Sender<Observation<V>>,
    /// Each subscriber counts every request as its own.
    observers: Mutex<Vec<Weak<QueryObserver>>>,
}

impl<V> SharedQuery<V> {
    fn count(&self, outcome: QueryOutcome) {
        let mut observers = lock(&self.observers);
        observers.retain(|observer| observer.strong_count() > 0);
        observers.iter().filter_map(Weak::upgrade).for_each(|observer| observer(outcome));
    }
}

pub struct Watches<S, V>(Mutex<Vec<(S, Weak<SharedQuery<V>>)>>);

impl<S, V> Default for Watches<S, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// A query runs for as long as it has a subscription.
pub struct Subscription<V> {
    latest: watch::Receiver<Observation<V>>,
    _observer: Arc<QueryObserver>,
}

impl<V: Clone> Subscription<V> {
    /// Waits for an observation that this subscription has not yet seen.
    pub async fn next(&mut self) -> Observation<V> {
        if self.latest.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.latest.borrow_and_update().clone()
    }
}

impl<S: Query> Watches<S, S::Value> {
    pub fn subscribe(
        &self,
        consul: &Arc<Consul>,
        query: S,
        observer: &QueryObserver,
    ) -> Subscription<S::Value> {
        let mut queries = lock(&self.0);
        queries.retain(|(_, shared)| {
            shared.upgrade().is_some_and(|shared| !shared.latest.is_closed())
        });
        let running = queries.iter().find(|(other, _)| *other == query);
        let shared = running.and_then(|(_, shared)| shared.upgrade()).unwrap_or_else(|| {
            let latest = watch::Sender::new(Observation::Pending);
            let shared = Arc::new(SharedQuery { latest, observers: Mutex::default() });
            queries.push((query.clone(), Arc::downgrade(&shared)));
            let (consul, running) = (consul.clone(), shared.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = running.latest.closed() => {}
                    () = follow(&consul, &query, &running) => {}
                }
            });
            shared
        });
        let observer = Arc::new(observer.clone());
        lock(&shared.observers).push(Arc::downgrade(&observer));
        let mut latest = shared.latest.subscribe();
        if *latest.borrow() != Observation::Pending {
            latest.mark_changed();
        }
        Subscription { latest, _observer: observer }
    }
}

async fn follow<S: Query>(consul: &Consul, query: &S, shared: &SharedQuery<S::Value>) {
    let client = Client::new(consul.settings.http.clone());
    let mut cursor = Cursor::new(consul.settings.wait, Instant::now());
    let mut cache = S::Cache::default();
    let mut rng = fastrand::Rng::new();
    loop {
        let is_long_poll = matches!(cursor.request(), Request::LongPoll(_));
        let ask = async {
            let delay = cursor.delay(Instant::now());
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            cursor.sent(Instant::now());
            let call = request(consul, query, &cursor, &mut Clock::new(Instant::now(), &mut rng));
            client.call(call).await
        };
        let reply = tokio::select! {
            reply = ask => Some(reply),
            () = consul.link.changed() => None,
            () = consul.until_stranded(), if is_long_poll => None,
        };
        let Some(reply) = reply else {
            cursor.start_over(Instant::now());
            continue;
        };
        let (observation, outcome) = match reply {
            Ok(reply) => interpret(&reply, consul, query, &mut cache).await,
            Err(error) => (Observation::Failed(consul.unreachable(&error)), QueryOutcome::Failed),
        };
        tracing::debug!(path = query.path(), ?outcome, "asked Consul");
        shared.count(outcome);
        let was_refused = cursor.are_long_polls_refused();
        let is_usable = cursor.ended(outcome, &mut Clock::new(Instant::now(), &mut rng));
        if cursor.are_long_polls_refused() && !was_refused {
            let cause = observation.problem().map(ToString::to_string);
            tracing::warn!(
                path = query.path(),
                cause,
                "blocking queries to Consul fail, so rejoin polls instead, and a change can \
                 take 8 s to arrive"
            );
        }
        if is_usable && *shared.latest.borrow() != observation {
            shared.latest.send_replace(observation);
        }
    }
}

fn request(consul: &Consul, query: &impl Query, cursor: &Cursor, clock: &mut Clock) -> Call {
    let mode = if cursor.request() == Request::ToLeader { "consistent" } else { "stale" };
    let mut path = format!("{}?{mode}{}", query.path(), consul.scope(query.datacenter()));
    let mut deadline = TIMEOUT;
    if let Request::LongPoll(index) = cursor.request() {
        let wait = clock.about(consul.settings.wait);
        path += &format!("&index={index}&wait={}ms", wait.as_millis());
        // Consul adds up to a sixteenth.
        deadline += wait + wait / 16;
    }
    Call { limit: reply::MAX_BYTES, ..Call::get(path).within(deadline) }
}

async fn interpret<S: Query>(
    reply: &Reply,
    consul: &Consul,
    query: &S,
    cache: &mut S::Cache,
) -> (Observation<S::Value>, QueryOutcome) {
    match (query.read(reply, consul, cache).await, consul.staleness(reply)) {
        (Err(problem), _) => (Observation::Failed(problem), QueryOutcome::Failed),
        (Ok(value), Some(problem)) => (Observation::Stale(value, problem), QueryOutcome::Stale),
        (Ok(value), None) => (
            Observation::Fresh(value),
            QueryOutcome::Fresh {
                index: reply::index(reply),
                is_streamed: reply::is_streamed(reply),
            },
        ),
    }
}
