//! The results as the tables of `docs/performance.md`, beside the last run's, and as a plot.

mod comparison;
mod estimate;
mod plot;
mod tables;

pub use comparison::comparison;
pub use plot::plot;
pub use tables::tables;

use self::estimate::Estimate;

/// Three significant digits, and at most `decimals` after the point.
fn number(value: f64, decimals: u8) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, decimals.into());
    let text = format!("{value:.*}", decimals as usize);
    if value < 1000.0 { text } else { with_commas(value.round() as usize) }
}

pub fn with_commas(whole: usize) -> String {
    match whole {
        ..1000 => whole.to_string(),
        _ => format!("{},{:03}", with_commas(whole / 1000), whole % 1000),
    }
}

fn with_interval(estimate: &Estimate, show: impl Fn(f64) -> String) -> String {
    match estimate.interval {
        Some((low, high)) => format!("{} ({}–{})", show(estimate.value), show(low), show(high)),
        None => show(estimate.value),
    }
}

/// The first line is the header.
fn markdown(lines: &[Vec<String>]) -> String {
    let mut text: Vec<_> =
        lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    text.insert(1, format!("{}|\n", "|---".repeat(lines[0].len())));
    text.concat()
}
