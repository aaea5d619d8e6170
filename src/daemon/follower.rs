//! Follows changes to Nomad's own config files, from which ours takes its defaults.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::{Config, Flags};
use crate::agents::Target;
use crate::agents::nomad::{Defaults, Freshness};
use crate::config::Environment;
use crate::model::Reason;
use crate::model::time::secs;
use crate::system::files::off_thread;
use crate::telemetry::StatusStore;

/// A file that is rewritten in place is empty for a moment, which is valid too.
const SETTLE: Duration = secs(1);
const AGENT_IS_LOST: &[Reason] = &[Reason::AgentUnreachable, Reason::AgentDenied];
const CONSUL_IS_LOST: &[Reason] = &[Reason::ConsulUnreachable, Reason::ConsulAgentStranded];

pub struct Follower {
    /// Our config as it was loaded. An edit to it still waits for a reload.
    pub text: Arc<str>,
    pub config: Arc<Config>,
    pub flags: Flags,
    pub statuses: StatusStore,
    /// The Nomad target reads the files every few seconds, and passes on what it has found.
    pub readings: watch::Receiver<Option<Defaults>>,
}

impl Follower {
    /// Ends with a config to apply. A disk that hangs holds only this future and one thread.
    pub async fn next_change(mut self) -> Config {
        let mut logged = String::new();
        while self.readings.changed().await.is_ok() {
            let Some(reading) = self.readings.borrow_and_update().clone() else { continue };
            match self.check(&reading).await {
                Ok(Some(config)) => return config,
                Ok(None) => logged.clear(),
                Err(why) if why == logged => {}
                Err(why) => {
                    tracing::warn!("keeping the old settings: {why}");
                    logged = why;
                }
            }
        }
        std::future::pending().await
    }

    async fn check(&self, reading: &Defaults) -> Result<Option<Config>, String> {
        let has_changed = match self.config.nomad_defaults.freshness(reading) {
            Freshness::Unreadable(why) => return Err(why),
            Freshness::Changed => true,
            Freshness::Guessed { agent: true, .. } if self.has_problem(AGENT_IS_LOST) => false,
            Freshness::Guessed { consul: true, .. } if self.has_problem(CONSUL_IS_LOST) => false,
            Freshness::Guessed { .. } | Freshness::Current => return Ok(None),
        };
        let new = self.read_again().await?;
        if !has_changed {
            return Ok((new != *self.config).then_some(new));
        }
        // An agent takes a new address or TLS only when it is restarted or reloaded.
        let locations = |config: &Config| -> Vec<_> {
            let apis = config.targets.iter().filter_map(|target| target.agent.api());
            apis.map(|api| api.location.clone()).collect()
        };
        if locations(&new) != locations(&self.config) && !self.has_problem(AGENT_IS_LOST) {
            return Err(
                "the agent's config has a new address, but the agent still answers at the old one"
                    .into(),
            );
        }
        sleep(SETTLE).await;
        let defaults = new.nomad_defaults.clone();
        let freshness = off_thread(move || defaults.freshness(&defaults.read_again())).await;
        let is_settled = matches!(freshness, Freshness::Current | Freshness::Guessed { .. });
        Ok(is_settled.then_some(new))
    }

    fn has_problem(&self, reasons: &[Reason]) -> bool {
        let status = self.statuses.status();
        let mut problems = (self.config.targets.iter().filter(|target| target.agent.inherits()))
            .filter_map(|target| status.targets.iter().find(|it| it.name == target.name()))
            .flat_map(|target| &target.problems);
        problems.any(|problem| reasons.contains(&problem.reason))
    }

    /// Other targets stay as they are, whatever has happened to the files that they name.
    async fn read_again(&self) -> Result<Config, String> {
        let (text, old, flags) = (self.text.clone(), self.config.clone(), self.flags.clone());
        let parse = move || Config::parse(&text, &old.origin, &flags, &Environment::of_process());
        let mut new = off_thread(parse).await.map_err(|error| error.to_string())?;
        for (new, old) in new.targets.iter_mut().zip(&self.config.targets) {
            if !old.agent.inherits() {
                *new = Target::clone(old);
            }
        }
        Ok(new)
    }
}
