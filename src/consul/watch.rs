//! Runs blocking queries. Targets that want the same thing share one.

use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{SemaphorePermit, watch};

use super::cursor::{Cursor, QueryOutcome, Request};
use super::memory::{self, Share};
use super::quota::{MAX_LONG_POLLS, Priority, QUOTA};
use super::{Consul, Observation, link, reply};
use crate::model::Problem;
use crate::model::time::{Clock, millis, secs};
use crate::system::http::{Call, Error, Reply};
use crate::system::lock;

/// How long an answer may take, on top of any time spent waiting for a change.
const TIMEOUT: Duration = secs(5);
/// Consul builds the whole result again for each query, even one that then blocks. After a large
/// reply, that work would compete with ours on the change that has just come.
const REST_FOR_EACH_MIB: Duration = millis(8);

/// Something in Consul that can be watched.
pub trait Query: Clone + PartialEq + Send + Sync + 'static {
    type Value: Clone + PartialEq + Send + Sync;
    /// What `read` carries from one reply to the next.
    type Cache: Default + Send;

    fn path(&self) -> String;

    fn datacenter(&self) -> Option<&str>;

    /// About how much memory the value takes, if that can be more than the size of its reply.
    fn bytes(_value: &Self::Value) -> usize {
        0
    }

    fn read(
        &self,
        reply: &Reply,
        consul: &Consul,
        cache: &mut Self::Cache,
    ) -> impl Future<Output = Result<Self::Value, Problem>> + Send;
}

/// A target, as its watches know it.
pub struct Subscriber {
    pub priority: Priority,
    /// Is told how each request ended.
    pub on_query: Box<dyn Fn(QueryOutcome) + Send + Sync>,
}

/// It lives as long as one subscription, whereas a subscriber outlives its subscriptions.
struct Interest(Arc<Subscriber>);

struct SharedQuery<V> {
    latest: watch::Sender<Observation<V>>,
    /// One entry for each subscription.
    subscribers: Mutex<Vec<Weak<Interest>>>,
}

impl<V> SharedQuery<V> {
    /// Each subscriber counts every request as its own.
    fn count(&self, outcome: QueryOutcome) {
        let mut subscribers = lock(&self.subscribers);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.iter().filter_map(Weak::upgrade).for_each(|it| (it.0.on_query)(outcome));
    }

