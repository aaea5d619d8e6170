//! Whether Prometheus and `rejoin fleet` can find this host.

use tokio::time::timeout;

use super::row::Row;
use crate::consul::own_service::{Found, Owner};
use crate::daemon::{Config, own_service};
use crate::engine::{Finding, INSPECT_TIMEOUT};
use crate::model::Reason;

pub async fn row(config: &Config) -> Option<Row> {
    let hidden = "Prometheus and `rejoin fleet` cannot find this host";
    let finding = match timeout(INSPECT_TIMEOUT, own_service(config).read()).await {
        Ok(Ok(Found { owner: Owner::Nobody, .. })) if !config.register => {
            Finding::Ok("it is turned off".into())
        }
        Ok(Ok(Found { owner: Owner::Nobody, .. })) => Finding::warning(
            format!("the service rejoin is not registered, so {hidden}"),
            "Start rejoin, and give its Consul token the policy consul-host.hcl.",
        ),
        Ok(Ok(Found { check: None, .. })) => Finding::warning(
            "the service rejoin has no check",
            "Remove your own registration. rejoin then registers itself.",
        ),
        Ok(Ok(Found { check: Some(check), .. })) if check.is_unanswered() => Finding::warning(
            format!("Consul's check gets no answer from rejoin: {}", check.output),
            "Start rejoin. If you registered the service yourself, compare its check with `listen`.",
        ),
        Ok(Ok(Found { owner: Owner::Rejoin, .. })) => {
            Finding::Ok("rejoin has registered its service".into())
        }
        Ok(Ok(_)) => {
            Finding::Ok("you have registered the service, so rejoin leaves it alone".into())
        }
        Ok(Err(problem)) if problem.reason == Reason::ConsulDenied && config.register => {
            Finding::warning(
                format!("the token may not register the service rejoin, so {hidden}"),
                "Give the Consul token the policy consul-host.hcl, or set [consul] register = false.",
            )
        }
        // The agent is on another host, or a later line says why it does not answer.
        _ => return None,
    };
    Some(Row::new("registration", finding))
}
