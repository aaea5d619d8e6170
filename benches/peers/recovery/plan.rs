//! The size and the pace of a scenario.

use std::fs::File;
use std::thread::sleep;
use std::time::Duration;

use super::client::Contender;

const TRIALS: usize = 20;
const ROUNDS: usize = 2;
const SMALL_ROUNDS: usize = 5;

#[derive(Clone, Copy)]
pub struct Plan {
    pub is_short: bool,
    pub rounds: usize,
    pub clients_per_contender: usize,
    pub contenders: &'static [Contender],
}

impl Plan {
    /// The short form leaves out Nomad alone, which takes most of a minute to recover.
    pub fn new(is_short: bool) -> Self {
        let (rounds, trials, contenders) = if is_short {
            (1, 1, &[Contender::Rejoin][..])
        } else {
            (ROUNDS, TRIALS, &Contender::BOTH[..])
        };
        Self { is_short, rounds, clients_per_contender: trials.div_ceil(rounds), contenders }
    }

    /// Real hosts do not share their processors, so few clients recover in each round.
    pub fn in_small_rounds(self) -> Self {
        match self.is_short {
            true => self,
            false => Self {
                rounds: SMALL_ROUNDS,
                clients_per_contender: TRIALS.div_ceil(SMALL_ROUNDS),
                ..self
            },
        }
    }

    pub fn with_both_contenders(self) -> Self {
        Self { contenders: &Contender::BOTH, ..self }
    }

    /// For each contender and case.
    pub fn trials(&self) -> usize {
        self.rounds * self.clients_per_contender
    }

    /// A span that is part of the scenario, in seconds for each form.
    pub fn span(&self, full: u64, short: u64) -> Duration {
        Duration::from_secs(if self.is_short { short } else { full })
    }

    /// Lets the clients' timers drift apart.
    pub fn rest(&self) {
        sleep(self.span(10, 0));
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
