//! The runbook and the metrics reference keep up with the code and the rules.

use std::collections::BTreeSet;

use rejoin::model::{Reason, WarningReason};

use super::{RULES, every_metric};
use crate::lab::{lab, shipped};
use crate::nomad::AGENTS;

#[test]
fn the_runbook_has_a_section_for_every_reason_and_warning() {
    let runbook = shipped("docs/runbook.md");
    let warnings = WarningReason::ALL.iter().map(|reason| reason.name());
    for reason in Reason::ALL.iter().map(|reason| reason.name()).chain(warnings) {
        let heading = format!("\n### {reason}\n");
        assert!(runbook.contains(&heading), "the runbook has no section for {reason}");
    }
}

#[test]
fn every_alert_is_described_and_tested_and_links_to_its_section() {
    let (rules, runbook) = (shipped(RULES), shipped("docs/runbook.md"));
    let unit_tests = shipped("deploy/prometheus/rejoin.rules.test.yml");
    let alerts: Vec<_> = rules.split("- alert: ").skip(1).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        let name = alert.lines().next().unwrap();
        let link = format!("runbook_url: docs/runbook.md#{}\n", name.to_lowercase());
        for field in [" for: ", " severity: ", " summary: ", " description: ", &link] {
            assert!(alert.contains(field), "{name} lacks {field:?}");
        }
        assert!(runbook.contains(&format!("\n### {name}\n")), "the runbook lacks {name}");
        assert!(unit_tests.contains(&format!("alertname={name:?}")), "{name} has no unit test");
    }
}

#[test]
fn the_reference_lists_exactly_the_metrics_that_are_served() {
    lab(AGENTS, |lab| {
        let metrics = every_metric(lab);
        let served: BTreeSet<_> = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
            .collect();
        let page = shipped("docs/monitoring.md");
        let (_, reference) = page.split_once("\n## Metrics\n").unwrap();
        let rows = reference.lines().take_while(|line| !line.starts_with("## "));
        let listed: BTreeSet<_> = rows
            .filter_map(|row| {
                let (name, rest) = row.strip_prefix("| `")?.split_once("` | ")?;
                Some((name, rest.split_once(' ')?.0))
            })
            .collect();
        assert_eq!(listed, served);
    });
}
