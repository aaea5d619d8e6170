//! `rejoin fleet`

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Failure, output};
use crate::consul::Consul;
use crate::consul::fleet::HostState;
use crate::daemon::Config;
use crate::model::State;
use crate::model::text::some_of;

#[derive(Serialize)]
struct Summary<'a> {
    total: usize,
    states: BTreeMap<&'static str, usize>,
    /// The worst first, then the largest.
    groups: Vec<Group<'a>>,
    hosts: &'a [HostState],
}

#[derive(Serialize)]
struct Group<'a> {
    state: State,
    reason: Option<&'a str>,
    count: usize,
    #[serde(skip)]
    members: Vec<&'a HostState>,
}

pub async fn run(
    config: &Config,
    service: &str,
    datacenter: Option<&str>,
    as_json: bool,
) -> Result<(), Failure> {
    let answer = Consul::new(config.consul.clone()).fleet(service, datacenter).await;
    let (mut hosts, doubts) =
        answer.map_err(|why| Failure::Other(format!("{why} (next: {})", why.hint)))?;
    output::warnings(&doubts);
    if hosts.is_empty() {
        let next = "Load the service definition on each host, and use a token that may read it.";
        return Err(Failure::Other(format!(
            "{service:?} is not registered, or ACLs hide it (next: {next})"
        )));
    }
    hosts.sort_by(|one, other| one.node.cmp(&other.node));
    let summary = Summary::of(&hosts);
    if as_json {
        output::json(&summary)
    } else {
        summary.print()
    }
    if hosts.iter().all(|host| host.state.is_ready()) { Ok(()) } else { Err(Failure::NotReady) }
}

impl<'a> Summary<'a> {
    fn of(hosts: &'a [HostState]) -> Self {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for host in hosts.iter().filter(|host| host.state != State::Joined) {
            by_cause.entry((host.state, host.reason.as_deref())).or_default().push(host);
        }
        let group = |((state, reason), members): (_, Vec<_>)| Group {
            state,
            reason,
            count: members.len(),
            members,
        };
        let mut groups: Vec<Group> = by_cause.into_iter().map(group).collect();
        groups.sort_by_key(|group| std::cmp::Reverse((group.state, group.count)));
        let count =
            |state: State| (state.name(), hosts.iter().filter(|host| host.state == state).count());
        Self { total: hosts.len(), states: State::ALL.map(count).into(), groups, hosts }
    }

    fn print(&self) {
        let count = |state: State| {
            format!("{} {}", self.states.get(state.name()).unwrap_or(&0), state.name())
        };
        output::say(format_args!("{} hosts: {}", self.total, State::ALL.map(count).join(", ")));
        for Group { state, reason, count, members } in &self.groups {
            output::say("");
            let rest = format!(" {}: {count}", reason.unwrap_or("(starting)"));
            output::say_coloured("", state.name(), (*state).into(), &rest);
            if state.is_ready() {
                output::say(format_args!("  {}", some_of(members.iter().map(|host| &host.node))));
                continue;
            }
            for HostState { node, address, target, message, .. } in members {
                let target = target.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
                output::say(format_args!("  {node} ({address}) {target}{message}"));
            }
        }
    }
}
