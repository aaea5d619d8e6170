//! Closes an agent's connections to dead servers, and logs and counts each.

use std::net::SocketAddr;

use crate::model::Endpoint;
use crate::system::sockets::close_all_to;
use crate::telemetry::Metrics;

/// Returns how many connections and dials it closed, or why it cannot close any.
pub fn close(agent: &str, dead: &[Endpoint], metrics: &Metrics) -> Result<usize, String> {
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
