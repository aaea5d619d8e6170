//! `rejoin fleet`

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::output::Colour;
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
    /// The largest first.
    warnings: Vec<WarningGroup<'a>>,
    hosts: &'a [HostState],
}

#[derive(Serialize)]
struct WarningGroup<'a> {
    reason: &'a str,
    count: usize,
    #[serde(skip)]
    members: Vec<&'a HostState>,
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
        let next = "Register the service on each host, and use a token that may read it.";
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
        let (states, warnings) = (State::ALL.map(count).into(), WarningGroup::all(hosts));
        Self { total: hosts.len(), states, groups, warnings, hosts }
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
        self.warnings.iter().for_each(WarningGroup::print);
    }
}

impl<'a> WarningGroup<'a> {
    /// A fleet's hosts mostly warn alike, so a few stand for the rest.
    const MAX_LISTED: usize = 5;

    fn all(hosts: &'a [HostState]) -> Vec<Self> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for host in hosts {
            let reasons: BTreeSet<_> = host.warnings.iter().map(|it| it.reason.as_str()).collect();
            reasons.into_iter().for_each(|reason| by_reason.entry(reason).or_default().push(host));
        }
        let group = |(reason, members): (_, Vec<_>)| Self { reason, count: members.len(), members };
        let mut groups: Vec<Self> = by_reason.into_iter().map(group).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }

    fn print(&self) {
        let Self { reason, count, members } = self;
        output::say("");
        output::say_coloured("", "warning", Colour::Yellow, &format!(" {reason}: {count}"));
        for HostState { node, address, warnings, .. } in members.iter().take(Self::MAX_LISTED) {
            for it in warnings.iter().filter(|warning| warning.reason == *reason) {
                output::say(format_args!("  {node} ({address}) {}: {}", it.target, it.message));
            }
        }
        if *count > Self::MAX_LISTED {
            output::say(format_args!(
                "  and {} more, which --json lists",
                count - Self::MAX_LISTED
            ));
        }
    }
}
