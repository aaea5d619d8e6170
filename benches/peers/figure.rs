//! One line of results.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub measure: String,
    /// Others are compared with the contender named "rejoin".
    pub contender: String,
    pub unit: String,
    pub samples: Vec<f64>,
}

impl Row {
    pub fn new(measure: &str, contender: &str, unit: &str, mut samples: Vec<f64>) -> Self {
        assert!(!samples.is_empty(), "{measure} has no sample for {contender}");
        samples.sort_by(f64::total_cmp);
        Self { measure: measure.into(), contender: contender.into(), unit: unit.into(), samples }
    }

    pub fn quantile(&self, fraction: f64) -> f64 {
        let place = fraction * (self.samples.len() - 1) as f64;
        (self.samples[place.floor() as usize] + self.samples[place.ceil() as usize]) / 2.0
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}
