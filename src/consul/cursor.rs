//! Decides when a watch asks next, and from which index. It does no I/O.

use std::mem;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use crate::model::time::{Backoff, Clock, millis, secs};

/// At most `BURST + 10 s / SPACING` = 37 requests fit in any 10 s, which leaves room for the
/// listing behind a hint. After a quiet spell, `BURST` requests go without delay.
const BURST: u32 = 12;
const SPACING: Duration = millis(400);
const RETRY: Backoff = Backoff { first: millis(250), max: secs(8) };
/// Without an index there is nothing to block on.
const POLL: Duration = secs(2);

/// A long poll that ends sooner than this has not waited. If it failed, it was refused, and not cut
/// by a proxy's time-out.
const AT_ONCE: Duration = secs(2);
/// This many refusals in a row are not bad luck.
const MANY_REFUSALS: u32 = 3;
/// How long a stream that was ahead of the servers is left alone, before it is tried again.
const AVOID_STREAM_FOR: Duration = secs(10 * 60);

#[derive(Clone, Copy, Debug)]
pub enum QueryOutcome {
    /// `is_streamed` says that it came from the agent's own copy of the catalog. Since Consul 1.10
    /// every long poll on a service does. That copy can be frozen, and does not say so.
    Fresh {
        index: Option<NonZeroU64>,
        is_streamed: bool,
    },
    Stale,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Any server answers it at once, and says how old its answer is.
    Plain,
    /// Only the leader answers it. It tells a server that lags from a Consul that was restored.
    ToLeader,
    LongPoll(NonZeroU64),
}

/// Whether the agent's own copy of the catalog is known to be of the present servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stream {
    /// Ends with the next long poll.
    Unproven,
    /// It was at this index, ahead of the servers' last answer. Ends with their next one.
    Claims(NonZeroU64),
    /// Ends with any request but a good long poll.
    Proven,
}

#[derive(Debug)]
pub struct Cursor {
    stream: Stream,
    avoids_stream_until: Option<Instant>,
    wait: Duration,
    next: Request,
    /// The index of the last answer that was used.
    last_index: Option<NonZeroU64>,
    last_plain_at: Instant,
    sent_at: Instant,
    failures: u32,
    refused_long_polls: u32,
    not_before: Instant,
    /// When the requests so far would have ended, had they been evenly spaced.
    spaced_until: Instant,
}

impl Cursor {
    /// `wait` is how long a long poll lasts.
    pub fn new(wait: Duration, now: Instant) -> Self {
        Self {
            wait,
            stream: Stream::Unproven,
            avoids_stream_until: None,
            next: Request::Plain,
            last_index: None,
            last_plain_at: now,
            sent_at: now,
            failures: 0,
            refused_long_polls: 0,
            not_before: now,
            spaced_until: now,
        }
    }

    pub fn request(&self) -> Request {
        self.next
    }

    /// A long poll must then go to the servers, and not to the agent's own copy.
    pub fn avoids_the_stream(&self, now: Instant) -> bool {
        self.avoids_stream_until.is_some_and(|end| now < end)
    }

    /// Changes then arrive only as often as the backoff lets us ask.
    pub fn are_long_polls_refused(&self) -> bool {
        self.refused_long_polls >= MANY_REFUSALS
    }

    /// How long to wait before the next request.
    pub fn delay(&self, now: Instant) -> Duration {
        let ahead = self.spaced_until.saturating_duration_since(now);
        ahead
            .saturating_sub(SPACING * (BURST - 1))
            .max(self.not_before.saturating_duration_since(now))
    }

    /// Asks afresh, with no backoff, because the agent has lost its servers or found them.
    pub fn start_over(&mut self, now: Instant) {
        (self.next, self.failures, self.not_before) = (Request::Plain, 0, now);
    }

    /// Replaces a long poll for which there is no connection to spare.
    pub fn poll_instead(&mut self) {
        self.next = Request::Plain;
    }

    pub fn sent(&mut self, now: Instant) {
        self.sent_at = now;
        self.spaced_until = self.spaced_until.max(now) + SPACING;
    }

    /// Takes in how the request ended, and says whether to use its result.
    pub fn ended(&mut self, outcome: QueryOutcome, clock: &mut Clock) -> bool {
        // Whatever is in doubt, a plain request settles it.
        let request = mem::replace(&mut self.next, Request::Plain);
        let ended_at_once = clock.now < self.sent_at + AT_ONCE;
        let stream = mem::replace(&mut self.stream, Stream::Unproven);
        match (request, outcome) {
            // After the servers were rebuilt, the agent's copy keeps the old catalog at its higher
            // index, and answers with that at once.
            (
                Request::LongPoll(asked),
                QueryOutcome::Fresh { index: Some(index), is_streamed: true },
            ) if index > asked && ended_at_once && stream == Stream::Unproven => {
                self.stream = Stream::Claims(index);
                false
            }
            (Request::LongPoll(_), QueryOutcome::Failed) => {
                // Proxies cut long polls, so only the plain request that follows can fail a watch.
                self.refused_long_polls =
                    if ended_at_once { self.refused_long_polls.saturating_add(1) } else { 0 };
                let delay = RETRY.delay(self.refused_long_polls.saturating_sub(1), clock);
                self.not_before = clock.now + delay;
                false
            }
            (Request::LongPoll(asked), QueryOutcome::Fresh { index: Some(index), is_streamed }) => {
                self.refused_long_polls = 0;
                let is_usable = index > asked || (index == asked && !is_streamed);
                if is_usable {
                    self.stream = Stream::Proven;
                    self.accept(Some(index), clock);
                }
                // A stream that is busy with old events must be checked too.
                if is_streamed && clock.now >= self.last_plain_at + self.wait {
                    self.next = Request::Plain;
                }
                is_usable
            }
            (Request::Plain, QueryOutcome::Fresh { index: index @ Some(_), .. })
                if index < self.last_index =>
            {
                self.next = Request::ToLeader;
                false
            }
            (_, QueryOutcome::Fresh { index, .. }) => {
                match stream {
                    Stream::Claims(claimed) if index < Some(claimed) => {
                        self.avoids_stream_until = Some(clock.now + AVOID_STREAM_FOR);
                    }
                    Stream::Claims(_) => self.stream = Stream::Proven,
                    Stream::Unproven | Stream::Proven => {}
                }
                self.last_plain_at = clock.now;
                self.accept(index, clock);
                true
            }
            (_, QueryOutcome::Stale | QueryOutcome::Failed) => {
                self.not_before = clock.now + RETRY.delay(self.failures, clock);
                self.failures = self.failures.saturating_add(1);
                true
            }
        }
    }

