//! One figure for each trial, and the rows that they make.

use super::client::Contender;
use crate::row::Row;

#[derive(Default)]
pub struct Samples(Vec<(Contender, f64)>);

impl Samples {
    pub fn add(&mut self, contender: Contender, value: impl Into<f64>) {
        self.0.push((contender, value.into()));
    }

    pub fn add_to_last(&mut self, value: f64) {
        self.0.last_mut().unwrap().1 += value;
    }

    pub fn of(&self, contender: Contender) -> Vec<f64> {
        self.0.iter().filter(|(whose, _)| *whose == contender).map(|(_, value)| *value).collect()
    }

    pub fn total(&self, contender: Contender) -> f64 {
        self.of(contender).iter().sum()
    }

    pub fn seconds(&self, measure: &str) -> Vec<Row> {
        let row = |who: Contender| Row::new(measure, who.name(), "s", self.of(who));
        self.contenders().map(row).collect()
    }

    pub fn totals(&self, measure: &str) -> Vec<Row> {
        let row = |who: Contender| {
            let unit = format!("in {} trials", self.of(who).len());
            Row::new(measure, who.name(), &unit, vec![self.total(who)])
        };
        self.contenders().map(row).collect()
    }

    fn contenders(&self) -> impl Iterator<Item = Contender> {
        Contender::BOTH.into_iter().filter(|who| !self.of(*who).is_empty())
    }
}
