//! One sample for each trial, kept by round and by contender.

use super::client::Contender;
use crate::figure::{Figure, Row, Summary};

#[derive(Default)]
pub struct Samples(Vec<(Contender, usize, f64)>);

impl Samples {
    pub fn add(&mut self, contender: Contender, round: usize, value: impl Into<f64>) {
        self.0.push((contender, round, value.into()));
    }

    pub fn add_to_last(&mut self, value: f64) {
        self.0.last_mut().unwrap().2 += value;
    }

    pub fn of(&self, contender: Contender) -> Vec<f64> {
        self.rounds(contender).concat()
    }

    pub fn total(&self, contender: Contender) -> f64 {
        self.of(contender).iter().sum()
    }

    pub fn rounds(&self, contender: Contender) -> Vec<Vec<f64>> {
        let own: Vec<_> = self.0.iter().filter(|(whose, ..)| *whose == contender).collect();
        let rounds = own.chunk_by(|one, other| one.1 == other.1);
        rounds.map(|round| round.iter().map(|(.., value)| *value).collect()).collect()
    }

    /// A column for each contender, with `prefix` before its name.
    pub fn figures(&self, row: &Row, prefix: &str, summary: Summary) -> Vec<Figure> {
        let figure = |who: Contender| {
            row.figure(&format!("{prefix}{}", who.name()), summary.clone(), self.rounds(who))
        };
        Contender::BOTH.into_iter().filter(|who| !self.of(*who).is_empty()).map(figure).collect()
    }
}