    fn accept(&mut self, index: Option<NonZeroU64>, clock: &mut Clock) {
        (self.last_index, self.failures) = (index, 0);
        match index {
            Some(index) => self.next = Request::LongPoll(index),
            None => self.not_before = clock.now + clock.about(POLL),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fresh(index: u64) -> QueryOutcome {
        QueryOutcome::Fresh { index: NonZeroU64::new(index), is_streamed: false }
    }

    /// Sends a request as soon as allowed. It ends as `outcome` after `took`.
    fn round(
        cursor: &mut Cursor,
        now: &mut Instant,
        outcome: QueryOutcome,
        took: Duration,
    ) -> bool {
        *now += cursor.delay(*now);
        cursor.sent(*now);
        *now += took;
        cursor.ended(outcome, &mut Clock::new(*now, &mut fastrand::Rng::with_seed(7)))
    }

    #[test]
    fn the_index_is_dropped_after_a_fall_a_zero_or_any_trouble() {
        for trouble in [fresh(4), fresh(0), QueryOutcome::Stale, QueryOutcome::Failed] {
            let mut now = Instant::now();
            let mut cursor = Cursor::new(secs(55), now);
            round(&mut cursor, &mut now, fresh(9), secs(0));
            assert_eq!(cursor.request(), Request::LongPoll(NonZeroU64::new(9).unwrap()));
            round(&mut cursor, &mut now, trouble, secs(0));
            assert_eq!(cursor.request(), Request::Plain);
        }
    }

    #[test]
    fn a_cut_long_poll_is_no_news_but_a_second_failure_is() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(secs(55), now);
        round(&mut cursor, &mut now, fresh(9), secs(0));
        assert!(!round(&mut cursor, &mut now, QueryOutcome::Failed, secs(30)));
        assert!(round(&mut cursor, &mut now, QueryOutcome::Failed, secs(0)));
    }

    #[test]
    fn only_the_leader_is_believed_that_the_index_fell() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(secs(55), now);
        assert!(round(&mut cursor, &mut now, fresh(9), secs(0)));
        assert!(!round(&mut cursor, &mut now, fresh(4), secs(55)));
        assert!(!round(&mut cursor, &mut now, fresh(4), secs(0)));
        assert_eq!(cursor.request(), Request::ToLeader);
        assert!(round(&mut cursor, &mut now, fresh(4), secs(0)));
    }

    #[test]
    fn a_busy_stream_is_checked_once_for_each_wait() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(secs(55), now);
        let mut plain = 0;
        for index in 1..=120 {
            plain += usize::from(cursor.request() == Request::Plain);
            let outcome = QueryOutcome::Fresh { index: NonZeroU64::new(index), is_streamed: true };
            assert!(round(&mut cursor, &mut now, outcome, secs(2)));
        }
        assert_eq!(plain, 5);
    }

    #[test]
    fn a_stream_that_is_ahead_at_once_counts_only_if_the_servers_have_caught_up() {
        for (servers_index, is_avoided) in [(9, true), (300, false)] {
            let mut now = Instant::now();
            let mut cursor = Cursor::new(secs(55), now);
            let ahead = QueryOutcome::Fresh { index: NonZeroU64::new(300), is_streamed: true };
            round(&mut cursor, &mut now, fresh(9), secs(0));
            assert!(!round(&mut cursor, &mut now, ahead, secs(0)));
            assert_eq!(cursor.request(), Request::Plain);
            assert!(round(&mut cursor, &mut now, fresh(servers_index), secs(0)));
            assert_eq!(cursor.avoids_the_stream(now), is_avoided);
        }
    }

    #[test]
    fn an_isolated_change_is_never_delayed_even_after_a_storm() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(secs(55), now);
        for index in 1..100 {
            round(&mut cursor, &mut now, fresh(index), secs(0));
        }
        assert!(cursor.delay(now) > secs(0));
        round(&mut cursor, &mut now, fresh(100), secs(1));
        assert_eq!(cursor.delay(now), secs(0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_ten_seconds_hold_more_than_37_requests(
            script in prop::collection::vec((0..40_u8, prop_oneof![9 => Just(0), 1 => 0..6000_u64]), 200),
        ) {
            let mut now = Instant::now();
            let mut cursor = Cursor::new(secs(55), now);
            let mut sent = Vec::new();
            for (step, (kind, took)) in (5..).zip(script) {
                let outcome = match kind {
                    0 => QueryOutcome::Failed,
                    1 => QueryOutcome::Stale,
                    2 => fresh(0),
                    3 => fresh(1),
                    _ => fresh(step),
                };
                prop_assert!(cursor.delay(now) <= secs(8));
                sent.push(now + cursor.delay(now));
                round(&mut cursor, &mut now, outcome, millis(took));
            }
            prop_assert!(sent.windows(38).all(|run| run[37] - run[0] > secs(10)));
        }
    }
}
