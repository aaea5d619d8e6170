//! The tables, as they are published.

use super::estimate::{Estimate, percentile};
use super::{markdown, number, with_interval};
use crate::figure::{Figure, Summary, Table};

/// Its heading in `docs/performance.md`, and the name of its first column.
fn titles(table: Table) -> (&'static str, &'static str) {
    match table {
        Table::OneServerFails => ("One server fails", "Server in use"),
        Table::ServersReplaced => ("All servers are replaced", "Old servers"),
        Table::Leader => ("What a leader takes", "RPC"),
        Table::Dropped => ("A host that the cluster has dropped", "Fault"),
        Table::Latency => ("From the catalog to the file", "Instances"),
        Table::Footprint => ("Footprint", "Process"),
        Table::Swarm => ("Swarm", "Measure"),
        Table::Fleet => ("A fleet", "Measure"),
    }
}

pub fn tables(figures: &[Figure]) -> String {
    let mut tables: Vec<Table> = figures.iter().map(|figure| figure.table).collect();
    tables.sort();
    tables.dedup();
    let text = |table: Table| {
        let own: Vec<_> = figures.iter().filter(|figure| figure.table == table).collect();
        let (heading, first_column) = titles(table);
        format!("## {heading}\n\n{}\n{}", grid(first_column, &own), sizes(&own).unwrap_or_default())
    };
    tables.into_iter().map(text).collect()
}

/// Rows and columns come in the order in which they were measured.
fn grid(first_column: &str, figures: &[&Figure]) -> String {
    let columns = distinct(figures.iter().map(|figure| figure.column.as_str()));
    let header = [first_column].into_iter().chain(columns.iter().copied()).map(str::to_owned);
    let mut lines = vec![header.collect()];
    for row in distinct(figures.iter().map(|figure| figure.row.as_str())) {
        let cell = |column: &&str| {
            let inside = figures.iter().filter(|it| it.row == row && it.column == *column);
            inside.map(|figure| summary(figure)).collect::<Vec<_>>().join(", ")
        };
        lines.push([row.to_owned()].into_iter().chain(columns.iter().map(cell)).collect());
    }
    markdown(&lines)
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for name in names {
        if !seen.contains(&name) {
            seen.push(name);
        }
    }
    seen
}

pub fn summary(figure: &Figure) -> String {
    let samples = figure.samples();
    let total: f64 = samples.iter().sum();
    match &figure.summary {
        Summary::Median(unit) => format!("{}{unit}", number(percentile(samples, 50.0), 3)),
        Summary::Times { limit: Some(limit) } if samples.iter().all(|it| it >= limit) => {
            format!("None in {limit} s")
        }
        Summary::Times { limit } => {
            let show = |seconds| match limit {
                Some(limit) if seconds >= *limit => format!("over {limit}"),
                _ => number(seconds, 2),
            };
            let estimate = |percent| Estimate::of_percentile(&figure.rounds, percent);
            [50.0, 90.0].map(|percent| with_interval(&estimate(percent), show)).join(", ")
        }
        Summary::Share => format!("{total}/{}", samples.len()),
        Summary::Total => total.to_string(),
    }
}

/// How much the table's times rest on.
fn sizes(figures: &[&Figure]) -> Option<String> {
    let timed = || figures.iter().filter(|it| matches!(it.summary, Summary::Times { .. }));
    let range = |size: fn(&&Figure) -> usize| {
        let (least, most) = (timed().map(size).min()?, timed().map(size).max()?);
        Some(if least == most { least.to_string() } else { format!("{least} to {most}") })
    };
    let (trials, rounds) = (range(|it| it.samples().len())?, range(|it| it.rounds.len())?);
    Some(format!("Trials in each cell: {trials}. Rounds: {rounds}.\n\n"))
}
