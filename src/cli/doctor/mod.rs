//! `rejoin doctor`

mod registration;
mod row;
mod sandbox;
mod target;

use std::iter::repeat;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::time::{sleep, timeout, timeout_at};

use self::row::{Grade, Row, WIDTH, wrapped};
use self::target::TargetReport;
use super::{Failure, output, pass, status};
use crate::daemon::{Config, Flags};
use crate::engine::{Finding, Mode};
use crate::model::time::millis;
use crate::system::files::off_thread;

/// Just over the time-outs for Consul and the agent. Inspection and exit fit in the rest of 10 s.
const TIMEOUT: Duration = millis(5300);
/// The daemon gets this long to notice a recovery that the pass has already seen.
const CATCH_UP: Duration = millis(1500);

#[derive(Serialize)]
struct Report {
    links: Vec<Row>,
    targets: Vec<TargetReport>,
}

pub async fn run(flags: &Flags, as_json: bool) -> Result<(), Failure> {
    let deadline = Instant::now() + TIMEOUT;
    let config = match Config::load(flags).await.and_then(Config::with_targets) {
        Ok(config) => config,
        Err(error) => {
            let hint = Some("Correct the config, and check it with `rejoin validate`.".to_owned());
            let row = Row {
                result: Grade::Failed,
                hint,
                ..Row::new("config", Finding::Ok(error.to_string()))
            };
            Report { links: vec![row], targets: Vec::new() }.print(as_json);
            return Err(error.into());
        }
    };
    let (passed, daemon, registration) = tokio::join!(
        pass::run(&config, Mode::Inspect { deadline }),
        status::ask(config.listen),
        registration::row(&config)
    );
    let (status, inspections) = passed?;
    let mut daemon = daemon.map(|(status, _)| status);
    let catches_up_by = deadline.min(Instant::now() + CATCH_UP);
    while daemon.as_ref().is_ok_and(|it| target::knows_worse(it, &status))
        && Instant::now() < catches_up_by
    {
        sleep(millis(100)).await;
        if let Ok(Ok((newer, _))) =
            timeout_at(catches_up_by.into(), status::ask(config.listen)).await
        {
            daemon = Ok(newer);
        }
    }
    let (configured, folder, is_running) =
        (config.targets.clone(), config.state_dir.clone(), daemon.is_ok());
    let look = move || {
        Vec::from_iter(
            configured.iter().map(|it| is_running.then(|| sandbox::hidden_file(it, &folder))?),
        )
    };
    let hidden_files = timeout(millis(300), off_thread(look)).await.unwrap_or_default();
    let targets = status
        .targets
        .into_iter()
        .zip(inspections)
        .zip(hidden_files.into_iter().chain(repeat(None)));
    let report = Report {
        links: [config_row(&config)].into_iter().chain(registration).collect(),
        targets: targets
            .map(|((status, found), hidden)| {
                TargetReport::new(status, found.diagnostics, &daemon, hidden)
            })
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
            true if config.consul_agent.is_absent => Finding::Ok(format!(
                "{} is valid; [consul_agent] is idle, because this host has no Consul agent",
                config.origin
            )),
            true => Finding::Ok(format!("{} is valid", config.origin)),
            false => Finding::warning(
                config.warnings.join("; "),
                "Correct the config, unless this is intended.",
            ),
        },
    )
}

impl Report {
    fn print(&self, as_json: bool) {
        if as_json {
            return output::json(self);
        }
        self.links.iter().for_each(Row::print);
        for TargetReport { status, links } in &self.targets {
            output::say("");
            let cause = status.problems.first().map(ToString::to_string).unwrap_or_default();
            let indent = status.name.len() + status.state.name().len() + ":  ".len();
            let mut lines = wrapped(&cause, WIDTH - indent).into_iter().filter(|it| !it.is_empty());
            output::headline(status, lines.next().map(|it| format!(" {it}")).unwrap_or_default());
            lines.for_each(|line| output::say(format_args!("{:indent$}{line}", "")));
            links.iter().for_each(Row::print);
        }
    }
}
