//! Timers for code that never reads the clock or the random source itself.

use std::time::{Duration, Instant};

use fastrand::Rng;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The present moment and a source of chance. It remembers the earliest time that it was asked
/// about, so a state machine cannot check a timer without also being woken for it.
pub struct Clock<'a> {
    pub now: Instant,
    rng: &'a mut Rng,
    alarm: Option<Instant>,
}

impl<'a> Clock<'a> {
    pub fn new(now: Instant, rng: &'a mut Rng) -> Self {
        Self { now, rng, alarm: None }
    }

    /// Whether `moment` has come. If not, asks to be woken then.
    pub fn reached(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.alarm = Some(self.alarm.map_or(moment, |alarm| alarm.min(moment)));
        }
        moment <= self.now
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    /// A delay from zero to `longest`.
    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    /// A delay a little under `period`, so that hosts which started together drift apart.
    pub fn about(&mut self, period: Duration) -> Duration {
        period - self.up_to(period / 10)
    }

    /// At most `count` of the items, chosen at random.
    pub fn sample<T>(&mut self, items: impl IntoIterator<Item = T>, count: usize) -> Vec<T> {
        self.rng.choose_multiple(items, count)
    }
}

/// Delays that double from `first` to `longest`, each cut by up to half at random. It never ends.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn delay(self, attempt: u32, clock: &mut Clock) -> Duration {
        let ceiling = self.first.saturating_mul(1 << attempt.min(20)).min(self.longest);
        ceiling - clock.up_to(ceiling / 2)
    }
}

/// How long after its moment a job may still be waiting for its turn.
const JUST_DUE: Duration = secs(1);

/// A recurring piece of work, of which at most one run is under way.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// No time means at once.
    due: Option<Instant>,
    running_since: Option<Instant>,
    /// Set when the present run began too early to serve a call to `hurry`.
    rerun_within: Option<Duration>,
    attempts: u32,
}

impl Job {
    /// Marks the job as running, if it is idle and due.
    pub fn start(&mut self, clock: &mut Clock) -> bool {
        let start = self.is_due(clock);
        if start {
            self.running_since = Some(clock.now);
        }
        start
    }

    pub fn is_due(&self, clock: &mut Clock) -> bool {
        !self.is_running() && self.due.is_none_or(|due| clock.reached(due))
    }

    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    pub fn has_run_for(&self, span: Duration, clock: &mut Clock) -> bool {
        self.running_since.is_some_and(|since| clock.reached(since + span))
    }

    /// Ends a run that went well, and sets the next.
    pub fn finish(&mut self, next_in: Duration, clock: &mut Clock) {
        self.attempts = 0;
        self.rest(Some(next_in), clock);
    }

    /// Ends a run that went well, and sets no next one, so that `hurry_within` draws afresh. The
    /// job counts as due until then, so start it only when there is work.
    pub fn finish_unscheduled(&mut self, clock: &mut Clock) {
        self.attempts = 0;
        self.rest(None, clock);
    }

    /// Ends a run that must be tried again, later each time.
    pub fn retry(&mut self, backoff: Backoff, splay: Duration, clock: &mut Clock) {
        let delay = backoff.delay(self.attempts, clock) + clock.up_to(splay);
        self.attempts = self.attempts.saturating_add(1);
        self.rest(Some(delay), clock);
    }

    fn rest(&mut self, delay: Option<Duration>, clock: &mut Clock) {
        self.running_since = None;
        self.due = delay.map(|delay| clock.now + delay);
        if let Some(splay) = self.rerun_within.take() {
            self.hurry_within(splay, clock);
        }
    }

    /// Has a run begin now, or as soon as the present one ends.
    pub fn hurry(&mut self, clock: &mut Clock) {
        self.hurry_within(Duration::ZERO, clock);
    }

    /// Has a run begin at a random moment within `splay`, and forgets earlier failures. A moment
    /// in that span, or one that has just come, stands. So repeated calls neither starve the job
    /// nor bunch a fleet.
    pub fn hurry_within(&mut self, splay: Duration, clock: &mut Clock) {
        self.attempts = 0;
        let stands = |due| clock.now <= due + JUST_DUE && due <= clock.now + splay;
        if self.is_running() {
            self.rerun_within = Some(splay);
        } else if !self.due.is_some_and(stands) {
            self.due = Some(clock.now + clock.up_to(splay));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prop_assert, proptest};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn backoff_stays_in_bounds_for_ever(seed: u64, attempt: u32) {
            let backoff = Backoff { first: millis(100), longest: secs(8) };
            let mut rng = Rng::with_seed(seed);
            let delay = backoff.delay(attempt, &mut Clock::new(Instant::now(), &mut rng));
            prop_assert!((millis(50)..=secs(8)).contains(&delay));
        }
    }

    #[test]
    fn a_job_hurried_on_every_turn_still_runs_within_the_splay() {
        let (mut rng, began) = (Rng::with_seed(1), Instant::now());
        let mut job = Job::default();
        let mut turn = |now| {
            let clock = &mut Clock::new(now, &mut rng);
            job.hurry_within(secs(10), clock);
            (job.start(clock), clock.alarm())
        };
        let (started, alarm) = turn(began);
        assert!(!started && alarm.unwrap() <= began + secs(10));
        assert_eq!(turn(alarm.unwrap() + millis(2)), (true, None));
    }

    #[test]
    fn a_job_that_was_due_long_ago_is_splayed_afresh() {
        let (mut rng, began) = (Rng::with_seed(1), Instant::now());
        let mut job = Job::default();
        job.hurry(&mut Clock::new(began, &mut rng));
        let clock = &mut Clock::new(began + secs(5), &mut rng);
        job.hurry_within(secs(10), clock);
        assert!(!job.start(clock));
    }

    #[test]
    fn a_job_hurried_while_it_runs_goes_again_at_once() {
        let mut rng = Rng::with_seed(1);
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        let mut job = Job::default();
        assert!(job.start(clock));
        job.hurry(clock);
        assert!(!job.start(clock));
        job.finish(secs(60), clock);
        assert!(job.start(clock));
        job.finish(secs(60), clock);
        assert!(!job.start(clock));
        assert_eq!(clock.alarm(), Some(clock.now + secs(60)));
    }
}
