//! What several kinds of executor do to their agents, and how that is logged and counted.

use std::net::SocketAddr;
use std::time::Duration;

use crate::engine::BudgetFile;
use crate::model::{Endpoint, Problem, Reason};
use crate::system::command::Command;
use crate::system::sockets::{CloseError, close_all_to};
use crate::telemetry::Metrics;

/// `agent` is its name in the log, such as "the client".
pub async fn restart(
    agent: &str,
    command: &Command,
    limit: Duration,
    budget: &BudgetFile,
    metrics: &Metrics,
) -> Result<(), Problem> {
    budget.record().await?;
    tracing::warn!("restarting {agent} with {command}");
    let outcome = command.run(limit, Reason::ReloadFailed, str::to_owned).await;
    metrics.restart(outcome.is_ok());
    outcome
}

/// Returns how many connections and dials it closed.
pub fn close_connections(
    agent: &str,
    dead: &[Endpoint],
    metrics: &Metrics,
) -> Result<usize, CloseError> {
    let mut count = 0;
    for server in dead {
        let Some(ip) = server.host.ip() else { continue };
        close_all_to(SocketAddr::new(ip, server.port.get()), |socket| {
            let what = if socket.is_dial { "dial" } else { "connection" };
            tracing::warn!(%server, "closed {agent}'s {what} to a dead server");
            metrics.connection_closed();
            count += 1;
        })?;
    }
    Ok(count)
}
