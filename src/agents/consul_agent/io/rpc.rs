//! Asks a Consul server for its leader and its cluster's marks on its RPC port, with no token.
//!
//! A server's HTTP API usually listens only on loopback, and every client can reach this port. It
//! speaks Go's `net/rpc` in MessagePack: a header, and then a body.

use std::io;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::agents::consul_agent::logic::{Marks, ProbeResult};
use crate::model::Endpoint;
use crate::model::text::sha256_hex;
use crate::model::time::secs;
use crate::system::tcp::connect;
use crate::system::tls::TlsSettings;

const TIMEOUT: Duration = secs(1);
/// The first byte of a connection says what follows.
const START_RPC: u8 = 0;
const START_TLS: u8 = 3;
const MAX_REPLY_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 32;
const MAX_SERVERS: usize = 16;

/// Also gives the server's Raft peers. `None` if it is silent, or will not say.
pub async fn ask(
    server: &Endpoint,
    datacenter: Option<&str>,
    tls: &TlsSettings,
) -> Option<(ProbeResult, Vec<Endpoint>)> {
    let (mut stream, round_trip) = connect(server).await.ok()?;
    let (datacenter, patience) = (datacenter.unwrap_or_default(), round_trip.allow(TIMEOUT));
    // With no certificate of ours, TLS opens no server that is closed to plain text.
    if tls.identity.is_some() {
        match over_tls(stream, datacenter, patience, tls).await {
            Err(error) if error.kind() != io::ErrorKind::TimedOut => {
                stream = connect(server).await.ok()?.0;
            }
            outcome => return outcome.ok(),
        }
    }
    Session { stream, patience }.question(datacenter).await.ok()
}

/// Whether the server turns our certificate down with an alert.
pub async fn refuses_certificate(server: &Endpoint, tls: &TlsSettings) -> bool {
    let Ok((stream, round_trip)) = connect(server).await else { return false };
    let error = over_tls(stream, "", round_trip.allow(TIMEOUT), tls).await.err();
    let cause = error.as_ref().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(cause, Some(rustls::Error::AlertReceived(_)))
}

/// The certificate is not checked. We send no secret, and the agent checks the server itself.
async fn over_tls(
    mut stream: TcpStream,
    datacenter: &str,
    patience: Duration,
    tls: &TlsSettings,
) -> io::Result<(ProbeResult, Vec<Endpoint>)> {
    stream.write_all(&[START_TLS]).await?;
    let stream = timeout_at(Instant::now() + patience, tls.connect_unverified(stream)).await??;
    Session { stream, patience }.question(datacenter).await
}

struct Session<S> {
    stream: S,
    /// How long each call may take.
    patience: Duration,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Session<S> {
    async fn question(mut self, datacenter: &str) -> io::Result<(ProbeResult, Vec<Endpoint>)> {
        self.stream.write_all(&[START_RPC]).await?;
        let own: Option<String> = self.call("Status.Leader", json!({})).await?;
        let own = own.ok_or(io::ErrorKind::InvalidData)?;
        // A server of another datacenter passes this call on, and so gives another answer.
        let named = self.call("Status.Leader", json!({"Datacenter": datacenter})).await?;
        let peers: Option<Option<Vec<String>>> = self.call("Status.Peers", json!({})).await?;
        let peers = peers
            .flatten()
            .into_iter()
            .flatten()
            .filter_map(|it| it.parse().ok())
            .take(MAX_SERVERS);
        let result = if named.as_ref() != Some(&own) {
            ProbeResult::OtherDatacenter
        } else if own.is_empty() {
            ProbeResult::Leaderless
        } else {
            let (leader, mut marks) = (own.parse().map_err(io::Error::other)?, Marks::new());
            // The marks that came before a call hung still count.
            let _ = self.read_marks(datacenter, &mut marks).await;
            ProbeResult::Ready { leader, marks }
        };
        // Without TLS's closing message, the server would log an error.
        let _ = timeout_at(Instant::now() + self.patience, self.stream.shutdown()).await;
        Ok((result, peers.collect()))
    }

    async fn read_marks(&mut self, datacenter: &str, marks: &mut Marks) -> io::Result<()> {
        // These calls must name a datacenter. A server lists its own first.
        let known: Option<Vec<String>> = match datacenter {
            "" => self.call("Catalog.ListDatacenters", json!({})).await?,
            _ => None,
        };
        let datacenter = known.iter().flatten().next().map_or(datacenter, String::as_str);
        let mut add = |kind: &str, value: &str| {
            if !value.is_empty() {
                marks.insert(format!("{kind}:{:.16}", sha256_hex(value.as_bytes())));
            }
        };
        // ACLs hide these. After a restore, the old servers stay listed for up to a minute.
        let query = json!({"Datacenter": datacenter, "AllowStale": true, "ServiceName": "consul"});
        let listed: Option<Listed> = self.call("Catalog.ServiceNodes", query).await?;
        let servers = listed.and_then(|it| it.service_nodes).unwrap_or_default();
        servers.iter().take(MAX_SERVERS).for_each(|server| add("server", &server.id));

        let query = json!({"Datacenter": datacenter, "AllowStale": true});
        let roots: Option<Roots> = self.call("ConnectCA.Roots", query).await?;
        roots.iter().for_each(|roots| add("ca", &roots.trust_domain));

        // Every cluster with ACLs makes this token once, and its secret is no secret.
        let query = json!({
            "Datacenter": datacenter, "AllowStale": true,
            "TokenID": "anonymous", "TokenIDType": "secret",
        });
        let read: Option<TokenRead> = self.call("ACL.TokenRead", query).await?;
        read.and_then(|it| it.token).iter().for_each(|token| add("acl", &token.create_time));
        Ok(())
    }

    /// `None` if the server refuses the call.
    async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        body: Value,
    ) -> io::Result<Option<T>> {
        let deadline = Instant::now() + self.patience;
        let mut request = Vec::new();
        for part in [json!({"ServiceMethod": method, "Seq": 1}), body] {
            rmp_serde::encode::write(&mut request, &part).map_err(io::Error::other)?;
        }
        let exchange = async {
            self.stream.write_all(&request).await?;
            self.stream.flush().await?;
            let mut reply = Vec::with_capacity(4096);
            while reply.len() < MAX_REPLY_BYTES && self.stream.read_buf(&mut reply).await? > 0 {
                if let Ok(body) = parse(&reply) {
                    return Ok(body);
                }
            }
            Err(io::ErrorKind::InvalidData.into())
        };
        timeout_at(deadline, exchange).await?
    }
}