    fn priority(&self) -> Priority {
        let subscribers = lock(&self.subscribers);
        let mut priorities = subscribers.iter().filter_map(Weak::upgrade).map(|it| it.0.priority);
        priorities.find(|priority| *priority == Priority::High).unwrap_or(Priority::Low)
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
    _interest: Arc<Interest>,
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
        subscriber: &Arc<Subscriber>,
    ) -> Subscription<S::Value> {
        let mut queries = lock(&self.0);
        queries.retain(|(_, shared)| {
            shared.upgrade().is_some_and(|shared| !shared.latest.is_closed())
        });
        let running = queries.iter().find(|(other, _)| *other == query);
        let shared = running.and_then(|(_, shared)| shared.upgrade()).unwrap_or_else(|| {
            let latest = watch::Sender::new(Observation::Pending);
            let shared = Arc::new(SharedQuery { latest, subscribers: Mutex::default() });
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
        let interest = Arc::new(Interest(subscriber.clone()));
        lock(&shared.subscribers).push(Arc::downgrade(&interest));
        let mut latest = shared.latest.subscribe();
        if *latest.borrow() != Observation::Pending {
            latest.mark_changed();
        }
        Subscription { latest, _interest: interest }
    }
}

async fn follow<S: Query>(consul: &Consul, query: &S, shared: &SharedQuery<S::Value>) {
    let mut cursor = Cursor::new(consul.settings.wait, Instant::now());
    let (mut cache, mut share) = (S::Cache::default(), Share::default());
    let (mut rng, mut busy_since, mut is_empty) = (fastrand::Rng::new(), None, false);
    loop {
        consul.read_certificate().await;
        let is_long_poll = matches!(cursor.request(), Request::LongPoll(_));
        let may_be_hidden = is_long_poll && is_empty;
        let mut rest = Duration::ZERO;
        let ask = async {
            let (reply, _turn) = send(consul, query, shared.priority(), &mut cursor).await?;
            is_empty = reply.body.trim_ascii() == b"[]";
            rest = REST_FOR_EACH_MIB * (reply.body.len() >> 20) as u32;
            Ok((reply.status, interpret(&reply, consul, query, &mut cache, &mut share).await))
        };
        let answer = tokio::select! {
            answer = ask => Some(answer),
            () = link::changed() => None,
            () = consul.until_stranded(), if is_long_poll => None,
            () = until_new_token(consul), if may_be_hidden => None,
        };
        let Some(answer) = answer else {
            cursor.start_over(Instant::now());
            continue;
        };
        let is_busy = answer.as_ref().is_ok_and(|(status, _)| reply::is_busy(*status));
        busy_since = is_busy.then(|| busy_since.unwrap_or_else(Instant::now));
        let (observation, outcome) = answer.map(|(_, found)| found).unwrap_or_else(|error| {
            (Observation::Failed(consul.unreachable(&error)), QueryOutcome::Failed)
        });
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
        // The last answer stands through a rate limit, for as long as any answer counts as fresh.
        let is_no_news = busy_since.is_some_and(|at| at.elapsed() < consul.settings.max_stale)
            && shared.latest.borrow().fresh().is_some();
        if is_usable && !is_no_news && *shared.latest.borrow() != observation {
            shared.latest.send_replace(observation);
        }
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
    }
}

/// ACLs hide a service behind an empty list, and a new token would not end the long poll.
async fn until_new_token(consul: &Consul) {
    if consul.settings.http.token_file().is_none() {
        return std::future::pending().await;
    }
    let token = consul.client.token().await;
    while consul.client.token().await == token {
        tokio::time::sleep(secs(2)).await;
    }
}

/// Sends the cursor's next request when it is due. Reading the reply may take further requests, so
/// the turn comes back with it.
async fn send(
    consul: &Consul,
    query: &impl Query,
    priority: Priority,
    cursor: &mut Cursor,
) -> Result<(Reply, Option<SemaphorePermit<'static>>), Error> {
    let delay = cursor.delay(Instant::now());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    if let Request::LongPoll(index) = cursor.request() {
        let now = Instant::now();
        let wait = Clock::new(now, &mut fastrand::Rng::new()).about(consul.settings.wait);
        // Consul adds up to a sixteenth.
        let longest = wait + wait / 16;
        if let Some(long_poll) = QUOTA.begin_long_poll(priority, now, longest) {
            cursor.sent(now);
            // An agent does not stream a query whose results it must sort.
            let sorted = if cursor.avoids_the_stream(now) { "&near=_agent" } else { "" };
            let blocking = format!("&index={index}&wait={}ms{sorted}", wait.as_millis());
            let reply = consul.client.call(call(consul, query, "stale", &blocking, longest)).await;
            QUOTA.end_long_poll(long_poll);
            return Ok((reply?, None));
        }
        warn_of_polling();
        cursor.poll_instead();
        tokio::time::sleep_until(QUOTA.next_poll(now).into()).await;
    }
    let turn = if priority == Priority::Low { Some(QUOTA.turn().await?) } else { None };
    let mode = if cursor.request() == Request::ToLeader { "consistent" } else { "stale" };
    cursor.sent(Instant::now());
    Ok((consul.client.call(call(consul, query, mode, "", Duration::ZERO)).await?, turn))
}

fn call(consul: &Consul, query: &impl Query, mode: &str, blocking: &str, wait: Duration) -> Call {
    let path = format!("{}?{mode}{}{blocking}", query.path(), consul.scope(query.datacenter()));
    Call { limit: reply::MAX_BYTES, ..Call::get(path).within(TIMEOUT + wait) }
}

fn warn_of_polling() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "{MAX_LONG_POLLS} blocking queries to Consul are open, so rejoin polls for further \
             services and keys, and their changes take a few seconds to arrive"
        );
    });
}

async fn interpret<S: Query>(
    reply: &Reply,
    consul: &Consul,
    query: &S,
    cache: &mut S::Cache,
    share: &mut Share,
) -> (Observation<S::Value>, QueryOutcome) {
    let value = query.read(reply, consul, cache).await.and_then(|value| {
        if share.resize(reply.body.len().max(S::bytes(&value))) {
            return Ok(value);
        }
        // The cache holds as much as the value that is refused.
        *cache = S::Cache::default();
        let limit = memory::MAX_BYTES >> 20;
        let why = format!("the replies of all watches together are over the limit of {limit} MiB");
        Err(consul.bad_reply(&why).hint("Watch fewer or smaller services on this host."))
    });
    match (value, consul.staleness(reply)) {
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
