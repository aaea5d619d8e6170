//! Calls to the local client.
//!
//! A call that Nomad is still serving is never abandoned. It would stay open inside Nomad, about
//! a hundred of them lock this host out of its own client, and an abandoned push runs later with
//! its stale list. So these calls have no deadline, and the reconciler has at most one of each
//! kind under way. The health check cannot block, and is what notices a frozen client.

use std::fmt::Display;
use std::time::Duration;

use hyper::Method;
use serde::Deserialize;

use crate::agents::nomad::logic::{AgentSelf, ClientInfo, HealthCheck, JoinConfig};
use crate::model::text::url_part;
use crate::model::{Endpoint, Problem, Reason, Secret};
use crate::system::http::json::or_default;
use crate::system::http::{Call, Client, ClientSettings, Error, Reply, json};

/// A client passes a server's refusal of a token on as a 500, with one of these.
const REFUSAL: &[&str] = &[
    "Permission denied",
    "token not found",
    "token expired",
    "token lookup failed",
    "failed to parse signed token",
];
/// The 500s that show a client to be cut off. Any other says nothing about that.
const NO_SERVER: &[&str] = &[
    "no servers",
    "failed to get conn",
    "failed to start stream",
    "EOF",
    "shutdown",
    "timeout",
    "connection",
    "No cluster leader",
    "No path to region",
];

fn mentions(reply: &Reply, phrases: &[&str]) -> bool {
    let page = reply.excerpt();
    phrases.iter().any(|phrase| page.contains(phrase))
}

pub struct Api {
    calls: Client,
    /// Has a connection to itself, whose loss tells us that the client may have restarted.
    health_checks: Client,
}

#[derive(Deserialize)]
struct Health {
    client: ClientHealth,
}

#[derive(Deserialize)]
struct ClientHealth {
    ok: bool,
    message: String,
}

