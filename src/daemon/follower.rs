//! Follows changes to the agents' own config files, from which ours takes its defaults.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Config, Flags};
use crate::agents::{Freshness, Target};
use crate::config::Environment;
use crate::model::Reason;
use crate::model::time::secs;
use crate::system::files::off_thread;
use crate::system::timer::Timer;
use crate::telemetry::StatusStore;

const PERIOD: Duration = secs(4);
/// A file that is rewritten in place is empty for a moment, which is valid too.
const SETTLE: Duration = secs(1);
const AGENT_IS_LOST: &[Reason] =
    &[Reason::AgentUnreachable, Reason::AgentDenied, Reason::NotAClient];
const CONSUL_IS_LOST: &[Reason] = &[Reason::ConsulUnreachable];

pub struct Follower {
    /// Our config as it was loaded. An edit to it still waits for a reload.
    pub text: Arc<str>,
    pub config: Arc<Config>,
    pub flags: Flags,
    pub statuses: StatusStore,
}

impl Follower {
    /// Ends with a config to apply. A disk that hangs holds only this future and one thread.
    pub async fn next_change(self) -> Config {
        if !self.config.targets.iter().any(|target| target.agent.inherits()) {
            return std::future::pending().await;
        }
        let mut logged = String::new();
        let mut timer = Timer::new();
        loop {
            timer.sleep_on_beat(PERIOD).await;
            match self.check().await {
                Ok(Some(config)) => return config,
                Ok(None) => logged.clear(),
                Err(why) if why == logged => {}
                Err(why) => {
                    tracing::warn!("keeping the old settings: {why}");
                    logged = why;
                }
            }
        }
    }

    async fn check(&self) -> Result<Option<Config>, String> {
        let has_changed = match freshness(self.config.clone()).await {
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
        let is_settled = matches!(
            freshness(Arc::new(new.clone())).await,
            Freshness::Current | Freshness::Guessed { .. }
        );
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

async fn freshness(config: Arc<Config>) -> Freshness {
    let worst = move || config.targets.iter().map(|target| target.agent.freshness()).max();
    off_thread(worst).await.unwrap_or(Freshness::Current)
}
