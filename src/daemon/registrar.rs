//! Keeps the service `rejoin` registered with the local Consul agent, and notices its maintenance.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::{Config, local_address};
use crate::consul::own_service::{OwnService, Owner};
use crate::model::time::secs;
use crate::model::{Problem, Reason, State, Status, health_text};
use crate::system::timer::Timer;
use crate::telemetry::StatusStore;

const TICK: Duration = secs(4);
/// How often to make sure that the agent still has the service.
const READ_PERIOD: Duration = secs(16);
/// Each refusal is an error in the agent's log. A new token is tried at once.
const AFTER_DENIAL: Duration = secs(5 * 60);
/// Each write goes through Raft. A host may make this many in a row, and then one for each period.
const BURST: u32 = 6;
const WRITE_PERIOD: Duration = secs(60);

pub fn own_service(config: &Config) -> OwnService {
    OwnService::new(config.consul.clone(), config.listen, local_address(config.listen))
}

pub async fn run(config: Arc<Config>, statuses: StatusStore) -> Infallible {
    let (service, mut timer) = (own_service(&config), Timer::new());
    // A restart would otherwise cost two writes that say nothing.
    let has_started = |all: &Status| {
        all.targets.iter().all(|it| it.state != State::Unknown || !it.problems.is_empty())
    };
    let _ = timeout(TICK, statuses.status_when(has_started)).await;
    let (mut writes, mut denials, mut needs_token) = (WriteBudget(Instant::now()), 0, true);
    let (mut due, mut synced, mut tried_token) = (Instant::now(), None, None);
    loop {
        let (token, now) = (service.token().await, Instant::now());
        let report = health_text::report(&statuses.status());
        let has_news = synced.as_ref().is_some_and(|it| *it != report) && writes.allows(now);
        if now >= due || has_news || token != tried_token {
            let wanted = config.register.then_some(report.as_str());
            // The agent updates the check with the token that registered it, which may be revoked.
            needs_token |= token != tried_token;
            let outcome = sync(&service, wanted, &mut needs_token, &mut writes, &statuses).await;
            denials = match &outcome {
                Err(problem) if problem.reason == Reason::ConsulDenied => denials + 1,
                _ => 0,
            };
            match &outcome {
                Err(problem) if denials == 1 && config.register => tracing::warn!(
                    hint = "Give the token the policy consul-host.hcl, or set [consul] register = false.",
                    "cannot register the service rejoin: {}",
                    problem.message
                ),
                Err(problem) => tracing::debug!("cannot register the service rejoin: {problem}"),
                Ok(_) => {}
            }
            // A new token may not have reached every server yet.
            due = now + if denials > 2 { AFTER_DENIAL } else { READ_PERIOD - TICK / 2 };
            synced = outcome.ok().flatten();
            tried_token = token;
        }
        timer.sleep_on_beat(TICK).await;
    }
}

/// Gives the report that the agent now has, if the service is ours.
async fn sync(
    service: &OwnService,
    wanted: Option<&str>,
    needs_token: &mut bool,
    writes: &mut WriteBudget,
    statuses: &StatusStore,
) -> Result<Option<String>, Problem> {
    let found = service.read().await?;
    statuses.set_consul_maintenance(found.maintenance.as_deref());
    match (found.owner, wanted) {
        (Owner::Operator, _) | (Owner::Nobody, None) => Ok(None),
        (Owner::Rejoin, None) => service.deregister().await.map(|()| None),
        (_, Some(report)) if !*needs_token && service.is_current(&found, report) => {
            Ok(Some(report.into()))
        }
        (_, Some(_)) if !writes.allows(Instant::now()) => Ok(Some(String::new())),
        (owner, Some(report)) => {
            service.register(report).await?;
            writes.spend(Instant::now());
            *needs_token = false;
            if owner == Owner::Nobody {
                tracing::info!("registered the service rejoin with the Consul agent");
            }
            Ok(Some(report.into()))
        }
    }
}

/// The moment until which the writes so far have used up their share.
struct WriteBudget(Instant);

impl WriteBudget {
    fn allows(&self, now: Instant) -> bool {
        self.0 <= now + WRITE_PERIOD * (BURST - 1)
    }

    fn spend(&mut self, now: Instant) {
        self.0 = self.0.max(now) + WRITE_PERIOD;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_flaps_writes_a_burst_and_then_once_a_minute() {
        let start = Instant::now();
        let (mut budget, mut seconds) = (WriteBudget(start), Vec::new());
        for second in (0..200).step_by(4) {
            if budget.allows(start + secs(second)) {
                budget.spend(start + secs(second));
                seconds.push(second);
            }
        }
        assert_eq!(seconds, [0, 4, 8, 12, 16, 20, 60, 120, 180]);
    }
}
