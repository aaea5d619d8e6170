//! Calls to the local client.
//!
//! A call that Nomad is still serving is never abandoned. It would stay open inside Nomad, about
//! a hundred of them lock this host out of its own client, and an abandoned push runs later with
//! its stale list. So these calls have no deadline, and the reconciler has at most one of each
//! kind under way. The health check cannot block, and is what notices a frozen client.

use std::fmt::Display;

use hyper::Method;
use serde::Deserialize;

use super::config_flags::ConfigFlags;
use super::self_reply::client_info;
use crate::agents::nomad::logic::{AgentSelf, HealthCheck, Past};
use crate::model::text::url_part;
use crate::model::time::{millis, secs};
use crate::model::{Endpoint, Problem, Reason};
use crate::system::http::{Call, Client, ClientSettings, Error, Reply, json};
use crate::system::sockets::listener;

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

fn addresses(servers: &[Endpoint]) -> String {
    Vec::from_iter(servers.iter().map(|one| format!("address={}", url_part(&one.to_string()))))
        .join("&")
}

pub struct Api {
    pub(super) calls: Client,
    /// Has a connection to itself, whose loss tells us that the client may have restarted.
    health_checks: Client,
    config_flags: ConfigFlags,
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

impl Api {
    pub fn new(settings: ClientSettings) -> Self {
        Self {
            health_checks: Client::new(settings.clone()),
            calls: Client::new(settings),
            config_flags: ConfigFlags::default(),
        }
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
                let is_up = match &error {
                    Error::Tls(_) | Error::NotHttp | Error::TooLarge(_) | Error::Closed => true,
                    // An agent that refuses our certificate may only drop the connection.
                    Error::Connect(why) => why.contains("reset") || why.contains("handshake eof"),
                    _ => false,
                };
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
                HealthCheck::OnlyServer
            }
            Ok(_) => HealthCheck::NoServers,
            Err(_) => HealthCheck::Unreadable(self.unexpected(Reason::AgentUnreachable, &reply)),
        };
        (health, reply.reconnected)
    }

    /// Whether its metrics, which need no token and no server, say that it has registered.
    pub async fn reports_ready(&self) -> bool {
        let reply = self.calls.call(Call::get("/v1/metrics").without_token()).await;
        reply.is_ok_and(|it| String::from_utf8_lossy(&it.body).contains(r#""node_status":"ready""#))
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
            let mut client = match client_info(&reply.body) {
                Ok(client) => client,
                Err(why) => return AgentSelf::Failed(self.problem(Reason::AgentUnreachable, why)),
            };
            client.process =
                self.calls.settings.location.endpoint().and_then(listener).map(|it| it.inode);
            if !client.join.has_exec_entry {
                client.join.config_paths = self.config_flags.of(&client).await;
            }
            AgentSelf::Read(client.into())
        } else if let Some(denial) = self.denial(&reply, "agent:read") {
            if self.is_cut_off().await {
                AgentSelf::Blocked(Past::Unknown)
            } else {
                AgentSelf::Denied(denial)
            }
        } else if reply.status == 500 && mentions(&reply, NO_SERVER) {
            AgentSelf::Blocked(Past::Unknown)
        } else {
            AgentSelf::Failed(self.unexpected(Reason::AgentUnreachable, &reply))
        }
    }

    pub async fn push(&self, servers: &[Endpoint]) -> Result<(), Problem> {
        let call = Call::new(Method::PUT, format!("/v1/agent/servers?{}", addresses(servers)));
        let refused = |what| self.problem(Reason::ReloadFailed, what);
        match self.calls.call(call.without_deadline()).await {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) if reply.status == 400 => {
                Err(refused("it could not ping the servers that rejoin gave it".into())
                    .detail(reply.excerpt()))
            }
            Ok(reply) => Err((self.denial(&reply, "agent:write"))
                .unwrap_or_else(|| self.unexpected(Reason::ReloadFailed, &reply))),
            Err(error) => Err(refused(format!("could not give it the server list: {error}"))),
        }
    }

    pub async fn join(&self, servers: &[Endpoint]) -> Result<(), Problem> {
        #[derive(Deserialize)]
        struct Joined {
            num_joined: usize,
            error: String,
        }
        let call = Call::new(Method::PUT, format!("/v1/agent/join?{}", addresses(servers)));
        let reply = self.calls.call(call.within(secs(45))).await;
        let reply = reply.map_err(|error| self.problem(Reason::AgentUnreachable, error))?;
        let (message, hint, detail) = match json::parse(&reply.body) {
            Ok(Joined { num_joined: 1.., .. }) => return Ok(()),
            Ok(Joined { error, .. }) if error.to_lowercase().contains("crypt") => (
                "its gossip key differs from the other servers'",
                "Give all servers the same encrypt key.",
                error,
            ),
            Ok(Joined { error, .. }) => (
                "it cannot join the others on their gossip port",
                "Open the gossip port between the servers.",
                error,
            ),
            Err(_) => {
                return Err(self
                    .denial(&reply, "agent:write")
                    .unwrap_or_else(|| self.unexpected(Reason::ReloadFailed, &reply)));
            }
        };
        Err(Problem::new(Reason::GossipFailed, message).hint(hint).detail(detail))
    }

    /// Any call that the client forwards with success ends its backoff. An error is in Nomad's words.
    pub async fn wake(&self) -> Result<(), String> {
        match self.forward().await {
            Ok(reply) if reply.status.is_success() => Ok(()),
            Ok(reply) => Err(reply.excerpt()),
            Err(_) => Err(String::new()),
        }
    }

    async fn forward(&self) -> Result<Reply, Error> {
        self.calls.call(Call::get("/v1/status/leader").without_deadline().without_token()).await
    }

    /// A client with no server refuses a good token whose policy comes through a role.
    async fn is_cut_off(&self) -> bool {
        self.calls.settings.token.is_some()
            && self
                .forward()
                .await
                .is_ok_and(|reply| reply.status == 500 && mentions(&reply, NO_SERVER))
    }

    /// The next errors that the client logs. Nomad ends this call when we close it, but only once
    /// it has checked our token, so use it only on a client that accepts calls.
    pub async fn next_errors(&self) -> String {
        let call = Call::get("/v1/agent/monitor?log_level=error&plain=true").within(secs(40));
        let reply = self.calls.call(Call { stream_for: Some(millis(500)), ..call }).await;
        let reply = reply.ok().filter(|reply| reply.status.is_success());
        reply.map(|reply| String::from_utf8_lossy(&reply.body).into_owned()).unwrap_or_default()
    }

    pub(super) fn denial(&self, reply: &Reply, needed: &str) -> Option<Problem> {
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
            status => format!("unexpected reply (HTTP {status})"),
        };
        let problem = self.problem(reason, what);
        if reply.status.is_success() { problem } else { problem.detail(reply.excerpt()) }
    }
}