/// It fails until the reply is whole.
fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<Option<T>, rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(reply);
    reader.set_max_depth(MAX_DEPTH);
    match Header::deserialize(&mut reader)?.error.is_empty() {
        true => T::deserialize(&mut reader).map(Some),
        false => IgnoredAny::deserialize(&mut reader).map(|_| None),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Header {
    error: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    service_nodes: Option<Vec<ListedServer>>,
}

#[derive(Deserialize)]
struct ListedServer {
    #[serde(default, rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Roots {
    #[serde(default)]
    trust_domain: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TokenRead {
    token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Token {
    #[serde(deserialize_with = "moment")]
    create_time: String,
}

/// Reads Go's binary form of a time: a version, seconds, nanoseconds and a zone. A token from before
/// Consul 1.4 has the zero time, which is no mark and reads as empty.
fn moment<'a, D: serde::Deserializer<'a>>(reader: D) -> Result<String, D::Error> {
    let bytes = <&[u8]>::deserialize(reader)?;
    let moment = bytes.get(1..13).ok_or_else(|| D::Error::custom("it is no time"))?;
    Ok(if moment.iter().all(|byte| *byte == 0) { String::new() } else { sha256_hex(moment) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HEADER: &[u8] = b"\x83\xa5Error\xa0\xa3Seq\x01\xadServiceMethod\xadACL.TokenRead";

    fn reply(moment: &[u8; 12], zone: &[u8; 2]) -> Vec<u8> {
        [HEADER, b"\x81\xa5Token\x81\xaaCreateTime\xaf\x01", moment, zone].concat()
    }

    fn mark(reply: &[u8]) -> Option<String> {
        Some(parse::<TokenRead>(reply).ok()??.token?.create_time)
    }

    #[test]
    fn a_reply_is_read_only_when_it_is_whole() {
        let reply = reply(&[0xfe; 12], b"\xff\xff");
        assert!(mark(&reply).is_some());
        assert!((0..reply.len()).all(|end| parse::<TokenRead>(&reply[..end]).is_err()));
    }

    #[test]
    fn the_zone_of_a_time_does_not_count_and_the_zero_time_is_no_mark() {
        assert_eq!(mark(&reply(&[7; 12], b"\xff\xff")), mark(&reply(&[7; 12], b"\0\x3c")));
        assert_ne!(mark(&reply(&[7; 12], b"\xff\xff")), mark(&reply(&[8; 12], b"\xff\xff")));
        assert_eq!(mark(&reply(&[0; 12], b"\xff\xff")).unwrap(), "");
    }

    #[test]
    fn a_reply_that_is_nested_without_end_is_refused() {
        let reply = [HEADER, b"\x81\xa1x", &[0x91; 100_000]].concat();
        assert!(parse::<TokenRead>(&reply).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_damage_makes_the_parser_panic(place in 0..HEADER.len() + 35, byte: u8) {
            let mut reply = reply(&[7; 12], b"\xff\xff");
            reply[place] = byte;
            let _ = parse::<TokenRead>(&reply);
        }
    }
}
