//! One measured thing, and its place in the report.

use serde::{Deserialize, Serialize};

/// In the order of `docs/performance.md`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Table {
    OneServerFails,
    ServersReplaced,
    Leader,
    Dropped,
    Latency,
    Footprint,
    Swarm,
    Fleet,
}

/// What the report makes of the samples.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Summary {
    /// With its unit.
    Median(String),
    /// The median and the 90th percentile, in seconds. A trial that was given up counts as `limit`.
    Times {
        limit: Option<f64>,
    },
    /// How many of the trials gave 1.
    Share,
    Total,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Figure {
    pub table: Table,
    pub row: String,
    pub column: String,
    pub summary: Summary,
    /// The samples of one round may depend on each other. Different rounds do not.
    pub rounds: Vec<Vec<f64>>,
}

pub struct Row {
    table: Table,
    name: String,
}

impl Table {
    pub fn row(self, name: impl Into<String>) -> Row {
        Row { table: self, name: name.into() }
    }
}

impl Row {
    pub fn figure(&self, column: &str, summary: Summary, rounds: Vec<Vec<f64>>) -> Figure {
        let is_measured = !rounds.is_empty() && rounds.iter().all(|round| !round.is_empty());
        assert!(is_measured, "{} has no sample for {column}", self.name);
        Figure { table: self.table, row: self.name.clone(), column: column.into(), summary, rounds }
    }

    /// Of samples that are independent of each other.
    pub fn median(&self, column: &str, unit: &str, samples: &[f64]) -> Figure {
        let rounds = samples.iter().map(|sample| vec![*sample]).collect();
        self.figure(column, Summary::Median(unit.into()), rounds)
    }
}

impl Figure {
    pub fn samples(&self) -> Vec<f64> {
        self.rounds.concat()
    }

    pub fn is_in_row_of(&self, other: &Self) -> bool {
        self.table == other.table && self.row == other.row
    }

    pub fn measures_the_same_as(&self, other: &Self) -> bool {
        self.is_in_row_of(other) && self.column == other.column && self.summary == other.summary
    }
}
