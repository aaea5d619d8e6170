//! Reads every host's state out of its `rejoin` check.

use serde::{Deserialize, Serialize};

use super::health::check_health;
use super::{Consul, reply};
use crate::model::health_text::{StateLine, WarningLine};
use crate::model::text::{one_line, url_part};
use crate::model::time::secs;
use crate::model::{Health, Problem, State};
use crate::system::http::json::or_default;
use crate::system::http::{Call, json};

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct HostState {
    pub node: String,
    pub address: String,
    /// Of its worst target.
    pub state: State,
    pub target: Option<String>,
    /// One of the daemon's reasons, or `host_down`, `sidecar_down` or `no_report`.
    pub reason: Option<String>,
    pub message: String,
    /// Of all its targets.
    pub warnings: Vec<HostWarning>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct HostWarning {
    pub target: String,
    pub reason: String,
    pub message: String,
}

impl From<WarningLine<'_>> for HostWarning {
    fn from(WarningLine { target, reason, message }: WarningLine) -> Self {
        Self { target: target.into(), reason: reason.into(), message: one_line(message, 600) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    node: Node,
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
struct Check {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
    status: String,
    output: String,
}

impl Consul {
    /// Also gives any reasons to doubt the answer.
    pub async fn fleet(
        &self,
        service: &str,
        datacenter: Option<&str>,
    ) -> Result<(Vec<HostState>, Vec<String>), Problem> {
        let path =
            format!("/v1/health/service/{}?stale{}", url_part(service), self.scope(datacenter));
        let call = Call { limit: reply::MAX_BYTES, ..Call::get(path).within(secs(60)) };
        let reply = self.client.call(call).await.map_err(|error| self.unreachable(&error))?;
        if !reply.status.is_success() {
            return Err(self.refusal(reply.status, &reply.excerpt()));
        }
        let entries: Vec<Entry> = json::parse(&reply.body).map_err(|why| self.bad_reply(why))?;
        let mut doubts = Vec::from_iter(self.staleness(&reply).map(|why| why.to_string()));
        if reply::is_filtered_by_acls(&reply) {
            doubts.push("ACLs hide some hosts from this token, so they are not counted".into());
        }
        Ok((entries.iter().map(Entry::host_state).collect(), doubts))
    }
}

impl Entry {
    fn host_state(&self) -> HostState {
        let host = |state, target: Option<&str>, reason: Option<&str>, message: &str| HostState {
            node: self.node.node.clone(),
            address: self.node.address.clone(),
            state,
            target: target.map(str::to_owned),
            reason: reason.map(str::to_owned),
            message: one_line(message, 600),
            warnings: Vec::new(),
        };
        let is_critical =
            |check: &&Check| check_health(&check.id, &check.status) == Health::Critical;
        // A dead host's check keeps its last output for ever.
        if let Some(serf) =
            self.checks.iter().filter(is_critical).find(|check| check.id == "serfHealth")
        {
            return host(State::Unknown, None, Some("host_down"), &serf.output);
        }
        let own = || self.checks.iter().filter(|check| !check.service_id.is_empty());
        let lines = || own().flat_map(|check| body_of(&check.output).lines());
        let worst = lines().filter_map(StateLine::parse).max_by_key(|line| line.state);
        match (worst, own().filter(is_critical).find(|check| !check.output.is_empty())) {
            (Some(line), _) => HostState {
                warnings: lines().filter_map(WarningLine::parse).map(HostWarning::from).collect(),
                ..host(line.state, Some(line.target), line.reason, line.message)
            },
            (None, Some(check)) => host(State::Unknown, None, Some("sidecar_down"), &check.output),
            (None, None) => host(
                State::Unknown,
                None,
                Some("no_report"),
                "its Consul check has no output from /health",
            ),
        }
    }
}

/// Consul writes `HTTP GET URL: STATUS Output: BODY`.
fn body_of(output: &str) -> &str {
    output.split_once(" Output: ").map_or(output, |(_, body)| body)
}
