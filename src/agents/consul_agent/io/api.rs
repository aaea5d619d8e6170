//! The local agent's own routes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::OptionFuture;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::self_reply::AgentSelf;
use crate::agents::consul_agent::logic::{AgentInfo, Contact, RECOVERY_TOKEN_HINT, RetryJoin, log};
use crate::agents::raft;
use crate::consul::members::{ALIVE, FAILED, Member};
use crate::consul::{Consul, reply};
use crate::engine::raft::Reading;
use crate::model::certificate::HostCertificate;
use crate::model::text::url_part;
use crate::model::time::secs;
use crate::model::{Endpoint, Problem, Reason, Secret};
use crate::system::files::off_thread;
use crate::system::http::{Call, Client, ClientSettings, Error, Reply, json};
use crate::system::lock;
use crate::system::tls::read_certificate;

const READ_TIMEOUT: Duration = secs(3);
/// Just over the time that the agent gives a silent server.
const JOIN_TIMEOUT: Duration = secs(12);
/// How long the log is read after its first line.
const LOG_SPAN: Duration = secs(1);
const MAX_SERVERS: usize = 16;

pub fn moved() -> Problem {
    let message = "the agent's retry_join has just changed, so rejoin did not join the agent";
    Problem::new(Reason::ReloadFailed, message)
}

pub struct Api {
    consul: Arc<Consul>,
    client: Client,
    /// A new connection of `client` tells the next check that the agent may have restarted. Calls
    /// that would fake that news or use it up go through this one.
    side_client: Client,
    /// Whether this token is an ordinary one. Asking about the recovery token puts an error in the
    /// agent's log, so it is asked once.
    judged_token: Mutex<Option<(Secret, bool)>>,
}

impl Api {
    pub fn new(consul: Arc<Consul>, settings: ClientSettings) -> Self {
        let (client, side_client) = (Client::new(settings.clone()), Client::new(settings));
        Self { consul, client, side_client, judged_token: Mutex::default() }
    }

    /// Also says whether the agent may be a new process. It fails only on a rate limit.
    pub async fn check_leader(&self) -> Result<(Contact, bool), Problem> {
        let reply = match self.consul.ask_for_leader(&self.client).await {
            Ok(reply) => reply,
            Err(Error::Timeout) => return Ok((Contact::Unanswered(self.unanswered()), false)),
            Err(error) => return Ok((Contact::AgentDown(self.unreachable(&error)), false)),
        };
        let page = reply.excerpt();
        let contact = if reply.status.is_success() {
            match json::parse::<String>(&reply.body).map(|text| (text.is_empty(), text.parse())) {
                Ok((true, _)) => Contact::Leaderless,
                Ok((_, Ok(leader))) => Contact::Leader(leader),
                _ => Contact::AgentDown(
                    self.consul.bad_reply("the leader in the reply is not a valid address"),
                ),
            }
        } else if reply::is_stranded(reply.status, &page) {
            Contact::Stranded(self.consul.refusal(reply.status, &page))
        } else if reply::is_busy(reply.status) {
            return Err(self.consul.refusal(reply.status, &page));
        } else if reply.status == StatusCode::INTERNAL_SERVER_ERROR {
            Contact::Unanswered(self.unanswered().detail(page))
        } else {
            Contact::AgentDown(self.consul.refusal(reply.status, &page))
        };
        Ok((contact, reply.reconnected))
    }

    async fn agent_self(&self, client: &Client) -> Result<(AgentSelf, Reply), Problem> {
        let reply = match client.call(Call::get("/v1/agent/self").within(READ_TIMEOUT)).await {
            // This call waits for a lock that the agent holds while it sends a change to a server.
            Err(Error::Timeout) if self.is_responsive().await => return Err(self.unanswered()),
            outcome => self.unless_refused(outcome)?,
        };
        if !reply.status.is_success() {
            return Err(self.consul.refusal(reply.status, &reply.excerpt()));
        }
        Ok((json::parse(&reply.body).map_err(|why| self.consul.bad_reply(why))?, reply))
    }

    async fn is_responsive(&self) -> bool {
        self.side_client.call(Call::get("/").within(secs(1))).await.is_ok()
    }

