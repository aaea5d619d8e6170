//! Reads and writes a manager's keys in Consul.

use super::SwarmExecutor;
use crate::agents::swarm::config::SwarmSettings;
use crate::agents::swarm::logic::{
    RosterSnapshot, SwarmSnapshot, TokenKey, records, tokens_public,
};
use crate::consul::{KeyAccess, KvEntry, KvWrite};
use crate::model::{Problem, Reason};

impl SwarmExecutor {
    /// Every key that a swarm publishes.
    async fn read_published(&self) -> Result<Vec<KvEntry>, Problem> {
        let (prefix, token_key) = (records::prefix(&self.service), &self.settings.token_key);
        let mut entries = self.consul.read_keys(&prefix, true).await?;
        let manager_token =
            self.settings.bootstrap.then(|| records::manager_token_key(&self.service));
        for key in manager_token.iter().chain([token_key]).filter(|key| !key.starts_with(&prefix)) {
            entries.extend(self.consul.read_keys(key, false).await?);
        }
        Ok(entries)
    }

    pub(super) async fn read_swarm(&self) -> Result<SwarmSnapshot, Problem> {
        let entries = self.read_published().await?;
        let nodes = self.docker.nodes().await.map_err(cannot_list)?;
        let swarm = self.docker.swarm().await.map_err(cannot_list)?;
        Ok(SwarmSnapshot { entries, swarm, nodes })
    }

    /// A founder publishes before it leaves the roster, so the roster is read first.
    pub(super) async fn read_roster(&self, seeks_traces: bool) -> Result<RosterSnapshot, Problem> {
        let entries = self.consul.read_keys(&records::roster_prefix(&self.service), true).await?;
        let has_traces = seeks_traces && !self.read_published().await?.is_empty();
        Ok(RosterSnapshot { entries, has_traces })
    }

    pub(super) async fn write_keys(&self, writes: Vec<KvWrite>) -> Result<(), Problem> {
        for write in writes {
            self.refuse_if_public(&write).await?;
            let outcome = self.consul.write_key(&write).await;
            self.metrics.published(outcome.as_ref().copied().ok());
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

    pub(super) async fn check_token_keys(
        &self,
        keys: &[TokenKey],
    ) -> Result<Vec<KeyAccess>, Problem> {
        let mut access = Vec::new();
        for key in keys {
            access.push(self.consul.key_access(&key.name).await?);
        }
        Ok(access)
    }

    pub(super) async fn withdraw_tokens(&self, keys: &[TokenKey]) -> Result<(), Problem> {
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
}

pub fn guarded_keys(settings: &SwarmSettings, service: &str) -> Vec<TokenKey> {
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
