//! Runs standing queries, one for each subject however many targets follow it.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::cursor::{Cursor, Outcome};
use super::{Consul, Observation, reply};
use crate::lock;
use crate::observe::metrics::Meters;
use crate::problem::Problem;
use crate::schedule::{Clock, secs};
use crate::transport::{Call, Reply};

/// How long an answer may take, on top of any time spent waiting for a change.
const PATIENCE: Duration = secs(5);

/// Something in Consul that can be watched.
pub trait Subject: Clone + PartialEq + Send + Sync + 'static {
    type Value: Clone + PartialEq + Send + Sync;
    /// What `read` carries from one reply to the next.
    type Memory: Default + Send;

    fn path(&self) -> String;

    fn datacenter(&self) -> Option<&str>;

    fn read(
        &self,
        reply: &Reply,
        consul: &Consul,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Self::Value, Problem>> + Send;
}

struct Feed<V> {
    latest: watch::Sender<Observation<V>>,
    /// Each follower counts every request as its own.
    followers: Mutex<Vec<Weak<Meters>>>,
}

pub struct Watches<S, V>(Mutex<Vec<(S, Weak<Feed<V>>)>>);

impl<S, V> Default for Watches<S, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// A query runs for as long as it has a subscription.
pub struct Subscription<V> {
    latest: watch::Receiver<Observation<V>>,
    _meters: Arc<Meters>,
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

impl<S: Subject> Watches<S, S::Value> {
    pub fn subscribe(
        &self,
        consul: &Arc<Consul>,
        subject: S,
        meters: &Meters,
    ) -> Subscription<S::Value> {
        let mut feeds = lock(&self.0);
        feeds.retain(|(_, feed)| feed.upgrade().is_some_and(|feed| !feed.latest.is_closed()));
        let running = feeds.iter().find(|(other, _)| *other == subject);
        let feed = running.and_then(|(_, feed)| feed.upgrade()).unwrap_or_else(|| {
            let latest = watch::Sender::new(Observation::Pending);
            let feed = Arc::new(Feed { latest, followers: Mutex::default() });
            feeds.push((subject.clone(), Arc::downgrade(&feed)));
            let (consul, shared) = (consul.clone(), feed.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = shared.latest.closed() => {}
                    () = follow(&consul, &subject, &shared) => {}
                }
            });
            feed
        });
        let meters = Arc::new(meters.clone());
        lock(&feed.followers).push(Arc::downgrade(&meters));
        let mut latest = feed.latest.subscribe();
        if *latest.borrow() != Observation::Pending {
            latest.mark_changed();
        }
        Subscription { latest, _meters: meters }
    }
}

async fn follow<S: Subject>(consul: &Consul, subject: &S, feed: &Feed<S::Value>) {
    let client = consul.client.sibling();
    let mut cursor = Cursor::new(Instant::now());
    let mut memory = S::Memory::default();
    let mut rng = fastrand::Rng::new();
    loop {
        let delay = cursor.delay(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        cursor.sent(Instant::now());
        let call = query(consul, subject, &cursor, &mut Clock::new(Instant::now(), &mut rng));
        let (observation, outcome) = match client.call(call).await {
            Ok(reply) => interpret(&reply, consul, subject, &mut memory).await,
            Err(error) => (Observation::Failed(consul.unreachable(&error)), Outcome::Failed),
        };
        tracing::debug!(path = subject.path(), ?outcome, "asked Consul");
        lock(&feed.followers).retain(|follower| {
            follower.upgrade().map(|meters| meters.consul_request(outcome)).is_some()
        });
        let is_news = cursor.ended(outcome, &mut Clock::new(Instant::now(), &mut rng));
        if is_news && *feed.latest.borrow() != observation {
            feed.latest.send_replace(observation);
        }
    }
}

fn query(consul: &Consul, subject: &impl Subject, cursor: &Cursor, clock: &mut Clock) -> Call {
    let mut path = format!("{}?stale{}", subject.path(), consul.scope(subject.datacenter()));
    let mut deadline = PATIENCE;
    if let Some(index) = cursor.index() {
        let wait = clock.about(consul.settings.wait);
        path += &format!("&index={index}&wait={}ms", wait.as_millis());
        // Consul adds up to a sixteenth.
        deadline += wait + wait / 16;
    }
    Call { limit: reply::LARGEST, ..Call::get(path).within(deadline) }
}

async fn interpret<S: Subject>(
    reply: &Reply,
    consul: &Consul,
    subject: &S,
    memory: &mut S::Memory,
) -> (Observation<S::Value>, Outcome) {
    match (subject.read(reply, consul, memory).await, consul.staleness(reply)) {
        (Err(problem), _) => (Observation::Failed(problem), Outcome::Failed),
        (Ok(value), Some(problem)) => (Observation::Stale(value, problem), Outcome::Stale),
        (Ok(value), None) => {
            (Observation::Fresh(value), Outcome::Fresh { index: reply::index(reply) })
        }
    }
}
