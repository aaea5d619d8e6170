//! The operator's `restart` command, which every kind of agent reads and runs in the same way.

use std::time::Duration;

use super::Context;
use crate::config::{ConfigError, Section, values};
use crate::engine::{Attempt, Budget, BudgetFile, Mode, RESTART_TIMEOUT};
use crate::model::time::secs;
use crate::model::{Problem, Reason, Warning, WarningReason};
use crate::system::command::Command;
use crate::telemetry::Metrics;

#[derive(Clone, Debug, PartialEq)]
pub struct RestartSettings {
    pub command: Option<Command>,
    min_interval: Duration,
}

impl RestartSettings {
    pub fn read(section: &Section) -> Result<Self, ConfigError> {
        let command = section.get("restart", values::command(section.folder()))?;
        let min_interval = section.get("restart_min_interval", values::disruption_interval)?;
        Ok(Self { command, min_interval: min_interval.unwrap_or(secs(30 * 60)) })
    }

    /// It may block.
    pub fn warning(&self) -> Option<Warning> {
        let program = self.command.as_ref().filter(|command| !command.exists())?;
        let message = format!("the restart program {program} is missing");
        Some(Warning::new(WarningReason::CannotRestart, message))
    }
}

pub struct Restarter {
    command: Option<Command>,
    file: BudgetFile,
    metrics: Metrics,
    /// As it was when the target started.
    pub budget: Budget,
}

impl Restarter {
    /// `name` is that of its state file. It may block.
    pub fn new(settings: &RestartSettings, name: &str, context: &Context) -> Self {
        // A pass that only looks runs nothing, but says what the daemon would do.
        let is_allowed = settings.command.is_some() && !matches!(context.mode, Mode::Once { .. });
        let (file, command) = (BudgetFile::new(&context.state_dir, name), settings.command.clone());
        let budget = file.load(is_allowed.then_some(settings.min_interval));
        Self { command, file, budget, metrics: context.carryover.metrics.clone() }
    }

    /// `agent` is the agent's name in the log. If `prepare` fails, the command does not run.
    pub async fn run(
        &self,
        agent: &str,
        prepare: impl Future<Output = Result<(), Problem>>,
    ) -> Attempt {
        let restart = async {
            let unset = || Problem::new(Reason::ReloadFailed, "restart is not set");
            let command = prepare.await.and(self.command.as_ref().ok_or_else(unset))?;
            tracing::warn!("restarting {agent} with {command}");
            let outcome =
                command.try_run(RESTART_TIMEOUT, Reason::ReloadFailed, str::to_owned).await;
            self.metrics.restart(outcome == Ok(Ok(())));
            Ok(outcome?.map_or_else(Attempt::Failed, |()| Attempt::Done))
        };
        self.file.spend(async { restart.await.unwrap_or_else(Attempt::NotStarted) }).await
    }
}
