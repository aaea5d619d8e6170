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
    let address = |server: &Endpoint| Some(SocketAddr::new(server.host.ip()?, server.port.get()));
    let mut count = 0;
    close_all_to(&Vec::from_iter(dead.iter().filter_map(address)), |server, socket| {
        let what = if socket.is_dial { "dial" } else { "connection" };
        tracing::warn!(%server, "closed {agent}'s {what} to a dead server");
        metrics.connection_closed();
        count += 1;
    })?;
    Ok(count)
}
