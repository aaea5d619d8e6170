//! Asks whether any of some managers answers, and as which swarm.

use std::fmt;

use crate::model::Endpoint;
use crate::model::text::some_of;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagerProbe {
    pub managers: Vec<Endpoint>,
    /// With none, a manager of any swarm will do.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    /// `by_ip` is for Docker, which will not start if a name that it saved stops resolving.
    Reached {
        listed: Endpoint,
        by_ip: Endpoint,
    },
    /// Only managers of another swarm answered.
    OtherCluster,
    Silent(String),
}

/// One manager's IP address and cluster ID, or why it gave none.
pub type Handshake = Result<(Endpoint, String), String>;

impl ManagerProbe {
    /// The result, if the handshakes so far settle it. The first manager of the right swarm does.
    pub fn result(&self, handshakes: &[(Endpoint, Handshake)]) -> Option<ProbeResult> {
        let (mut met_other, mut silences) = (false, Vec::new());
        for (listed, handshake) in handshakes {
            match handshake {
                Ok((_, found)) if self.cluster.as_ref().is_some_and(|wanted| wanted != found) => {
                    met_other = true
                }
                Ok((by_ip, _)) => {
                    return Some(ProbeResult::Reached {
                        listed: listed.clone(),
                        by_ip: by_ip.clone(),
                    });
                }
                Err(why) => silences.push(format!("{listed}: {why}")),
            }
        }
        silences.sort();
        let result = if met_other {
            ProbeResult::OtherCluster
        } else {
            ProbeResult::Silent(some_of(silences))
        };
        (handshakes.len() >= self.managers.len()).then_some(result)
    }
}

impl ProbeResult {
    pub fn is_reached(&self) -> bool {
        matches!(self, Self::Reached { .. })
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reached { listed, .. } => write!(f, "{listed} answers"),
            Self::OtherCluster => f.write_str("only managers of another swarm answer"),
            Self::Silent(why) => write!(f, "none answers: {why}"),
        }
    }
}