#[derive(Deserialize)]
struct SelfReply {
    config: AgentConfig,
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AgentConfig {
    region: String,
    #[serde(default, deserialize_with = "or_default")]
    files: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    client: ClientConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ClientConfig {
    #[serde(deserialize_with = "or_default")]
    servers: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    server_join: ServerJoin,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ServerJoin {
    #[serde(deserialize_with = "or_default")]
    retry_join: Vec<String>,
    retry_max_attempts: u64,
}

#[derive(Deserialize)]
struct Stats {
    client: ClientStats,
}

#[derive(Deserialize)]
struct ClientStats {
    heartbeat_ttl: String,
    last_heartbeat: String,
    known_servers: String,
}

impl Api {
    pub fn new(settings: ClientSettings) -> Self {
        Self { health_checks: Client::new(settings.clone()), calls: Client::new(settings) }
    }

    fn problem(&self, reason: Reason, what: impl Display) -> Problem {
        Problem::new(reason, format!("Nomad at {}: {what}", self.calls.settings.location))
    }

    /// Also says whether the connection is a new one.
    pub async fn check_health(&self) -> (HealthCheck, bool) {
        let reply = match self
            .health_checks
            .call(Call::get("/v1/agent/health?type=client").without_token())
            .await
        {
            Ok(reply) => reply,
            Err(error) => {
                let problem = self.problem(Reason::AgentUnreachable, &error);
                let is_up = matches!(error, Error::Tls(_) | Error::NotHttp | Error::TooLarge(_));
                return (
                    if is_up {
                        HealthCheck::Unreadable(problem)
                    } else {
                        HealthCheck::Absent(problem)
                    },
                    true,
                );
            }
        };
        let health = match json::parse(&reply.body) {
            Ok(Health { client }) if client.ok => HealthCheck::HasServers,
            Ok(Health { client }) if client.message.contains("not enabled") => {
                HealthCheck::Absent(self.problem(Reason::NotAClient, "it is not a client"))
            }
            Ok(_) => HealthCheck::NoServers,
            Err(_) => HealthCheck::Unreadable(self.unexpected(Reason::AgentUnreachable, &reply)),
        };
        (health, reply.reconnected)
    }

    pub async fn read_self(&self) -> AgentSelf {
        let reply = match self.calls.call(Call::get("/v1/agent/self").without_deadline()).await {
            Ok(reply) => reply,
            Err(Error::Token(why)) => {
                return AgentSelf::Denied(Problem::new(Reason::AgentDenied, why));
            }
            Err(error) => return AgentSelf::Failed(self.problem(Reason::AgentUnreachable, error)),
        };
        if reply.status.is_success() {
            let unreadable = |why| AgentSelf::Failed(self.problem(Reason::AgentUnreachable, why));
            client_info(&reply.body).map_or_else(unreadable, AgentSelf::Read)
        } else if let Some(denial) = self.denial(&reply, "agent:read") {
            AgentSelf::Denied(denial)
        } else if reply.status == 500 && mentions(&reply, NO_SERVER) {
            AgentSelf::Blocked
        } else {
            AgentSelf::Failed(self.unexpected(Reason::AgentUnreachable, &reply))
        }
    }

    pub async fn push(&self, servers: &[Endpoint]) -> Result<(), Problem> {
        let query: Vec<String> =
            servers.iter().map(|one| format!("address={}", url_part(&one.to_string()))).collect();
        let call = Call::new(Method::PUT, format!("/v1/agent/servers?{}", query.join("&")));
        let refused = |what| self.problem(Reason::ReloadFailed, what);
        match self.calls.call(call.without_deadline()).await {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) if reply.status == 400 => {
                Err(refused("it could not ping the servers that we pushed".into())
                    .detail(reply.excerpt()))
            }
            Ok(reply) => Err((self.denial(&reply, "agent:write"))
                .unwrap_or_else(|| self.unexpected(Reason::ReloadFailed, &reply))),
            Err(error) => Err(refused(format!("the push failed: {error}"))),
        }
    }

    /// Any call that the client forwards with success ends its backoff. Says whether this one did.
    pub async fn wake(&self) -> bool {
        let reply = self
            .calls
            .call(Call::get("/v1/status/leader").without_deadline().without_token())
            .await;
        reply.is_ok_and(|reply| reply.status.is_success())
    }

    fn denial(&self, reply: &Reply, needed: &str) -> Option<Problem> {
        let is_denied = reply.status == 403 || mentions(reply, REFUSAL);
        let what = match self.calls.settings.token {
            Some(_) => format!("the token is unknown, or lacks {needed}"),
            None => "ACLs are on, and rejoin has no token".to_owned(),
        };
        is_denied.then(|| self.problem(Reason::AgentDenied, what))
    }

    fn unexpected(&self, reason: Reason, reply: &Reply) -> Problem {
        let what = match reply.status.as_u16() {
            400 if reply.excerpt().contains("HTTPS") => "it needs https:// and ca_file".to_owned(),
            429 => "it has too many connections from this host (HTTP 429)".to_owned(),
            status => format!("the reply is not what was asked for (HTTP {status})"),
        };
        let problem = self.problem(reason, what);
        if reply.status.is_success() { problem } else { problem.detail(reply.excerpt()) }
    }
}

fn client_info(body: &[u8]) -> Result<ClientInfo, &'static str> {
    let SelfReply { config, stats: Stats { client } } = json::parse(body)?;
    let duration = |text| go_duration(text).ok_or("its heartbeat times are unreadable");
    let known = client.known_servers.split(',').filter_map(|address| address.parse().ok());
    let mut known_servers: Vec<Endpoint> = known.collect();
    known_servers.sort();
    Ok(ClientInfo {
        heartbeat_age: duration(&client.last_heartbeat)?,
        heartbeat_ttl: duration(&client.heartbeat_ttl)?,
        known_servers,
        region: config.region,
        join: JoinConfig {
            files: config.files,
            has_exec_entry: config
                .client
                .server_join
                .retry_join
                .iter()
                .any(|entry| entry.ends_with("/nomad.ips")),
            retry_max: config.client.server_join.retry_max_attempts,
            retry_join: config.client.server_join.retry_join.into_iter().map(Secret::new).collect(),
            servers: config.client.servers,
        },
    })
}

/// Reads a duration as Go prints it, such as `1m30.1s` or `412µs`. A negative one is zero.
fn go_duration(text: &str) -> Option<Duration> {
    let (is_negative, mut rest) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "µs" | "us" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            // The cast saturates, at a span that a clock can still add.
            return Some(Duration::from_nanos(if is_negative {
                0
            } else {
                nanoseconds.round() as u64
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn go_durations_are_read() {
        let nanoseconds = |text| go_duration(text).map(|span| span.as_nanos());
        assert_eq!(nanoseconds("0s"), Some(0));
        assert_eq!(nanoseconds("412µs"), Some(412_000));
        assert_eq!(nanoseconds("58.2ms"), Some(58_200_000));
        assert_eq!(nanoseconds("-3s"), Some(0));
        assert!(nanoseconds("2562047h47m16.854775807s").is_some());
        for text in ["", "5", "s", "1.2.3s", "1d", "1s2", "NaNs"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_go_duration_parses_back(hours in 0..99_u64, minutes in 0..60_u64, nanos in 0..60_000_000_000_u64) {
            let text = format!("{hours}h{minutes}m{}.{:09}s", nanos / 1_000_000_000, nanos % 1_000_000_000);
            let span = Duration::from_secs(hours * 3600 + minutes * 60) + Duration::from_nanos(nanos);
            prop_assert_eq!(go_duration(&text), Some(span));
        }
    }
}
