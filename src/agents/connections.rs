//! Closes an agent's connections to dead servers, and logs and counts each.

use std::net::SocketAddr;

use super::Carryover;
use crate::model::{Endpoint, RepairKind};
use crate::system::http::Location;
use crate::system::sockets::{close_all_to, listener};

/// Returns how many connections and dials it closed, or why it cannot close any.
pub fn close(
    agent: &str,
    api: &Location,
    dead: &[Endpoint],
    Carryover { metrics, journal, .. }: &Carryover,
) -> Result<usize, String> {
    let address = |server: &Endpoint| Some(SocketAddr::new(server.host.ip()?, server.port.get()));
    let mut count = 0;
    // Another agent on this host may use the same servers. Ours is the one that serves its API.
    let (dead, api) =
        (Vec::from_iter(dead.iter().filter_map(address)), api.endpoint().and_then(listener));
    let closed = close_all_to(&dead, api.as_ref(), |server, socket| {
        let what = if socket.is_dial { "attempt to connect" } else { "connection" };
        tracing::warn!(%server, "closed {agent}'s {what} to a dead server");
        journal.note_repair(RepairKind::Close.of(server));
        metrics.connection_closed();
        count += 1;
    });
    closed.map(|()| count).map_err(|error| error.to_string())
}
