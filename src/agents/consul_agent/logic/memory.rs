//! What the host remembers about the cluster in which it last saw its agent joined.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::JoinAddress;
use crate::model::text::sha256_hex;
use crate::model::{Endpoint, StateFormat};

const AUTO_JOIN: &str = "provider=";

/// Values that only one cluster has, and that its servers tell to anyone. A server keeps them when
/// it moves, and a snapshot holds them. So one in common proves that two clusters are the same.
pub type Marks = BTreeSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// Their RPC addresses.
    pub servers: Vec<Endpoint>,
    /// It is empty if the servers would not say.
    pub marks: Marks,
}

/// The entries of a `retry_join`. One that is no address may hold a credential, and is kept only as
/// a digest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryJoin(BTreeSet<String>);

impl<'a> FromIterator<&'a str> for RetryJoin {
    fn from_iter<I: IntoIterator<Item = &'a str>>(entries: I) -> Self {
        let kept = |entry: &str| match entry.parse::<JoinAddress>() {
            Ok(address) => address.to_string(),
            Err(_) => {
                let kind = if entry.contains(AUTO_JOIN) { AUTO_JOIN } else { "" };
                format!("{kind}#{:.16}", sha256_hex(entry.as_bytes()))
            }
        };
        Self(entries.into_iter().map(kept).collect())
    }
}

impl RetryJoin {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn addresses(&self) -> impl Iterator<Item = JoinAddress> {
        self.0.iter().filter_map(|entry| entry.parse().ok())
    }

    pub fn has_auto_join(&self) -> bool {
        self.0.iter().any(|entry| entry.starts_with(AUTO_JOIN))
    }

    /// Whether it has an entry that `known` lacks, and that is none of these servers.
    pub fn leads_beyond(&self, known: &Self, servers: &[Endpoint]) -> bool {
        let is_a_server = |entry: &str| {
            let address = entry.parse::<JoinAddress>();
            address.is_ok_and(|address| servers.iter().any(|it| it.host == address.host))
        };
        self.0.difference(&known.0).any(|entry| !is_a_server(entry))
    }
}

/// How the operator has set up the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// What the agent has loaded. It is absent if the agent will not say.
    pub loaded: Option<RetryJoin>,
    /// What the other files in the drop-in's folder set.
    pub configured: RetryJoin,
    /// After a start with no server, its API would not take a join.
    pub needs_drop_in: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub cluster: Cluster,
    /// It is absent until the agent has been seen in a cluster.
    pub setup: Option<Setup>,
    /// The agent has changed its cluster, and has not yet been told to forget the old servers.
    pub knows_former_servers: bool,
    /// The gossip addresses that the agent may join, and can reach only through a restart.
    pub for_next_start: Vec<Endpoint>,
}

impl StateFormat for Memory {
    const KIND: &str = "cluster";
    const VERSION: u64 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_entry_that_is_no_own_server_points_elsewhere() {
        let known = RetryJoin::from_iter(["a.example", "provider=aws tag_value=blue"]);
        let servers = ["10.0.0.1:8300".parse().unwrap()];
        for (entries, is_elsewhere) in [
            (&[][..], false),
            (&["a.example", "10.0.0.1:9301", "provider=aws tag_value=blue"], false),
            (&["a.example", "10.0.0.2"], true),
            (&["provider=aws tag_value=green"], true),
        ] {
            let present = RetryJoin::from_iter(entries.iter().copied());
            assert_eq!(present.leads_beyond(&known, &servers), is_elsewhere, "{entries:?}");
        }
        assert!(!serde_json::to_string(&known).unwrap().contains("blue"));
    }
}
