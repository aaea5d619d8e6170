//! Carries out a manager's actions.

use std::sync::Arc;

use super::logic::{Action, Event, ManagerReconciler, SwarmSnapshot};
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::io::{LocalNode, probe_managers};
use crate::agents::swarm::logic::records;
use crate::agents::target::Context;
use crate::consul::{Consul, KvWrite, Registration};
use crate::engine::{Executor, Inspection, ServerView, TargetSettings};
use crate::model::{Problem, Reason};
use crate::telemetry::Metrics;

pub struct ManagerExecutor {
    pub local: Arc<LocalNode>,
    consul: Arc<Consul>,
    service: String,
    token_key: String,
    metrics: Metrics,
}

impl ManagerExecutor {
    pub fn new(settings: &SwarmSettings, context: &Context) -> Self {
        Self {
            local: LocalNode::new(settings, context),
            consul: context.consul.clone(),
            service: context.target.policy.selector.service.clone(),
            token_key: settings.token_key.clone(),
            metrics: context.carryover.metrics.clone(),
        }
    }

    async fn read_swarm(&self) -> Result<SwarmSnapshot, Problem> {
        let prefix = records::prefix(&self.service);
        let mut entries = self.consul.read_keys(&prefix, true).await?;
        if !self.token_key.starts_with(&prefix) {
            entries.extend(self.consul.read_keys(&self.token_key, false).await?);
        }
        let failed = |why| {
            Problem::new(Reason::ServersUnreachable, "this manager cannot list its swarm")
                .detail(why)
        };
        let nodes = self.local.docker.nodes().await.map_err(failed)?;
        let swarm = self.local.docker.swarm().await.map_err(failed)?;
        Ok(SwarmSnapshot { entries, swarm, nodes })
    }

    async fn write_keys(&self, writes: Vec<KvWrite>) -> Result<(), Problem> {
        for write in writes {
            let outcome = self.consul.write_key(&write).await;
            self.metrics.published(outcome.as_ref().copied().ok());
            let was_written = outcome?;
            if !was_written {
                break;
            }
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

impl Executor<ManagerReconciler> for ManagerExecutor {
    async fn execute(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Monitor(action) => Event::Monitor(self.local.clone().execute(action).await),
            Action::ReadSwarm => Event::SwarmRead(self.read_swarm().await),
            Action::ProbeOwner(probe) => Event::OwnerProbed(probe_managers(&probe).await),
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
        LocalNode::inspect(manager.monitor.node(), None, view).await
    }
}
