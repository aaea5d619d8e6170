//! Limits the connections that all watches hold together.
//!
//! A Consul agent allows 200 from one address by default, and the other programs on this host use
//! the same address. A blocking query holds one all the time, so only so many watches may block.
//! The others poll.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::model::time::{millis, secs};
use crate::system::http::Error;
use crate::system::lock;

/// The queries of a daemon that has just been restarted are still open in Consul, so this leaves
/// room for them twice over.
pub const MAX_LONG_POLLS: usize = 48;
/// Further ones, which no template can take.
const RESERVED_LONG_POLLS: usize = 12;
const MAX_SHORT_REQUESTS: usize = 16;
/// If Consul is frozen, a watch must learn that without waiting for all the others to time out.
const MAX_WAIT_FOR_TURN: Duration = secs(15);
const MIN_POLL_PERIOD: Duration = secs(2);
/// The polls of all watches together are at least this far apart.
const POLL_SPACING: Duration = millis(50);

pub static QUOTA: Quota = Quota::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// For a kind of which a config has one target, with a few watches. It never waits for a turn.
    High,
    /// For a kind of which a config can have any number.
    Low,
}

pub struct Quota {
    /// When each blocking query ends at the latest.
    long_polls: Mutex<Vec<Instant>>,
    short_requests: Semaphore,
    last_poll: Mutex<Option<Instant>>,
}

/// The right to one blocking query. If it is only dropped, it stays taken until the query's time is
/// over, because Consul keeps the connection of a query that its caller has abandoned.
#[must_use]
pub struct LongPoll(Instant);

impl Quota {
    const fn new() -> Self {
        Self {
            long_polls: Mutex::new(Vec::new()),
            short_requests: Semaphore::const_new(MAX_SHORT_REQUESTS),
            last_poll: Mutex::new(None),
        }
    }

    pub fn begin_long_poll(
        &self,
        priority: Priority,
        now: Instant,
        longest: Duration,
    ) -> Option<LongPoll> {
        let reserved = if priority == Priority::High { RESERVED_LONG_POLLS } else { 0 };
        let mut open = lock(&self.long_polls);
        open.retain(|end| *end > now);
        (open.len() < MAX_LONG_POLLS + reserved).then(|| {
            open.push(now + longest);
            LongPoll(now + longest)
        })
    }

    /// Call it when Consul has answered, or the connection has failed.
    pub fn end_long_poll(&self, LongPoll(end): LongPoll) {
        let mut open = lock(&self.long_polls);
        if let Some(place) = open.iter().position(|other| *other == end) {
            open.swap_remove(place);
        }
    }

    /// When a watch that may not block asks next.
    pub fn next_poll(&self, now: Instant) -> Instant {
        let mut last = lock(&self.last_poll);
        let earliest = now + MIN_POLL_PERIOD;
        let next = last.map_or(earliest, |last| earliest.max(last + POLL_SPACING));
        *last.insert(next)
    }

    /// Waits until a request that does not block may be sent. Keep the permit until it has ended.
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>, Error> {
        let permit = timeout(MAX_WAIT_FOR_TURN, self.short_requests.acquire()).await;
        permit.ok().and_then(Result::ok).ok_or(Error::Timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_leave_room_for_the_other_kinds() {
        let (quota, now) = (Quota::new(), Instant::now());
        let granted = |priority| {
            (0..200).filter_map(|_| quota.begin_long_poll(priority, now, secs(60))).count()
        };
        assert_eq!((granted(Priority::Low), granted(Priority::High)), (48, 12));
    }

    #[test]
    fn an_abandoned_query_counts_until_its_time_is_over_and_an_answered_one_does_not() {
        let (quota, now) = (Quota::new(), Instant::now());
        let begin = |at| quota.begin_long_poll(Priority::Low, now + secs(at), secs(60));
        (0..500).for_each(|_| quota.end_long_poll(begin(0).unwrap()));
        assert_eq!((0..500).filter_map(|_| begin(0)).count(), 48);
        assert!(begin(59).is_none() && begin(60).is_some());
    }

    #[test]
    fn polls_are_spread_out() {
        let (quota, now) = (Quota::new(), Instant::now());
        let polls: Vec<_> = (0..101).map(|_| quota.next_poll(now) - now).collect();
        assert_eq!((polls[0], polls[100]), (secs(2), secs(7)));
    }
}
