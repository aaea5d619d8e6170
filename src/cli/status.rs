//! `rejoin status`

use std::net::SocketAddr;

use super::{Failure, output};
use crate::daemon::{Config, Flags, local_address};
use crate::model::text::some_of;
use crate::model::{Reason, ReportedStatus, WarningReason};
use crate::system::http::{Call, Client, Location, json};

pub async fn run(flags: &Flags, as_json: bool) -> Result<(), Failure> {
    let (status, verbatim) =
        ask(Config::load_listen(flags).await?).await.map_err(Failure::Other)?;
    if as_json {
        output::json(&verbatim)
    } else {
        output::status(&status)
    }
    note_new_reasons(&status);
    output::readiness(&status)
}

fn note_new_reasons(status: &ReportedStatus) {
    let problems = status.targets.iter().flat_map(|target| &target.problems);
    let warnings = status.targets.iter().flat_map(|target| &target.warnings);
    let problems = problems.filter(|it| Reason::from_name(&it.reason).is_none());
    let warnings = warnings.filter(|it| WarningReason::from_name(&it.reason).is_none());
    let new = some_of(problems.chain(warnings).map(|it| &it.reason));
    if !new.is_empty() {
        output::warnings(&[format!(
            "the daemon is newer than this command, which does not know {new}"
        )]);
    }
}

/// The daemon's status, and the JSON that it came in, which may have fields that we do not know.
pub async fn ask(listen: SocketAddr) -> Result<(ReportedStatus, serde_json::Value), String> {
    let address = local_address(listen);
    let client =
        Client::from_loopback(Location::parse(&address.to_string(), address.port(), false)?);
    let reply = client.call(Call { limit: 64 << 20, ..Call::get("/status") }).await;
    let reply = reply.map_err(|error| format!("no daemon answers on {address}: {error}"))?;
    let parsed =
        json::parse(&reply.body).and_then(|status| Ok((status, json::parse(&reply.body)?)));
    parsed.map_err(|why| format!("the program that answers on {address} is not rejoin: {why}"))
}
