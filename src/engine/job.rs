//! Schedules a recurring action, of which at most one run is under way.

use std::mem;
use std::time::{Duration, Instant};

use crate::model::time::{Backoff, Clock, secs};

/// How long after its moment a job may still be waiting for its turn.
const JUST_DUE: Duration = secs(1);

#[derive(Clone, Debug, Default)]
pub struct Job {
    state: JobState,
    failures: u32,
}

#[derive(Clone, Copy, Debug, Default)]
enum JobState {
    /// Due at once. Ends with `start`, or when `run_within` gives it a time.
    #[default]
    Unscheduled,
    /// Ends with `start`, once the time has come.
    Scheduled(Instant),
    /// Ends with `finish` or `retry`.
    Running {
        since: Instant,
        /// Set when a new run was asked for after this one began.
        rerun_within: Option<Duration>,
    },
}

impl Job {
    pub fn is_due(&self, clock: &mut Clock) -> bool {
        match self.state {
            JobState::Unscheduled => true,
            JobState::Scheduled(due) => clock.reached(due),
            JobState::Running { .. } => false,
        }
    }

    pub fn start(&mut self, clock: &Clock) {
        self.state = JobState::Running { since: clock.now, rerun_within: None };
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running { .. })
    }

    /// When the run that is under way began.
    pub fn started_at(&self) -> Option<Instant> {
        let JobState::Running { since, .. } = self.state else { return None };
        Some(since)
    }

    pub fn has_run_for(&self, span: Duration, clock: &mut Clock) -> bool {
        matches!(self.state, JobState::Running { since, .. } if clock.reached(since + span))
    }

    /// Ends a run that went well, and sets the next.
    pub fn finish(&mut self, next_in: Duration, clock: &mut Clock) {
        self.failures = 0;
        self.end_run(JobState::Scheduled(clock.now + next_in), clock);
    }

    /// Ends a run that went well, and sets no next one, so that `run_within` draws a new delay. The
    /// job counts as due until then, so start it only when there is work.
    pub fn finish_unscheduled(&mut self, clock: &mut Clock) {
        self.failures = 0;
        self.end_run(JobState::Unscheduled, clock);
    }

    /// Ends a run that must be tried again, later each time.
    pub fn retry(&mut self, backoff: Backoff, splay: Duration, clock: &mut Clock) {
        let delay = backoff.delay(self.failures, clock) + clock.up_to(splay);
        self.failures = self.failures.saturating_add(1);
        self.end_run(JobState::Scheduled(clock.now + delay), clock);
    }

    fn end_run(&mut self, next: JobState, clock: &mut Clock) {
        let ended = mem::replace(&mut self.state, next);
        if let JobState::Running { rerun_within: Some(splay), .. } = ended {
            self.run_within(splay, clock);
        }
    }

    /// Makes the job due now, or as soon as the present run ends.
    pub fn run_now(&mut self, clock: &mut Clock) {
        self.run_within(Duration::ZERO, clock);
    }

    /// Makes the job due at a random moment within `splay`, and forgets earlier failures.
    ///
    /// A caller may ask on every turn. A new draw each time would put the job off for ever, or
    /// favour early moments across a fleet, so a time that already fits is kept.
    pub fn run_within(&mut self, splay: Duration, clock: &mut Clock) {
        self.failures = 0;
        match &mut self.state {
            JobState::Running { rerun_within, .. } => {
                *rerun_within = Some(rerun_within.map_or(splay, |earlier| earlier.min(splay)));
            }
            JobState::Scheduled(due)
                if clock.now <= *due + JUST_DUE && *due <= clock.now + splay => {}
            state => *state = JobState::Scheduled(clock.now + clock.up_to(splay)),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::model::time::millis;

    fn start_if_due(job: &mut Job, clock: &mut Clock) -> bool {
        let is_due = job.is_due(clock);
        if is_due {
            job.start(clock);
        }
        is_due
    }

    #[test]
    fn a_job_brought_forward_on_every_turn_still_runs_within_the_splay() {
        let (mut rng, began) = (Rng::with_seed(1), Instant::now());
        let mut job = Job::default();
        let mut turn = |now| {
            let clock = &mut Clock::new(now, &mut rng);
            job.run_within(secs(10), clock);
            (start_if_due(&mut job, clock), clock.alarm())
        };
        let (started, alarm) = turn(began);
        assert!(!started && alarm.unwrap() <= began + secs(10));
        assert_eq!(turn(alarm.unwrap() + millis(2)), (true, None));
    }

    #[test]
    fn a_job_that_was_due_long_ago_is_splayed_afresh() {
        let (mut rng, began) = (Rng::with_seed(1), Instant::now());
        let mut job = Job::default();
        job.run_now(&mut Clock::new(began, &mut rng));
        let clock = &mut Clock::new(began + secs(5), &mut rng);
        job.run_within(secs(10), clock);
        assert!(!start_if_due(&mut job, clock));
    }

    #[test]
    fn a_splay_does_not_put_off_a_run_that_was_asked_for_at_once() {
        let mut rng = Rng::with_seed(1);
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        let mut job = Job::default();
        job.start(clock);
        job.run_now(clock);
        job.run_within(secs(60), clock);
        job.finish(secs(600), clock);
        assert!(job.is_due(clock));
    }

    #[test]
    fn a_job_asked_for_while_it_runs_goes_again_at_once() {
        let mut rng = Rng::with_seed(1);
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        let mut job = Job::default();
        assert!(start_if_due(&mut job, clock));
        job.run_now(clock);
        assert!(!start_if_due(&mut job, clock));
        job.finish(secs(60), clock);
        assert!(start_if_due(&mut job, clock));
        job.finish(secs(60), clock);
        assert!(!start_if_due(&mut job, clock));
        assert_eq!(clock.alarm(), Some(clock.now + secs(60)));
    }
}
