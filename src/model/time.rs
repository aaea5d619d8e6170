//! Timers for code that never reads the clock or the random source itself.

use std::time::{Duration, Instant};

use fastrand::Rng;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The moment from which routine checks count their periods. Those with a common multiple then fall
/// due together, which matters because waking up costs more than the checks do.
#[derive(Clone, Copy, Debug)]
pub struct Beat(pub Instant);

impl Beat {
    /// The time from `now` to the next multiple of `period`. It is at most `period`.
    pub fn next_in(self, period: Duration, now: Instant) -> Duration {
        let into_period = now.duration_since(self.0).as_nanos().checked_rem(period.as_nanos());
        period - Duration::from_nanos_u128(into_period.unwrap_or(0))
    }
}

/// The present moment and a source of chance. It remembers the earliest time that it was asked
/// about, so a state machine cannot check a timer without also being woken for it.
pub struct Clock<'a> {
    pub now: Instant,
    rng: &'a mut Rng,
    beat: Beat,
    alarm: Option<Instant>,
}

impl<'a> Clock<'a> {
    pub fn new(now: Instant, rng: &'a mut Rng) -> Self {
        Self { now, rng, beat: Beat(now), alarm: None }
    }

    pub fn with_beat(self, beat: Beat) -> Self {
        Self { beat, ..self }
    }

    /// Whether `moment` has come. If not, asks to be woken then.
    pub fn reached(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.wake_at(moment);
        }
        moment <= self.now
    }

    pub fn wake_at(&mut self, moment: Instant) {
        self.alarm = Some(self.alarm.map_or(moment, |alarm| alarm.min(moment)));
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    /// A delay from zero to `max`.
    pub fn up_to(&mut self, max: Duration) -> Duration {
        max.mul_f64(self.rng.f64())
    }

    /// A delay a little under `period`, so that hosts which started together drift apart.
    pub fn about(&mut self, period: Duration) -> Duration {
        period - self.up_to(period / 10)
    }

    /// A delay of at most `period`, for a routine check that is to share its wake-up with others.
    pub fn on_beat(&self, period: Duration) -> Duration {
        self.beat.next_in(period, self.now)
    }

    /// At most `count` of the items, chosen at random.
    pub fn sample<T>(&mut self, items: impl IntoIterator<Item = T>, count: usize) -> Vec<T> {
        self.rng.choose_multiple(items, count)
    }
}

/// Delays that double from `first` to `max`, each cut by up to half at random. It never ends.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn delay(self, attempt: u32, clock: &mut Clock) -> Duration {
        let ceiling = self.first.saturating_mul(1 << attempt.min(20)).min(self.max);
        ceiling - clock.up_to(ceiling / 2)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};

    use super::*;

    #[test]
    fn checks_on_the_beat_fall_due_together_however_long_each_took() {
        let beat = Beat(Instant::now());
        let due = |period, ended| ended + beat.next_in(secs(period), beat.0 + ended);
        assert_eq!(due(2, millis(2001)), secs(4));
        assert_eq!(due(4, millis(30)), secs(4));
        assert_eq!(due(4, secs(4)), secs(8));
        assert_eq!(due(0, secs(4)), secs(4));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn backoff_stays_in_bounds_for_ever(seed: u64, attempt: u32) {
            let backoff = Backoff { first: millis(100), max: secs(8) };
            let mut rng = Rng::with_seed(seed);
            let delay = backoff.delay(attempt, &mut Clock::new(Instant::now(), &mut rng));
            prop_assert!((millis(50)..=secs(8)).contains(&delay));
        }
    }
}