    pub async fn read_self(&self) -> Result<AgentInfo, Problem> {
        let (found, _) = self.agent_self(&self.client).await?;
        let mut info = found.info();
        // That port may be one that our own drop-in had long ago, so the servers' word beats it.
        if info.servers_gossip_port.is_some_and(|port| port != info.own_port()) {
            let port = self.live_servers().await.iter().map(|server| server.port).min();
            info.servers_gossip_port = port.or(info.servers_gossip_port);
        }
        let needs_recovery_token = info.has_acls && self.has_ordinary_token().await;
        Ok(AgentInfo { needs_recovery_token, certificate: self.certificate(&found).await, ..info })
    }

    pub async fn read_server(&self) -> Result<Reading, Problem> {
        raft::read_server("Consul", &self.side_client, &self.consul.client).await
    }

    /// The reply lists the whole pool, but the agent gives it from memory.
    async fn servers(&self, status: u8) -> Result<Vec<Member>, Problem> {
        let call = Call { limit: reply::MAX_BYTES, ..Call::get("/v1/agent/members") };
        let reply = self.unless_refused(self.client.call(call.within(READ_TIMEOUT)).await)?;
        let mut members: Vec<Member> =
            json::parse(&reply.body).map_err(|why| self.consul.bad_reply(why))?;
        members.retain(|member| member.status == status && member.is_server());
        Ok(members)
    }

    /// Their gossip addresses.
    pub async fn live_servers(&self) -> Vec<Endpoint> {
        let members = self.servers(ALIVE).await.unwrap_or_default().into_iter();
        let gossip = |it: Member| Some(Endpoint { host: it.addr.try_into().ok()?, port: it.port });
        let mut servers = Vec::from_iter(members.filter_map(gossip));
        servers.sort();
        servers
    }

    /// The RPC addresses of the servers in the agent's cluster. This needs no token.
    pub async fn peers(&self) -> Option<Vec<Endpoint>> {
        let mut peers: Vec<Endpoint> = self.status("peers").await?;
        // A lone server that has moved is still listed at its old address.
        peers.push(self.status("leader").await?);
        peers.sort();
        peers.dedup();
        peers.truncate(MAX_SERVERS);
        Some(peers)
    }

    async fn status<T: DeserializeOwned>(&self, what: &str) -> Option<T> {
        let call = Call::get(format!("/v1/status/{what}")).within(READ_TIMEOUT);
        let reply = self.side_client.call(call).await.ok().filter(|it| it.status.is_success())?;
        json::parse(&reply.body).ok()
    }

    /// Gossip would otherwise dial each of them for three days, and join whatever answers. They are
    /// found in the agent, because it may have met servers that we never saw.
    pub async fn forget_former_servers(&self) -> Result<(), Problem> {
        let failed = self.servers(FAILED).await?;
        let peers = self.peers().await.ok_or_else(|| self.unanswered())?;
        let is_former = |it: &&Member| peers.iter().all(|peer| peer.host.ip() != Some(it.addr));
        for member in failed.iter().filter(is_former) {
            let path = format!("/v1/agent/force-leave/{}?prune", url_part(&member.name));
            // The recovery token never has the right to do this.
            let reply = self.consul.client.call(Call::new(Method::PUT, path).within(JOIN_TIMEOUT));
            let reply = reply.await.map_err(|error| self.consul.unreachable(&error))?;
            if !reply.status.is_success() {
                return Err(self.consul.refusal(reply.status, &reply.excerpt()));
            }
            tracing::info!(server = %member.addr, "made the Consul agent forget an old server");
        }
        Ok(())
    }

    async fn certificate(&self, agent: &AgentSelf) -> Option<HostCertificate> {
        let (file, https) = (agent.certificate_file()?, agent.https_address());
        let on_disk = timeout(secs(1), off_thread(move || read_certificate(&file))).await;
        let served =
            https.as_ref().map(|address| self.client.settings.tls.served_certificate(address));
        let loaded = OptionFuture::from(served).await.flatten();
        Some(HostCertificate {
            loaded,
            on_disk: on_disk.unwrap_or_default(),
            at: SystemTime::now(),
        })
    }

