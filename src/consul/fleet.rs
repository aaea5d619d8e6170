//! Reads every host's state out of its service `rejoin`.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::own_service::Service;
use super::{Consul, reply};
use crate::model::health_text::{Note, StateLine, WarningLine};
use crate::model::text::{one_line, url_part};
use crate::model::time::secs;
use crate::model::{Maintenance, MaintenanceKind, Problem, State};
use crate::system::http::json::or_default;
use crate::system::http::{Call, json};

const MAX_CHARS: usize = 600;

pub struct Fleet {
    pub hosts: Vec<HostState>,
    /// Why the catalog takes no news. Each state may then be outdated.
    pub frozen: Option<Problem>,
    pub is_filtered: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct HostState {
    pub node: String,
    pub address: String,
    /// Of its worst target.
    pub state: State,
    pub target: Option<String>,
    /// One of the daemon's reasons, or `host_down`, `host_missing`, `sidecar_down` or `no_report`.
    pub reason: Option<String>,
    pub message: String,
    /// Of all its targets.
    pub warnings: Vec<HostWarning>,
    /// The planned work that covers all that is wrong with it.
    pub maintenance: Option<Maintenance>,
    pub targets: Vec<String>,
    /// The targets that change nothing.
    pub observe_only: Vec<String>,
}

impl HostState {
    /// For a host that gives no state of its own.
    pub fn silent(node: &str, address: &str, reason: &str, message: &str) -> Self {
        Self {
            node: node.to_owned(),
            address: address.to_owned(),
            state: State::Unknown,
            target: None,
            reason: Some(reason.to_owned()),
            message: one_line(message, MAX_CHARS),
            warnings: Vec::new(),
            maintenance: None,
            targets: Vec::new(),
            observe_only: Vec::new(),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct HostWarning {
    pub target: String,
    pub reason: String,
    pub message: String,
}

impl From<WarningLine<'_>> for HostWarning {
    fn from(WarningLine { target, reason, message }: WarningLine) -> Self {
        Self { target: target.into(), reason: reason.into(), message: one_line(message, MAX_CHARS) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
    #[serde(default)]
    service: Service,
    #[serde(default, deserialize_with = "or_default")]
    checks: Vec<Check>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Node {
    node: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
    status: String,
    notes: String,
    pub output: String,
}

impl Check {
    /// The operator's reason, if it marks a maintenance.
    pub(super) fn maintenance(&self) -> Option<&str> {
        let is_mark =
            self.id == "_node_maintenance" || self.id.starts_with("_service_maintenance:");
        is_mark.then_some(&self.notes)
    }

    pub(super) fn asks_rejoin(&self) -> bool {
        !self.service_id.is_empty() && self.maintenance().is_none()
    }

    /// Consul writes `HTTP GET URL: STATUS Output: BODY`.
    fn lines(&self) -> impl Iterator<Item = &str> {
        self.output.split_once(" Output: ").map_or(&*self.output, |(_, body)| body).lines()
    }

    /// It has run, and got no answer from rejoin.
    pub fn is_unanswered(&self) -> bool {
        self.status == "critical" && !self.output.is_empty() && worst(self.lines()).is_none()
    }
}

/// What the check makes of `/health` in this state.
fn check_status(state: State) -> &'static str {
    match state {
        State::Joined => "passing",
        State::Degraded | State::Unknown => "warning",
        State::NotJoined => "critical",
    }
}

fn worst<'a>(lines: impl Iterator<Item = &'a str>) -> Option<StateLine<'a>> {
    lines.filter_map(StateLine::parse).max_by_key(|line| line.state)
}

impl Consul {
    pub async fn fleet(&self, service: &str, datacenter: Option<&str>) -> Result<Fleet, Problem> {
        let path =
            format!("/v1/health/service/{}?stale{}", url_part(service), self.scope(datacenter));
        let call = Call { limit: reply::MAX_BYTES, ..Call::get(path).within(secs(60)) };
        let reply = self.send_for_success(call).await?;
        let entries: Vec<Entry> = json::parse(&reply.body).map_err(|why| self.bad_reply(why))?;
        Ok(Fleet {
            hosts: entries.iter().map(Entry::host_state).collect(),
            frozen: self.staleness(&reply),
            is_filtered: reply::is_filtered_by_acls(&reply),
        })
    }
}

impl Entry {
    fn own_checks(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.asks_rejoin())
    }

    /// The metadata is newer than the check's output, unless it disagrees with the check's status.
    fn lines(&self) -> Vec<&str> {
        let checked = Vec::from_iter(self.own_checks().flat_map(Check::lines));
        let agrees = |line: StateLine| {
            self.own_checks().all(|it| it.status == check_status(line.state))
                || worst(checked.iter().copied()).is_none()
        };
        match worst(self.service.health_lines()).is_some_and(agrees) {
            true => self.service.health_lines().collect(),
            false => checked,
        }
    }

    fn host_state(&self) -> HostState {
        let lines = self.lines();
        let silent =
            |reason, why: &str| HostState::silent(&self.node.node, &self.node.address, reason, why);
        // A dead host's check keeps its last output for ever.
        let serf = self.checks.iter().find(|it| it.id == "serfHealth" && it.status == "critical");
        let unanswered = self.own_checks().find(|check| check.is_unanswered());
        let host = match (serf, unanswered, worst(lines.iter().copied())) {
            (Some(check), ..) => silent("host_down", &check.output),
            (_, Some(check), _) => silent("sidecar_down", &check.output),
            (.., None) => silent("no_report", "its Consul check has no output from /health"),
            (.., Some(line)) => HostState {
                state: line.state,
                target: Some(line.target.to_owned()),
                reason: line.reason.map(str::to_owned),
                warnings: lines
                    .iter()
                    .copied()
                    .filter_map(WarningLine::parse)
                    .map(Into::into)
                    .collect(),
                ..silent("", line.message)
            },
        };
        let states = Vec::from_iter(lines.iter().copied().filter_map(StateLine::parse));
        let notes = Vec::from_iter(lines.iter().copied().filter_map(Note::parse));
        let observing = notes.iter().filter(|(_, note)| matches!(note, Note::ObserveOnly));
        let in_consul = self.checks.iter().find_map(Check::maintenance);
        let in_consul = in_consul.map(|why| MaintenanceKind::ConsulMaintenance.because(why));
        HostState {
            maintenance: in_consul.or_else(|| planned_work(&states, &notes, host.target.is_none())),
            targets: states.iter().map(|line| line.target.to_owned()).collect(),
            observe_only: observing.map(|(target, _)| target.to_string()).collect(),
            ..host
        }
    }
}

/// Work on one target excuses no other. `is_silent` says that all of them are out.
fn planned_work(
    states: &[StateLine],
    notes: &[(&str, Note)],
    is_silent: bool,
) -> Option<Maintenance> {
    // The catalog itself says whether Consul's maintenance goes on.
    let lasts = |work: &Maintenance| {
        work.kind != MaintenanceKind::ConsulMaintenance
            && work.until.is_none_or(|end| end > SystemTime::now().into())
    };
    let work_on = |line: &StateLine| {
        notes.iter().find_map(|note| match note {
            (target, Note::Maintenance(work)) if *target == line.target && lasts(work) => {
                Some(work)
            }
            _ => None,
        })
    };
    let mut troubled = states.iter().filter(|line| is_silent || line.state != State::Joined);
    states.iter().find_map(work_on).filter(|_| troubled.all(|it| work_on(it).is_some())).cloned()
}
