//! This run beside the one before it.

use super::estimate::Estimate;
use super::{markdown, number, tables, with_interval};
use crate::figure::{Figure, Summary};

/// Each pair has a figure of this run, and the same figure of the last.
pub fn comparison(pairs: &[(Figure, Figure)]) -> String {
    if pairs.is_empty() {
        return String::new();
    }
    let mut lines = vec![["Figure", "This run", "The last run", "Agree"].map(String::from).into()];
    let mut verdicts = Vec::new();
    for (new, old) in pairs {
        let name = format!("{}: {}", new.row, new.column);
        let (unit, percentiles) = match &new.summary {
            Summary::Median(unit) => (unit.as_str(), &[(50.0, "")][..]),
            Summary::Times { .. } => (" s", &[(50.0, ", median"), (90.0, ", 90th percentile")][..]),
            Summary::Share | Summary::Total => {
                lines.push(vec![name, tables::summary(new), tables::summary(old), String::new()]);
                continue;
            }
        };
        for (percent, which) in percentiles {
            let [new, old] = [new, old].map(|it| Estimate::of_percentile(&it.rounds, *percent));
            let show = |estimate| with_interval(estimate, |value| number(value, 3)) + unit;
            let agrees = new.agrees_with(&old);
            let verdict = agrees.map_or("", |agrees| if agrees { "yes" } else { "NO" });
            lines.push(vec![format!("{name}{which}"), show(&new), show(&old), verdict.into()]);
            verdicts.extend(agrees);
        }
    }
    format!(
        "## Compared with the last run\n\n{}\n\
        Of the {} figures with an interval in both runs, {} agree: their intervals overlap.\n\n",
        markdown(&lines),
        verdicts.len(),
        verdicts.iter().filter(|agrees| **agrees).count()
    )
}
