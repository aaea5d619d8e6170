//! What several kinds of executor do to their agents, and how that is logged and counted.

use std::net::SocketAddr;

use crate::engine::{Attempt, RESTART_TIMEOUT};
use crate::model::{Endpoint, Problem, Reason};
use crate::system::command::Command;
use crate::system::sockets::close_all_to;
use crate::telemetry::Metrics;

/// Run it inside [`BudgetFile::spend`](crate::engine::BudgetFile::spend). `agent` is the agent's
/// name in the log, such as "the client".
pub async fn restart(agent: &str, command: Option<&Command>, metrics: &Metrics) -> Attempt {
    let Some(command) = command else {
        return Attempt::NotStarted(Problem::new(Reason::ReloadFailed, "restart is not set"));
    };
    tracing::warn!("restarting {agent} with {command}");
    let attempt = match command.try_run(RESTART_TIMEOUT, Reason::ReloadFailed, str::to_owned).await
    {
        Ok(Ok(())) => Attempt::Done,
        Ok(Err(problem)) => Attempt::Failed(problem),
        Err(problem) => Attempt::NotStarted(problem),
    };
    metrics.restart(attempt == Attempt::Done);
    attempt
}

/// Returns how many connections and dials it closed, or why it cannot close any.
pub fn close_connections(
    agent: &str,
    dead: &[Endpoint],
    metrics: &Metrics,
) -> Result<usize, String> {
    let address = |server: &Endpoint| Some(SocketAddr::new(server.host.ip()?, server.port.get()));
    let mut count = 0;
    let closed =
        close_all_to(&Vec::from_iter(dead.iter().filter_map(address)), |server, socket| {
            let what = if socket.is_dial { "dial" } else { "connection" };
            tracing::warn!(%server, "closed {agent}'s {what} to a dead server");
            metrics.connection_closed();
            count += 1;
        });
    closed.map(|()| count).map_err(|error| error.to_string())
}
