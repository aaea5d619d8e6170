//! Groups the fleet's hosts by what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::cli::output::{self, Colour};
use crate::consul::fleet::HostState;
use crate::model::State;
use crate::model::text::some_of;

#[derive(Serialize)]
pub struct Summary<'a> {
    /// Why the catalog takes no news, if so.
    frozen: Option<String>,
    /// What could not be read.
    gaps: Vec<String>,
    total: usize,
    /// Without the hosts that have planned work.
    states: BTreeMap<&'static str, usize>,
    maintenance: usize,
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

impl<'a> Summary<'a> {
    pub fn of(hosts: &'a [HostState], frozen: Option<String>, gaps: Vec<String>) -> Self {
        let on_duty = || hosts.iter().filter(|host| host.maintenance.is_none());
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for host in on_duty().filter(|host| host.state != State::Joined) {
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
            |state: State| (state.name(), on_duty().filter(|host| host.state == state).count());
        let (states, warnings) = (State::ALL.map(count).into(), WarningGroup::all(hosts));
        let (total, maintenance) = (hosts.len(), hosts.len() - on_duty().count());
        Self { frozen, gaps, total, states, maintenance, groups, warnings, hosts }
    }

    pub fn is_fine(&self) -> bool {
        self.frozen.is_none() && self.groups.iter().all(|group| group.state.is_ready())
    }

    pub fn print(&self) {
        if let Some(why) = &self.frozen {
            let rest = format!(", so the states below may be outdated ({why})");
            output::say_coloured("The catalog is ", "frozen", Colour::Red, &rest);
        }
        let count = |state: State| {
            format!("{} {}", self.states.get(state.name()).unwrap_or(&0), state.name())
        };
        let mut counts = Vec::from(State::ALL.map(count));
        counts.extend(
            (self.maintenance > 0).then(|| format!("{} in planned work", self.maintenance)),
        );
        output::say(format_args!("{} hosts: {}", self.total, counts.join(", ")));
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
        self.print_notes();
        self.warnings.iter().for_each(WarningGroup::print);
    }

    fn print_notes(&self) {
        if self.maintenance > 0 {
            output::say("");
            output::say(format_args!("planned work: {}", self.maintenance));
        }
        for HostState { node, address, state, maintenance, .. } in self.hosts {
            let state = state.name();
            maintenance
                .iter()
                .for_each(|it| output::say(format_args!("  {node} ({address}) {state}, {it}")));
        }
        let observers = self.hosts.iter().filter(|host| !host.observe_only.is_empty());
        if let count @ 1.. = observers.clone().count() {
            output::say("");
            output::say(format_args!("observe_only: {count}"));
            output::say(format_args!("  {}", some_of(observers.map(|host| &host.node))));
        }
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
