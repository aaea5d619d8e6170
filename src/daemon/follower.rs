//! Follows the files from which our config takes its defaults: the agents' own, and the tokens.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::{Config, Flags};
use crate::agents::Target;
use crate::agents::nomad::{Defaults, Freshness};
use crate::config::{Environment, credentials};
use crate::model::Reason;
use crate::model::time::secs;
use crate::system::files::off_thread;
use crate::system::timer::Timer;
use crate::telemetry::StatusStore;

/// A file that is rewritten in place is empty for a moment, which is valid too.
const SETTLE: Duration = secs(1);
/// For the files that no target reads by itself.
const PERIOD: Duration = secs(8);
const AGENT_IS_LOST: &[Reason] = &[Reason::AgentUnreachable, Reason::AgentDenied];
const CONSUL_IS_LOST: &[Reason] = &[Reason::ConsulUnreachable, Reason::ConsulAgentStranded];

pub struct Follower {
    /// Our config as it was loaded. An edit to it still waits for a reload.
    pub text: Arc<str>,
    pub config: Arc<Config>,
    pub flags: Flags,
    pub statuses: StatusStore,
}

type Outcome = Result<Option<Config>, String>;

impl Follower {
    /// Ends with a config to apply. A disk that hangs holds only this future and two threads.
    /// The Nomad target reads Nomad's files every few seconds, and passes them on as `readings`.
    pub async fn next_change(self, mut readings: watch::Receiver<Option<Defaults>>) -> Config {
        let nomad = async {
            let mut logged = None;
            while readings.changed().await.is_ok() {
                let Some(reading) = readings.borrow_and_update().clone() else { continue };
                if let Some(config) = log_once(self.check_nomad(&reading).await, &mut logged) {
                    return config;
                }
            }
            std::future::pending().await
        };
        let others = async {
            let (mut timer, mut logged) = (Timer::new(), None);
            loop {
                timer.sleep_on_beat(PERIOD).await;
                if let Some(config) = log_once(self.check_consul_and_tokens().await, &mut logged) {
                    return config;
                }
            }
        };
        tokio::select! {
            config = nomad => config,
            config = others => config,
        }
    }

    async fn check_nomad(&self, reading: &Defaults) -> Outcome {
        let has = |reasons| self.has_problem("nomad", reasons);
        let has_changed = match self.config.nomad_defaults.freshness(reading) {
            Freshness::Unreadable(why) => return Err(why),
            Freshness::Changed => true,
            Freshness::Guessed { agent: true, .. } if has(AGENT_IS_LOST) => false,
            Freshness::Guessed { consul: true, .. } if has(CONSUL_IS_LOST) => false,
            Freshness::Guessed { .. } | Freshness::Current => return Ok(None),
        };
        let new = self.read_again(false).await?;
        if !has_changed {
            return Ok((new != *self.config).then_some(new));
        }
        sleep(SETTLE).await;
        let defaults = new.nomad_defaults.clone();
        let freshness = off_thread(move || defaults.freshness(&defaults.read_again())).await;
        let is_settled = matches!(freshness, Freshness::Current | Freshness::Guessed { .. });
        Ok(is_settled.then_some(new))
    }

    async fn check_consul_and_tokens(&self) -> Outcome {
        let (config, is_lost) =
            (self.config.clone(), self.has_problem("consul_agent", AGENT_IS_LOST));
        let (has_new_token, has_changed) = off_thread(move || {
            let has_new_token = config.awaited_tokens.iter().any(|it| credentials::has_token(it));
            (has_new_token, config.consul_agent.may_have_changed(is_lost))
        })
        .await;
        if !has_new_token && !has_changed? {
            return Ok(None);
        }
        let new = self.read_again(has_new_token).await?;
        sleep(SETTLE).await;
        let agent = new.consul_agent.clone();
        Ok((!off_thread(move || agent.may_have_changed(false)).await?).then_some(new))
    }

    fn has_problem(&self, target: &str, reasons: &[Reason]) -> bool {
        let targets = self.statuses.status().targets.into_iter().filter(|it| it.name == target);
        targets.flat_map(|it| it.problems).any(|problem| reasons.contains(&problem.reason))
    }

    /// Unless it is `for_all`, targets that inherit nothing stay as they are, whatever has happened
    /// to the files that they name.
    async fn read_again(&self, for_all: bool) -> Result<Config, String> {
        let (text, old, flags) = (self.text.clone(), self.config.clone(), self.flags.clone());
        let parse = move || Config::parse(&text, &old.origin, &flags, &Environment::of_process());
        let mut new = off_thread(parse).await.map_err(|error| error.to_string())?;
        for new in &mut new.targets {
            let Some(old) = self.config.targets.iter().find(|it| it.name() == new.name()) else {
                continue;
            };
            // An agent takes a new address or TLS only when it is restarted or reloaded.
            let location = |it: &Target| it.agent.api().map(|api| api.location.clone());
            if !old.agent.inherits() && !for_all {
                *new = old.clone();
            } else if location(old) != location(new) && !self.has_problem(old.name(), AGENT_IS_LOST)
            {
                let why = "the agent's config has a new address, but the agent still answers at the old one";
                return Err(why.into());
            }
        }
        Ok(new)
    }
}

fn log_once(outcome: Outcome, logged: &mut Option<String>) -> Option<Config> {
    let why = outcome.as_ref().err();
    if let Some(why) = why.filter(|_| why != logged.as_ref()) {
        tracing::warn!("keeping the old settings: {why}");
    }
    *logged = why.cloned();
    outcome.ok()?
}
