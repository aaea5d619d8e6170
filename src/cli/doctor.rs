//! `rejoin doctor`

use std::time::{Duration, Instant};

use serde::Serialize;

use super::output::{
    Colour, {self},
};
use super::{Failure, pass, status};
use crate::daemon::{Config, Flags};
use crate::engine::{Diagnostic, Finding, Mode};
use crate::model::time::millis;
use crate::model::{Problem, Reason, Status, TargetStatus};

/// Just over the time-outs for Consul and the agent. Inspection and exit fit in the rest of 10 s.
const TIMEOUT: Duration = millis(5300);

/// Problems that show only to a process that acts, or that has watched for a while.
const KNOWN_ONLY_TO_THE_DAEMON: &[Reason] = &[
    Reason::CheckFailed,
    Reason::WriteFailed,
    Reason::RestartNeeded,
    Reason::ReloadFailed,
    Reason::TokenRejected,
    Reason::WrongCluster,
];

#[derive(Serialize)]
struct Report {
    links: Vec<Row>,
    targets: Vec<TargetReport>,
}

#[derive(Serialize)]
struct TargetReport {
    #[serde(flatten)]
    status: TargetStatus,
    links: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Grade {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    result: Grade,
    reason: Option<Reason>,
    evidence: String,
    detail: Option<String>,
    hint: Option<String>,
}

pub async fn run(flags: &Flags, as_json: bool) -> Result<(), Failure> {
    let deadline = Instant::now() + TIMEOUT;
    let config = match Config::load(flags).await.and_then(Config::with_targets) {
        Ok(config) => config,
        Err(error) => {
            let hint = Some("Correct it, and check with `rejoin validate`.".to_owned());
            let row = Row {
                result: Grade::Failed,
                hint,
                ..Row::new("config", Finding::Ok(error.to_string()))
            };
            Report { links: vec![row], targets: Vec::new() }.print(as_json);
            return Err(error.into());
        }
    };
    let (passed, daemon) =
        tokio::join!(pass::run(&config, Mode::Inspect { deadline }), status::ask(config.listen));
    let (status, inspections) = passed?;
    let daemon = daemon.map(|(status, _)| status);
    let targets = status.targets.into_iter().zip(inspections);
    let report = Report {
        links: vec![config_row(&config)],
        targets: targets
            .map(|(status, found)| TargetReport::new(status, found.diagnostics, &daemon))
            .collect(),
    };
    report.print(as_json);
    let is_fine = |target: &TargetReport| {
        target.status.state.is_ready() && target.links.iter().all(|row| row.result != Grade::Failed)
    };
    if report.targets.iter().all(is_fine) { Ok(()) } else { Err(Failure::NotReady) }
}

fn config_row(config: &Config) -> Row {
    Row::new(
        "config",
        match config.warnings.is_empty() {
            true => Finding::Ok(format!("{} is valid", config.origin)),
            false => {
                Finding::warning(config.warnings.join("; "), "Correct it, unless that is meant.")
            }
        },
    )
}

impl TargetReport {
    fn new(
        mut status: TargetStatus,
        links: Vec<Diagnostic>,
        daemon: &Result<Status, String>,
    ) -> Self {
        let running =
            daemon.iter().flat_map(|all| &all.targets).find(|one| one.name == status.name);
        let remembered = running.into_iter().flat_map(|running| &running.problems);
        let remembered =
            remembered.filter(|problem| KNOWN_ONLY_TO_THE_DAEMON.contains(&problem.reason));
        for problem in remembered {
            status.add(problem.clone());
        }
        let mut rows: Vec<Row> =
            links.into_iter().map(|link| Row::of(link, &status.problems)).collect();
        let paused = status.problems.iter().find(|problem| problem.reason == Reason::Paused);
        let finding = match (paused, daemon) {
            (Some(paused), _) => Finding::warning("this target is paused", &paused.hint),
            (None, Ok(Status { config_error: Some(error), .. })) => {
                Finding::warning(format!("it refused its last reload: {error}"), "Reload it again.")
            }
            (None, Ok(_)) if running.is_some() => Finding::Ok("it is running".into()),
            (None, Ok(_)) => Finding::warning("it runs without this target", "Reload it."),
            (None, Err(why)) => Finding::warning(why, "Start it: systemctl start rejoin"),
        };
        rows.push(Row::new("daemon", finding));
        Self { status, links: rows }
    }
}

impl Row {
    fn of(link: Diagnostic, problems: &[Problem]) -> Self {
        let problem = problems.iter().find(|problem| link.reasons.contains(&problem.reason));
        Self::new(
            link.name,
            match (link.finding, problem) {
                (own @ Finding::Failed(_), _) | (own, None) => own,
                (_, Some(problem)) => Finding::Failed(problem.clone()),
            },
        )
    }

    fn new(name: &'static str, finding: Finding) -> Self {
        let row = |result, evidence, hint| Self {
            name,
            result,
            reason: None,
            evidence,
            detail: None,
            hint,
        };
        match finding {
            Finding::Ok(evidence) => row(Grade::Ok, evidence, None),
            Finding::Skipped => row(Grade::Skipped, String::new(), None),
            Finding::Warning { evidence, hint } => row(Grade::Warning, evidence, Some(hint)),
            Finding::Failed(Problem { reason, message, hint, detail }) => {
                Self { reason: Some(reason), detail, ..row(Grade::Failed, message, Some(hint)) }
            }
        }
    }

    fn print(&self) {
        let (word, colour) = match self.result {
            Grade::Ok => ("ok     ", Colour::Green),
            Grade::Warning => ("warning", Colour::Yellow),
            Grade::Failed => ("failed ", Colour::Red),
            Grade::Skipped => ("skipped", Colour::Dim),
        };
        let reason = self.reason.map(|reason| format!("{reason}: ")).unwrap_or_default();
        let rest = format!("  {:<15} {reason}{}", self.name, self.evidence);
        output::say_coloured("", word, colour, rest.trim_end());
        for (label, text) in [("detail", &self.detail), ("next", &self.hint)] {
            text.iter().for_each(|text| output::say(format_args!("{:25}{label}: {text}", "")));
        }
    }
}

impl Report {
    fn print(&self, as_json: bool) {
        if as_json {
            return output::json(self);
        }
        self.links.iter().for_each(Row::print);
        for TargetReport { status, links } in &self.targets {
            output::say("");
            output::headline(
                status,
                status.problems.first().map(|first| format!(" {first}")).unwrap_or_default(),
            );
            links.iter().for_each(Row::print);
        }
    }
}
