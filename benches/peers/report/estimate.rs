//! A percentile, and how far it can be trusted.

use fastrand::Rng;

/// Fewer rounds than this say too little about how rounds differ.
const LEAST_ROUNDS: usize = 5;
const RESAMPLES: usize = 2000;

/// By nearest rank, so it is always one of the samples.
pub fn percentile(mut samples: Vec<f64>, percent: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(percent * samples.len() as f64 / 100.0).ceil() as usize - 1]
}

pub struct Estimate {
    pub value: f64,
    /// The 95% bootstrap interval.
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    /// It resamples whole rounds, so trials that share a round do not narrow the interval.
    pub fn of_percentile(rounds: &[Vec<f64>], percent: f64) -> Self {
        // The same samples always give the same report.
        let mut rng = Rng::with_seed(0);
        let resample = |_| {
            let drawn = rounds.iter().flat_map(|_| &rounds[rng.usize(..rounds.len())]);
            percentile(drawn.copied().collect(), percent)
        };
        let interval = (rounds.len() >= LEAST_ROUNDS).then(|| {
            let values: Vec<f64> = (0..RESAMPLES).map(resample).collect();
            (percentile(values.clone(), 2.5), percentile(values, 97.5))
        });
        Self { value: percentile(rounds.concat(), percent), interval }
    }

    /// Whether the intervals overlap, if both have one.
    pub fn agrees_with(&self, other: &Self) -> Option<bool> {
        let (one, other) = self.interval.zip(other.interval)?;
        Some(one.0 <= other.1 && other.0 <= one.1)
    }
}
