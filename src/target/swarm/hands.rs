//! Carries out the Swarm reconciler's actions.

use std::sync::Arc;

use futures_util::future::join_all;

use super::action::{Action, Event};
use super::docker::Docker;
use super::leave::Leave;
use super::memory::Memory;
use super::node::Look;
use super::publisher::Reading;
use super::reconciler::SwarmReconciler;
use super::token::JoinToken;
use super::{Settings, contact, records};
use crate::consul::{Consul, KvWrite, Registration};
use crate::disk::{Store, off_thread, read_text};
use crate::observe::metrics::Meters;
use crate::problem::{Problem, Reason};
use crate::servers::{Endpoint, View};
use crate::target::cooldown::Cooldown;
use crate::target::{Context, Hands, Inspection, Link, Mode, Target};

pub struct SwarmHands {
    settings: Settings,
    service: String,
    docker: Docker,
    consul: Arc<Consul>,
    store: Store<Memory>,
    leaves: Cooldown,
    meters: Meters,
}

impl SwarmHands {
    pub fn new(settings: &Settings, target: &Target, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            service: target.policy.selector.service.clone(),
            docker: Docker::new(settings.socket.clone()),
            consul: context.consul.clone(),
            store: Store::new(&context.state_dir, &target.name),
            leaves: Cooldown::new(&context.state_dir, &target.name),
            meters: context.meters.clone(),
        }
    }

    pub fn reconciler(&self, target: &Target, mode: Mode) -> SwarmReconciler {
        // A file that we cannot read may have said that this host was a manager.
        let unreadable = Memory { was_manager: self.store.exists(), ..Memory::default() };
        let memory = self.store.load().unwrap_or(unreadable);
        let interval = self.settings.leave_min_interval;
        let may_leave = self.settings.allow_leave && !matches!(mode, Mode::Once { .. });
        let leave = Leave::new(self.leaves.ration(may_leave.then_some(interval)));
        SwarmReconciler::new(
            &self.settings,
            &target.policy,
            target.splay.unwrap_or_default(),
            memory,
            leave,
        )
    }

    fn read_token_file(&self) -> Result<JoinToken, Problem> {
        let path = self.settings.token_file.clone().unwrap_or_default();
        let unreadable = |error| {
            Problem::new(Reason::TokenMissing, format!("cannot read {}: {error}", path.display()))
        };
        JoinToken::parse(
            &read_text(&path, 1 << 20).map_err(unreadable)?,
            &path.display().to_string(),
        )
    }

    async fn join(&self, manager: &Endpoint, token: &JoinToken) -> Result<(), Problem> {
        let outcome = self.docker.join(manager, token, &self.settings).await;
        self.meters.reload(outcome.is_ok());
        outcome.inspect(|()| tracing::info!(%manager, "joined the swarm"))
    }

    /// Looks once more first, because a leave cannot be undone.
    async fn leave(&self, node_id: Option<&str>) -> Result<(), Problem> {
        if node_id.is_some() {
            self.leaves.begin().await?;
        }
        let is_as_judged = matches!(self.docker.look().await, Look::Seen(node)
            if node.id.as_deref() == node_id
                && node.is_surely_no_manager()
                && (node_id.is_some() || node.is_unfinished_join()));
        if !is_as_judged {
            return Ok(());
        }
        let outcome = self.docker.leave().await;
        if node_id.is_some() {
            tracing::warn!(node_id, "leaving a dead swarm, to join the live one");
            self.meters.restart(outcome.is_ok());
        }
        outcome
    }

    async fn read(&self) -> Result<Reading, Problem> {
        let prefix = records::prefix(&self.service);
        let mut entries = self.consul.read_keys(&prefix, true).await?;
        if !self.settings.token_key.starts_with(&prefix) {
            entries.extend(self.consul.read_keys(&self.settings.token_key, false).await?);
        }
        let failed = |why| {
            Problem::new(Reason::ServersUnreachable, "this manager cannot list its swarm")
                .detail(why)
        };
        let nodes = self.docker.nodes().await.map_err(failed)?;
        let swarm = self.docker.swarm().await.map_err(failed)?;
        Ok(Reading { entries, swarm, nodes })
    }

    async fn write(&self, writes: Vec<KvWrite>) -> Result<(), Problem> {
        for write in writes {
            let outcome = self.consul.write_key(&write).await;
            self.meters.published(outcome.as_ref().copied().ok());
            if !outcome? {
                break;
            }
        }
        Ok(())
    }

    async fn advertise(
        &self,
        registration: &Registration,
        is_registered: bool,
    ) -> Result<(), Problem> {
        if is_registered && self.consul.renew(registration).await.is_ok() {
            return Ok(());
        }
        self.consul.register(registration).await
    }
}

impl Hands<SwarmReconciler> for SwarmHands {
    async fn perform(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Look => Event::Looked(self.docker.look().await),
            Action::ReadTokenFile => {
                Event::TokenFile(off_thread(move || self.read_token_file()).await)
            }
            Action::Save(memory) => {
                Event::Saved(off_thread(move || self.store.save(&memory).map(|()| memory)).await)
            }
            Action::Reach { errand, managers, cluster } => {
                Event::Reached(errand, contact::reach(&managers, cluster.as_deref()).await)
            }
            Action::Join { manager, token } => Event::Joined(self.join(&manager, &token).await),
            Action::Leave { node_id: None } => Event::Cleared(self.leave(None).await),
            Action::Leave { node_id } => Event::Left(self.leave(node_id.as_deref()).await),
            Action::Read => Event::Read(self.read().await),
            Action::Write(writes) => Event::Wrote(self.write(writes).await),
            Action::Advertise { registration, is_registered } => {
                Event::Advertised(self.advertise(&registration, is_registered).await)
            }
            Action::Deregister(id) => {
                let _ = self.consul.deregister(&id).await;
                Event::Deregistered
            }
        }
    }

    async fn inspect(&self, _: &Target, reconciler: &SwarmReconciler, view: &View) -> Inspection {
        use Reason::*;
        let greeting = |manager| async move { (manager, contact::greet(manager).await.map(drop)) };
        let greetings = join_all(view.servers.addresses().take(16).map(greeting)).await;
        let node = reconciler.node();
        let token = reconciler.supply.fitting(view).and_then(Result::ok);
        let identity = node.and_then(|node| node.id.as_ref());
        let links = vec![
            Link::ports(greetings),
            Link::new(
                "agent",
                &[AgentUnreachable, AgentDenied, SwarmLocked, NotAManager],
                node.map(|_| "Docker answers".to_owned()),
            ),
            Link::new(
                "join token",
                &[TokenMissing, TokenMalformed, TokenRejected, JoinedAsManager],
                token.map(|_| "its form is right, and no manager contradicts it".to_owned()),
            ),
            Link::new("cluster", &[WrongCluster], node.and_then(|node| node.cluster.clone())),
            Link::new(
                "membership",
                &[WriteFailed, ReloadFailed, NeverRegistered, NodeDown, NodeRemoved],
                identity.map(|id| format!("node {id}")),
            ),
        ];
        Inspection { changes: Vec::new(), links }
    }
}
