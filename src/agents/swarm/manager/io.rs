//! Carries out a manager's actions.

use std::sync::Arc;

use super::logic::{
    Action, BootstrapSnapshot, Event, ManagerReconciler, SwarmSnapshot, TokenKey, tokens_public,
};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::LocalNode;
use crate::agents::swarm::logic::records;
use crate::agents::target::Context;
use crate::consul::{Consul, KeyAccess, KvWrite, Registration};
use crate::engine::{Executor, Inspection, ServerView, TargetSettings};
use crate::model::{Problem, Reason};

pub struct ManagerExecutor {
    pub local: Arc<LocalNode>,
    pub guarded_keys: Vec<TokenKey>,
    consul: Arc<Consul>,
    service: String,
}

impl ManagerExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        let service = context.target.policy.selector.service.clone();
        Self {
            local: LocalNode::new(settings, context),
            guarded_keys: guarded_keys(settings, &service),
            consul: context.consul.clone(),
            service,
        }
    }

    async fn read_swarm(&self) -> Result<SwarmSnapshot, Problem> {
        let (prefix, token_key) = (records::prefix(&self.service), &self.local.settings.token_key);
        let mut entries = self.consul.read_keys(&prefix, true).await?;
        if !token_key.starts_with(&prefix) {
            entries.extend(self.consul.read_keys(token_key, false).await?);
        }
        let nodes = self.local.docker.nodes().await.map_err(cannot_list)?;
        let swarm = self.local.docker.swarm().await.map_err(cannot_list)?;
        Ok(SwarmSnapshot { entries, swarm, nodes })
    }

    async fn read_bootstrap_keys(
        &self,
        with_public_keys: bool,
        with_token: bool,
    ) -> Result<BootstrapSnapshot, Problem> {
        let entries = self.consul.read_keys(&records::managers_prefix(&self.service), true).await?;
        let mut snapshot =
            BootstrapSnapshot { entries, has_public_keys: None, manager_token: None };
        if with_public_keys {
            let public = self.consul.read_keys(&records::prefix(&self.service), true).await?;
            let token = self.consul.read_keys(&self.local.settings.token_key, false).await?;
            snapshot.has_public_keys = Some(!public.is_empty() || !token.is_empty());
        }
        if with_token {
            snapshot.manager_token =
                Some(self.local.docker.manager_token().await.map_err(cannot_list)?);
        }
        Ok(snapshot)
    }

    async fn init(&self) -> Result<(), Problem> {
        let outcome = self.local.docker.init(&self.local.settings).await;
        self.local.metrics.reload(outcome.is_ok());
        outcome.inspect(|()| tracing::info!("created the swarm"))
    }

    async fn write_keys(&self, writes: Vec<KvWrite>) -> Result<(), Problem> {
        for write in writes {
            self.refuse_if_public(&write).await?;
            let outcome = self.consul.write_key(&write).await;
            self.local.metrics.published(outcome.as_ref().copied().ok());
            let was_written = outcome?;
            if !was_written {
                break;
            }
        }
        Ok(())
    }

    /// Every write passes here, so no token is published on an old answer.
    async fn refuse_if_public(&self, write: &KvWrite) -> Result<(), Problem> {
        let (KvWrite::Set { key, .. } | KvWrite::Overwrite { key, .. }) = write else {
            return Ok(());
        };
        let Some(guarded) = self.guarded_keys.iter().find(|it| it.name == *key) else {
            return Ok(());
        };
        match self.consul.key_access(key).await? {
            KeyAccess::Private => Ok(()),
            KeyAccess::Public | KeyAccess::Exposed => Err(tokens_public(&[guarded])),
        }
    }

    async fn check_token_keys(&self, keys: &[TokenKey]) -> Result<Vec<KeyAccess>, Problem> {
        let mut access = Vec::new();
        for key in keys {
            access.push(self.consul.key_access(&key.name).await?);
        }
        Ok(access)
    }

    async fn withdraw_tokens(&self, keys: &[TokenKey]) -> Result<(), Problem> {
        for key in keys {
            let deletion = self.write_keys(vec![KvWrite::Delete { key: key.name.clone() }]).await;
            deletion.map_err(|problem| Problem {
                message: format!("{}, so the join token is still in {}", problem.message, key.name),
                ..problem
            })?;
            tracing::warn!(
                key = key.name,
                "withdrew a join token that anyone could read; rotate it: {}",
                key.rotation_command()
            );
        }
        Ok(())
    }

    /// A renewal fails if the agent has forgotten the service.
    async fn renew(&self, registration: &Registration) -> Result<(), Problem> {
        match self.consul.renew(registration).await {
            Ok(()) => Ok(()),
            Err(_) => self.consul.register(registration).await,
        }
    }
}

