//! The size and the pace of a scenario.
//!
//! The clients of one round share an election, so a figure needs many rounds. They would also share
//! the phase of their timers, so the waits and the starts are drawn at random over a timer's period.

use std::fs::File;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::client::Contender;

#[derive(Clone, Copy)]
pub struct Plan {
    pub is_short: bool,
    pub rounds: usize,
    /// How many clients of each kind a round has. Real hosts do not share their processors, so few
    /// may recover at once. Nomad's own recoveries are far apart and vary more, so it can have more.
    pub with_rejoin: usize,
    pub alone: usize,
}

impl Plan {
    /// One trial. It leaves out Nomad alone, which takes most of a minute to recover.
    pub const SHORT: Self = Self { is_short: true, rounds: 1, with_rejoin: 1, alone: 0 };

    pub const fn full(rounds: usize, with_rejoin: usize, alone: usize) -> Self {
        Self { is_short: false, rounds, with_rejoin, alone }
    }

    pub fn or_short(self, is_short: bool) -> Self {
        if is_short { Self::SHORT } else { self }
    }

    /// One for each client, in a random order.
    pub fn contenders(&self) -> Vec<Contender> {
        let mut all = vec![Contender::Rejoin; self.with_rejoin];
        all.extend(vec![Contender::AutoJoin; self.alone]);
        fastrand::shuffle(&mut all);
        all
    }

    /// A span that is part of the scenario, in seconds for each form.
    pub fn span(&self, full: u64, short: u64) -> Duration {
        Duration::from_secs(if self.is_short { short } else { full })
    }

    /// The same, with the full form's span drawn from a range.
    pub fn random_span(&self, full: Range<u64>, short: u64) -> Duration {
        let drawn = Duration::from_millis(fastrand::u64(1000 * full.start..1000 * full.end));
        if self.is_short { Duration::from_secs(short) } else { drawn }
    }

    /// Works on the items in a random order, each at a random moment in its own share of `period`
    /// seconds. Timers that the work starts are then as spread as in a fleet.
    pub fn stagger<'a, T, R>(
        &self,
        period: u64,
        items: &'a [T],
        mut work: impl FnMut(&'a T) -> R,
    ) -> Vec<R> {
        let mut order: Vec<&T> = items.iter().collect();
        fastrand::shuffle(&mut order);
        let (start, share) = (Instant::now(), self.span(period, 0) / items.len() as u32);
        let in_its_share = |(place, item)| {
            let due = start + share.mul_f64(place as f64 + fastrand::f64());
            sleep(due.saturating_duration_since(Instant::now()));
            work(item)
        };
        order.into_iter().enumerate().map(in_its_share).collect()
    }

    /// Gives a new leader and its first clients the processors to themselves.
    pub fn keep_quiet(&self) {
        sleep(self.span(3, 0));
    }

    /// Keeps the other scenarios from starting agents meanwhile. Their labs share no folder, but
    /// all of them can lock this program's file.
    pub fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        let program = File::open(std::env::current_exe().unwrap()).unwrap();
        if !self.is_short {
            program.lock().unwrap();
        }
        work()
    }
}
