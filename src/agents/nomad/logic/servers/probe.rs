//! What a probe of one server can find.

use std::fmt;
use std::time::SystemTime;

use super::ClusterId;
use crate::engine::raft::{Answer, RaftView};
use crate::model::certificate::Certificate;
use crate::model::text::some_of;
use crate::model::{Problem, Reason};

/// What a probe needs to know of the client, to see the server as the client would.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientProfile {
    pub region: Option<String>,
    /// The TLS settings are unknown until Nomad's config or the client has been read.
    pub uses_rpc_tls: Option<bool>,
    pub verifies_server_name: Option<bool>,
    /// The same agent is a server too.
    pub is_server: bool,
    /// A quick rescue has failed, so a slower probe is worth its time.
    pub is_long_stranded: bool,
    /// A whole fleet may be asking the servers, so one that is slow must not be taken for silent.
    pub is_in_a_large_fleet: bool,
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub result: ProbeResult,
    pub certificate_ends: Option<SystemTime>,
    /// It is absent unless the server's HTTP API answered.
    pub raft: Option<RaftView>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Silent(String),
    /// Its RPC port answers, and turns us away.
    Refuses(Refusal),
    /// Its RPC port answers, and its HTTP API could not be asked.
    PortOpen,
    Leaderless,
    Ready(ServerInfo),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerInfo {
    pub regions: Vec<String>,
    pub cluster: ClusterId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    ConnectionLimit,
    /// It accepts a connection, and ends it at the first data, with TLS or without.
    Reset,
    NoTls,
    NeedsTls,
    /// What is wrong with it, as the end of a sentence.
    ServerCertificate(String),
    OurCertificate {
        is_unknown_ca: bool,
    },
}

impl From<ProbeResult> for Probe {
    fn from(result: ProbeResult) -> Self {
        Self { result, certificate_ends: None, raft: None }
    }
}

impl ServerInfo {
    pub fn serves(&self, region: Option<&str>) -> bool {
        region.is_none_or(|own| self.regions.iter().any(|one| one == own))
    }
}

impl ProbeResult {
    /// `raft` is from the same probe.
    pub fn answer(&self, raft: Option<&RaftView>) -> Answer {
        match (self, raft) {
            (Self::Silent(why), _) => Answer::of_failure(why),
            (Self::Refuses(why), _) if why.is_about_tls() => Answer::Differs("TLS"),
            (_, Some(view)) => Answer::Raft(view.clone()),
            (_, None) => Answer::Closed,
        }
    }

    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Silent(_))
    }

    pub fn info(&self) -> Option<&ServerInfo> {
        match self {
            Self::Ready(info) => Some(info),
            _ => None,
        }
    }

    /// Takes into account the names in the server's certificate, and whether it refused ours.
    pub fn given_handshake(
        self,
        names: &[String],
        refusal: Option<Refusal>,
        client: &ClientProfile,
    ) -> Self {
        let region = client.region.as_deref();
        // If the server is of another region, that is the cause and its certificate is right.
        if self.info().is_some_and(|info| !info.serves(region)) {
            return self;
        }
        let misnamed = region.and_then(|region| why_misnamed(names, "server", region));
        let misnamed = misnamed.filter(|_| client.verifies_server_name != Some(false));
        misnamed.map(Refusal::ServerCertificate).or(refusal).map_or(self, Self::Refuses)
    }
}

impl ClientProfile {
    pub fn expects_another_name(&self, names: &[String]) -> bool {
        self.region.as_ref().is_some_and(|region| why_misnamed(names, "server", region).is_some())
    }
}

/// Nomad's certificates are named `ROLE.REGION.nomad`. One with no such name is not judged.
fn why_misnamed(names: &[String], role: &str, region: &str) -> Option<String> {
    let wanted = format!("{role}.{region}.nomad");
    let is_right = |name: &String| {
        *name == wanted || *name == format!("server.{region}.nomad") || name.starts_with('*')
    };
    let found = some_of(names.iter().filter(|name| name.ends_with(".nomad")));
    (!found.is_empty() && !names.iter().any(is_right))
        .then(|| format!("is for {found}, and not for {wanted}"))
}

/// What is wrong with this host's certificate, as far as it shows by itself.
pub fn own_certificate_fault(own: &Certificate, now: SystemTime, region: &str) -> Option<String> {
    own.why_out_of_date(now).or_else(|| why_misnamed(&own.dns_names, "client", region))
}

impl Refusal {
    pub fn is_about_tls(&self) -> bool {
        !matches!(self, Self::ConnectionLimit | Self::Reset)
    }

    /// `own_fault` is from [`own_certificate_fault`].
    pub fn problem(&self, own_fault: Option<String>) -> Problem {
        let tls = |message: String| Problem::new(Reason::TlsFailed, message);
        match (self, own_fault) {
            (Self::ConnectionLimit, _) => Problem::new(
                Reason::NodeRejected,
                "the servers close each new connection from this host; they may have reached \
                 their connection limit",
            )
            .hint("Raise limits.rpc_max_conns_per_client on the servers, if many clients share one address."),
            (Self::Reset, _) => Problem::new(Reason::ServersUnreachable, "each connection to the servers' RPC port is reset as soon as it carries data")
                .hint("Look for a firewall or proxy between this host and the servers."),
            (Self::NeedsTls, _) => tls("the servers require TLS on their RPC port, and this client does not use it".into())
                .hint("Give the client a tls block with rpc = true, and a certificate from the servers' CA."),
            (Self::NoTls, _) => tls("this host uses TLS, but the servers' RPC port does not".into())
                .hint("Give the servers and the client the same tls { rpc } setting."),
            (Self::ServerCertificate(why), _) => tls(format!("the servers' certificate {why}"))
                .hint("Replace the servers' certificate, or correct this host's ca_file, region or clock."),
            (Self::OurCertificate { is_unknown_ca }, fault) => {
                let fault = match fault {
 _ if *is_unknown_ca => "is from a CA that they do not trust".into(),
 Some(fault) => fault,
 None => "may be from another CA".into(),
};
                tls(format!("the servers refuse this host's certificate, which {fault}"))
                .hint("Give this host a valid client certificate from the servers' CA, for its region.")
            }
        }
    }
}

impl fmt::Display for ProbeResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent(why) => write!(f, "does not answer: {why}"),
            Self::Refuses(refusal) => write!(f, "refuses: {}", refusal.problem(None).message),
            Self::PortOpen => f.write_str("answers on its RPC port, but not over HTTP"),
            Self::Leaderless => f.write_str("has no leader"),
            Self::Ready(info) => {
                write!(f, "has a leader, and knows the regions {}", some_of(&info.regions))
            }
        }
    }
}
