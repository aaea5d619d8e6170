//! Decides when a watch asks next, and from which index. It does no I/O.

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

#[derive(Clone, Copy, Debug)]
pub enum QueryOutcome {
    Fresh { index: Option<NonZeroU64> },
    Stale,
    Failed,
}

#[derive(Debug)]
pub struct Cursor {
    index: Option<NonZeroU64>,
    failures: u32,
    not_before: Instant,
    /// When the requests so far would have ended, had they been evenly spaced.
    spaced_until: Instant,
}

impl Cursor {
    pub fn new(now: Instant) -> Self {
        Self { index: None, failures: 0, not_before: now, spaced_until: now }
    }

    /// The index to block on. With none, the next request returns at once.
    pub fn index(&self) -> Option<NonZeroU64> {
        self.index
    }

    /// How long to wait before the next request.
    pub fn delay(&self, now: Instant) -> Duration {
        let ahead = self.spaced_until.saturating_duration_since(now);
        ahead
            .saturating_sub(SPACING * (BURST - 1))
            .max(self.not_before.saturating_duration_since(now))
    }

    pub fn sent(&mut self, now: Instant) {
        self.spaced_until = self.spaced_until.max(now) + SPACING;
    }

    /// Takes in how a request ended, and says whether that is worth telling anyone. A failed long
    /// poll is not: proxies cut them short, so only the plain request that follows can tell.
    pub fn ended(&mut self, outcome: QueryOutcome, clock: &mut Clock) -> bool {
        let blocked_on = self.index.take();
        match outcome {
            QueryOutcome::Fresh { index } => {
                self.failures = 0;
                // A query on an index from before a fall would sleep through changes.
                self.index = index.filter(|_| index >= blocked_on);
                if index.is_none() {
                    self.not_before = clock.now + clock.about(POLL);
                }
            }
            QueryOutcome::Failed if blocked_on.is_some() => {
                self.not_before = clock.now + clock.up_to(RETRY.first);
                return false;
            }
            QueryOutcome::Stale | QueryOutcome::Failed => {
                self.not_before = clock.now + RETRY.delay(self.failures, clock);
                self.failures = self.failures.saturating_add(1);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fresh(index: u64) -> QueryOutcome {
        QueryOutcome::Fresh { index: NonZeroU64::new(index) }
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
            let mut cursor = Cursor::new(now);
            round(&mut cursor, &mut now, fresh(9), secs(0));
            assert_eq!(cursor.index(), NonZeroU64::new(9));
            round(&mut cursor, &mut now, trouble, secs(0));
            assert_eq!(cursor.index(), None);
        }
    }

    #[test]
    fn a_cut_long_poll_is_no_news_but_a_second_failure_is() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(now);
        round(&mut cursor, &mut now, fresh(9), secs(0));
        assert!(!round(&mut cursor, &mut now, QueryOutcome::Failed, secs(30)));
        assert!(round(&mut cursor, &mut now, QueryOutcome::Failed, secs(0)));
    }

    #[test]
    fn an_isolated_change_is_never_delayed_even_after_a_storm() {
        let mut now = Instant::now();
        let mut cursor = Cursor::new(now);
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
            let mut cursor = Cursor::new(now);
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
