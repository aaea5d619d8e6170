//! `rejoin fleet`

mod roll_call;
mod summary;

use roll_call::Lists;
use summary::Summary;

use super::{Failure, output};
use crate::consul::Consul;
use crate::consul::fleet::Fleet;
use crate::daemon::Config;

pub async fn run(
    config: &Config,
    service: &str,
    datacenter: Option<&str>,
    as_json: bool,
) -> Result<(), Failure> {
    let consul = Consul::new(config.consul.clone());
    let Fleet { mut hosts, frozen, is_filtered } = (consul.fleet(service, datacenter).await)
        .map_err(|why| Failure::Other(format!("{why} (next: {})", why.hint)))?;
    if hosts.is_empty() {
        let next =
            "Run `rejoin doctor` on a host, and use a token with the policy consul-fleet.hcl.";
        return Err(Failure::Other(format!(
            "{service:?} is not registered, or ACLs hide it (next: {next})"
        )));
    }
    let mut gaps = Vec::new();
    if is_filtered {
        gaps.push("ACLs hide some hosts from this token, so they are not counted".into());
    }
    if datacenter.is_some() {
        gaps.push("with --datacenter, rejoin cannot look for missing hosts".into());
    } else {
        let lists = Lists::read(config, &consul, &hosts, &mut gaps).await;
        hosts.extend(lists.missing(&hosts));
    }
    output::warnings(&gaps);
    hosts.sort_by(|one, other| one.node.cmp(&other.node));
    let summary = Summary::of(&hosts, frozen.map(|why| why.to_string()), gaps);
    if as_json {
        output::json(&summary)
    } else {
        summary.print()
    }
    if summary.is_fine() { Ok(()) } else { Err(Failure::NotReady) }
}
