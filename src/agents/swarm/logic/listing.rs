//! What managers say in their service's metadata, and what a host can tell from it.

use std::collections::BTreeMap;

use super::JoinToken;
use super::records::{Cluster, VERSION};
use crate::engine::ServerView;
use crate::model::{Endpoint, Problem, Reason, Server};

const META_CLUSTER: &str = "swarm_cluster";
const META_NODE: &str = "swarm_node";
const META_CA: &str = "swarm_ca";
/// Present only while the manager keeps the keys up to date.
const META_TOKEN: &str = "swarm_token_sha256";
/// Absent while Docker does not run the swarm.
const META_QUORUM: &str = "swarm_quorum";
const META_LOCKED: &str = "swarm_locked";
/// Present only while the swarm has two leaders.
const META_SPLIT: &str = "swarm_split";
/// Present only while the manager withholds the worker token, because anyone could read its key.
const META_WITHHELD: &str = "swarm_token_withheld";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ManagerState {
    #[default]
    Quorum,
    NoQuorum,
    Locked,
    /// Docker is stopped, starting or broken.
    Unavailable,
}

/// What a manager says of itself.
#[derive(Default)]
pub struct Meta<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    pub state: ManagerState,
    /// Given while it keeps the keys up to date.
    pub token: Option<&'a JoinToken>,
    pub has_two_leaders: bool,
    pub withholds_token: bool,
}

impl Meta<'_> {
    pub fn pairs(&self) -> BTreeMap<String, String> {
        let mut pairs =
            vec![(META_CLUSTER, self.cluster.to_owned()), (META_NODE, self.node.to_owned())];
        pairs.extend(match self.state {
            ManagerState::Quorum => Some((META_QUORUM, "true".to_owned())),
            ManagerState::NoQuorum => Some((META_QUORUM, "false".to_owned())),
            ManagerState::Locked => Some((META_LOCKED, "true".to_owned())),
            ManagerState::Unavailable => None,
        });
        if let Some(token) = self.token {
            pairs.extend([(META_CA, token.ca.clone()), (META_TOKEN, token.fingerprint())]);
        }
        pairs.extend(self.has_two_leaders.then(|| (META_SPLIT, "true".to_owned())));
        pairs.extend(self.withholds_token.then(|| (META_WITHHELD, "true".to_owned())));
        pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// The node IDs and addresses of this swarm's passing managers.
pub fn passing_nodes<'a>(
    view: &'a ServerView,
    cluster: &'a str,
) -> impl Iterator<Item = (&'a str, &'a Endpoint)> {
    let passing = view.current.iter().flat_map(|found| found.healthy.iter());
    let own = passing.filter(move |server| has(server, META_CLUSTER, cluster));
    own.filter_map(|server| Some((server.meta.get(META_NODE)?.as_str(), &server.address)))
}

pub fn two_leaders(message: impl AsRef<str>) -> Problem {
    Problem::new(Reason::SeveralClusters, message).hint(
        "Someone used --force-new-cluster while other managers were running. Keep the \
         two groups apart, choose one, and run `docker swarm leave --force` on the \
         managers of the other.",
    )
}

fn has(server: &Server, name: &str, value: &str) -> bool {
    server.meta.get(name).is_some_and(|found| found == value)
}

pub fn other_passing_swarm(view: &ServerView, own: &str) -> Option<Cluster> {
    let passing = || view.current.iter().flat_map(|found| found.healthy.iter());
    let id = passing().filter_map(|server| server.meta.get(META_CLUSTER)).find(|id| *id != own)?;
    let managers = passing().filter(|server| has(server, META_CLUSTER, id));
    Some(Cluster {
        version: VERSION,
        id: id.clone(),
        managers: managers.map(|server| server.address.clone()).collect(),
    })
}

fn failing<'a>(view: &'a ServerView, cluster: &'a str) -> impl Iterator<Item = &'a Server> {
    let failing = view.current.iter().flat_map(|found| found.failing.iter());
    failing.map(AsRef::as_ref).filter(move |server| has(server, META_CLUSTER, cluster))
}

pub fn locked_managers<'a>(
    view: &'a ServerView,
    cluster: &'a str,
) -> impl Iterator<Item = &'a Endpoint> {
    failing(view, cluster).filter(|it| has(it, META_LOCKED, "true")).map(|it| &it.address)
}

/// Whether this swarm's managers say that they have no quorum.
pub fn has_lost_quorum(view: &ServerView, cluster: &str) -> bool {
    passing_nodes(view, cluster).next().is_none()
        && failing(view, cluster)
            .any(|it| has(it, META_QUORUM, "false") || has(it, META_LOCKED, "true"))
}

/// The passing managers that keep the keys up to date, according to a fresh answer from Consul.
pub struct Publishers<'a> {
    pub cluster: &'a str,
    servers: Vec<&'a Server>,
}

impl<'a> Publishers<'a> {
    /// `None` if there are none, or if for a moment they are of two swarms.
    pub fn in_view(view: &'a ServerView) -> Option<Self> {
        let healthy = view.current.as_ref()?.healthy.iter().map(AsRef::as_ref);
        let servers: Vec<&Server> =
            healthy.filter(|server: &&Server| server.meta.contains_key(META_TOKEN)).collect();
        let cluster = servers.first()?.meta.get(META_CLUSTER)?;
        servers
            .iter()
            .all(|server| has(server, META_CLUSTER, cluster))
            .then_some(Self { cluster, servers })
    }

    fn any_has(&self, name: &str, value: &str) -> bool {
        self.servers.iter().any(|server| has(server, name, value))
    }

    /// A node that joined a swarm with two leaders could end up on the side that is given up.
    pub fn check_one_leader(&self) -> Result<(), Problem> {
        match self.any_has(META_SPLIT, "true") {
            true => Err(two_leaders("the swarm has two leaders, so this node waits")),
            false => Ok(()),
        }
    }

    /// Why the worker token's key is missing, if these managers say.
    pub fn why_no_token(&self) -> Option<Problem> {
        let message = "the managers publish no join token, because no ACL stops an anonymous \
                       caller from reading it in Consul";
        let hint = "Run `rejoin status` on a manager and follow its advice for tokens_public, or set \
                    token_file on this host.";
        self.any_has(META_WITHHELD, "true")
            .then(|| Problem::new(Reason::TokenMissing, message).hint(hint))
    }

    pub fn has_issued(&self, token: &JoinToken) -> bool {
        self.any_has(META_CA, &token.ca)
    }

    /// Spares Docker a join that fails after 10 s, or that would make this host a manager.
    pub fn check_worker_token(&self, token: &JoinToken) -> Result<(), Problem> {
        self.check_one_leader()?;
        if self.any_has(META_TOKEN, &token.fingerprint()) {
            Ok(())
        } else if self.has_issued(token) {
            let message =
                "the token is not the swarm's worker token; it was rotated, or is a manager token";
            Err(Problem::new(Reason::TokenRejected, message))
        } else {
            Err(Problem::new(
                Reason::WrongCluster,
                "the token and the managers belong to different swarms",
            ))
        }
    }
}