    /// What the next warnings and errors in the agent's log mean. `None` if it will not show them.
    pub async fn read_log(&self) -> Option<Vec<Problem>> {
        let (call, began) =
            (Call::get("/v1/agent/monitor?loglevel=warn").within(secs(40)), Instant::now());
        match self.side_client.call(Call { stream_for: Some(LOG_SPAN), ..call }).await {
            // A stream that ends at once would otherwise be opened again in a busy loop.
            Ok(reply) if reply.status.is_success() && began.elapsed() >= LOG_SPAN => {
                Some(log::explain(&String::from_utf8_lossy(&reply.body)))
            }
            Err(Error::Timeout) => Some(Vec::new()),
            _ => None,
        }
    }

    /// The servers know every token but the agent's own recovery token.
    async fn has_ordinary_token(&self) -> bool {
        let Ok(Some(token)) = self.client.token().await else { return true };
        let known = lock(&self.judged_token).clone().filter(|(judged, _)| *judged == token);
        if let Some((_, is_ordinary)) = known {
            return is_ordinary;
        }
        let call = Call::get("/v1/acl/token/self?stale").within(secs(1));
        let Ok(reply) = self.client.call(call).await else { return false };
        let is_ordinary = reply.status.is_success();
        if is_ordinary || reply.status.is_client_error() {
            *lock(&self.judged_token) = Some((token, is_ordinary));
        }
        is_ordinary
    }

    /// The operator may start the agent for another cluster at any moment. So the process that gets
    /// the join must be the one that has just shown its `retry_join`.
    pub async fn join_unless_moved(
        &self,
        server: &Endpoint,
        loaded: Option<RetryJoin>,
    ) -> Result<(), Problem> {
        let client = Client::for_one_process(self.client.settings.clone());
        let (agent, reply) = self.agent_self(&client).await?;
        if Some(agent.info().retry_join) != loaded {
            return Err(moved());
        }
        // A proxy may allow only one call on each connection.
        let is_closed = reply.header("connection") == Some("close");
        self.join_through(if is_closed { &self.client } else { &client }, server).await
    }

    pub async fn join(&self, server: &Endpoint) -> Result<(), Problem> {
        self.join_through(&self.client, server).await
    }

    async fn join_through(&self, client: &Client, server: &Endpoint) -> Result<(), Problem> {
        let path = format!("/v1/agent/join/{}", url_part(&server.to_string()));
        let call = Call::new(Method::PUT, path).within(JOIN_TIMEOUT);
        let reply = self.unless_refused(client.call(call).await)?;
        if reply.status.is_success() {
            return Ok(());
        }
        let (problem, page) =
            (|message| Problem::new(Reason::GossipFailed, message), reply.excerpt());
        Err(match log::explain(&String::from_utf8_lossy(&reply.body)).into_iter().next() {
            Some(cause) if cause.reason != Reason::ServersUnreachable => cause,
            Some(_) => problem(format!(
                "a server answers on its RPC port, but not on its gossip port {}",
                server.port
            ))
            .hint("Open that port on the servers, or set the right one as [consul_agent] port."),
            None if reply::is_busy(reply.status) => self.consul.refusal(reply.status, &page),
            None => problem("the agent could not join a server that answers".into()),
        }
        .detail(page))
    }

    /// Fails if the agent is out of reach, or refuses the token.
    fn unless_refused(&self, outcome: Result<Reply, Error>) -> Result<Reply, Problem> {
        let reply = outcome.map_err(|error| self.unreachable(&error))?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let page = reply.excerpt();
        match self.consul.refusal(reply.status, &page).reason {
            // With no server, the agent cannot look up an ordinary token.
            Reason::ConsulDenied | Reason::ConsulAgentStranded => {
                Err(Problem::new(Reason::AgentDenied, "the Consul agent refused the token")
                    .hint(RECOVERY_TOKEN_HINT)
                    .detail(page))
            }
            _ => Ok(reply),
        }
    }

    fn unanswered(&self) -> Problem {
        Problem::new(Reason::ServersUnreachable, "the Consul agent gets no answer from its servers")
    }

    fn unreachable(&self, error: &Error) -> Problem {
        let location = &self.client.settings.location;
        match error {
            Error::Token(why) => Problem::new(Reason::AgentDenied, why).hint(RECOVERY_TOKEN_HINT),
            _ => Problem::new(Reason::AgentUnreachable, format!("Consul at {location}: {error}")),
        }
    }
}

#[cfg(test)]
mod tests;