fn guarded_keys(settings: &SwarmSettings, service: &str) -> Vec<TokenKey> {
    if settings.allow_public_tokens {
        return Vec::new();
    }
    let (worker, manager) = (settings.token_key.clone(), records::manager_token_key(service));
    vec![
        TokenKey { name: worker, role: "worker", is_needed: settings.token_file.is_none() },
        TokenKey { name: manager, role: "manager", is_needed: settings.bootstrap },
    ]
}

fn cannot_list(why: String) -> Problem {
    Problem::new(Reason::ServersUnreachable, "this manager cannot list the nodes of its swarm")
        .detail(why)
}

fn node_changed(what: &str, node: &str, outcome: Result<(), String>) -> Event {
    if outcome.is_ok() {
        tracing::warn!(node, "{what} a node whose host is gone or was rebuilt");
    }
    Event::NodeChanged(outcome.map_err(|why| {
        let message = format!("the node {node} is gone, and could not be {what}");
        Problem::new(Reason::ReloadFailed, message).detail(why)
    }))
}

impl Executor<ManagerReconciler> for ManagerExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Monitor(action) => Event::Monitor(self.local.clone().monitor(action).await),
            Action::Join(action) => Event::Join(self.local.join(action).await),
            Action::Reset(departure) => Event::Reset(self.local.leave(departure).await),
            Action::ReadSwarm => Event::SwarmRead(self.read_swarm().await),
            Action::WriteKeys(writes) => Event::KeysWritten(self.write_keys(writes).await),
            Action::Register { registration, is_registered: true } => {
                Event::Registered(self.renew(&registration).await)
            }
            Action::Register { registration, .. } => {
                Event::Registered(self.consul.register(&registration).await)
            }
            Action::Deregister(id) => {
                let _ = self.consul.deregister(&id).await;
                Event::Deregistered
            }
            Action::ReadHosts => Event::HostsRead(self.consul.live_hosts().await),
            Action::Demote(id) => node_changed("demoted", &id, self.local.docker.demote(&id).await),
            Action::Remove(id) => node_changed("removed", &id, self.local.docker.remove(&id).await),
            Action::ReadBootstrapKeys { with_public_keys, with_token } => Event::BootstrapKeysRead(
                self.read_bootstrap_keys(with_public_keys, with_token).await,
            ),
            Action::WriteBootstrapKey(write) => {
                Event::BootstrapKeyWritten(self.write_keys(vec![write]).await)
            }
            Action::Init => Event::Initialised(self.init().await),
            Action::CheckTokenKeys(keys) => {
                Event::TokenKeysChecked(self.check_token_keys(&keys).await)
            }
            Action::WithdrawTokens(keys) => {
                Event::TokensWithdrawn(self.withdraw_tokens(&keys).await)
            }
        }
    }

    fn has_state_file(&self) -> bool {
        self.local.history.exists()
    }

    async fn inspect(
        self: Arc<Self>,
        _: &TargetSettings,
        manager: &ManagerReconciler,
        view: &ServerView,
    ) -> Inspection {
        let finding = match self.local.settings.allow_public_tokens {
            true => Some("allow_public_tokens is set, so rejoin does not check who can read it"),
            false => manager
                .has_checked_tokens()
                .then_some("Consul gives none to a caller with no token"),
        };
        LocalNode::inspect(manager.monitor.node(), finding, view).await
    }
}
