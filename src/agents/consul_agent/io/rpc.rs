//! Asks a Consul server for its leader on its RPC port, which needs no token.
//!
//! A server's HTTP API usually listens only on loopback, and every client can reach this port. It
//! speaks Go's `net/rpc` in MessagePack: a header, and then a body.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::agents::consul_agent::logic::ProbeResult;
use crate::model::Endpoint;
use crate::model::time::secs;
use crate::system::tcp::connect;
use crate::system::tls::TlsSettings;

const TIMEOUT: Duration = secs(1);
/// The first byte of a connection says what follows.
const START_RPC: u8 = 0;
const START_TLS: u8 = 3;
const MAX_REPLY_BYTES: usize = 2048;

/// `None` if the server is silent, or will not say.
pub async fn ask(
    server: &Endpoint,
    datacenter: Option<&str>,
    tls: &TlsSettings,
) -> Option<ProbeResult> {
    let request = request(datacenter.unwrap_or_default())?;
    let (stream, round_trip) = connect(server).await.ok()?;
    let exchanges = async {
        // With no certificate of ours, TLS opens no server that is closed to plain text.
        let stream = match tls.identity {
            None => stream,
            Some(_) => match over_tls(stream, &request, tls).await {
                Ok(result) => return Some(result),
                Err(_) => connect(server).await.ok()?.0,
            },
        };
        exchange(stream, &request).await.ok()
    };
    timeout(round_trip.allow(TIMEOUT), exchanges).await.ok()?
}

/// The certificate is not checked. We send no secret, and the agent checks the server itself.
async fn over_tls(
    mut stream: TcpStream,
    request: &[u8],
    tls: &TlsSettings,
) -> io::Result<ProbeResult> {
    stream.write_all(&[START_TLS]).await?;
    exchange(tls.connect_unverified(stream).await?, request).await
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &[u8],
) -> io::Result<ProbeResult> {
    stream.write_all(request).await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    while reply.len() < MAX_REPLY_BYTES && stream.read_buf(&mut reply).await? > 0 {
        if let Some((error, leader)) = parse(&reply) {
            // Without TLS's closing message, the server would log an error.
            let _ = stream.shutdown().await;
            return interpret(error, leader).ok_or(io::ErrorKind::InvalidData.into());
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn interpret(error: &str, leader: &str) -> Option<ProbeResult> {
    match (error, leader) {
        ("", "") => Some(ProbeResult::Leaderless),
        ("", leader) => leader.parse().ok().map(ProbeResult::Ready),
        // It tried to pass the call on to the datacenter that we named.
        _ if error.contains("No path to datacenter")
            || error.contains("Remote DC has no server") =>
        {
            Some(ProbeResult::OtherDatacenter)
        }
        _ => None,
    }
}

fn request(datacenter: &str) -> Option<Vec<u8>> {
    let text = |text: &str| {
        let length = u16::try_from(text.len()).ok()?.to_be_bytes();
        Some([&[0xda], &length[..], text.as_bytes()].concat())
    };
    let header =
        [vec![0x82], text("ServiceMethod")?, text("Status.Leader")?, text("Seq")?, vec![1]];
    let body = [vec![0x81], text("Datacenter")?, text(datacenter)?];
    Some([vec![START_RPC], header.concat(), body.concat()].concat())
}

/// The header's error and the body's text, once the reply is whole.
fn parse(mut reply: &[u8]) -> Option<(&str, &str)> {
    let fields = reply.split_off_first()?.checked_sub(0x80).filter(|count| *count < 16)?;
    let mut error = "";
    for _ in 0..fields {
        if let ("Error", value) = (scalar(&mut reply)?, scalar(&mut reply)?) {
            error = value;
        }
    }
    Some((error, if error.is_empty() { scalar(&mut reply)? } else { "" }))
}

/// Takes one string. A small number or a nil reads as empty.
fn scalar<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = match *bytes.split_off_first()? {
        0..=0x7f | 0xc0 => 0,
        short @ 0xa0..=0xbf => usize::from(short - 0xa0),
        0xd9 => usize::from(*bytes.split_off_first()?),
        0xda => u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?).into(),
        _ => return None,
    };
    str::from_utf8(bytes.split_off(..length)?).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REPLY: &[u8] =
        b"\x83\xa5Error\xa0\xa3Seq\x01\xadServiceMethod\xadStatus.Leader\xad10.0.0.1:8300";

    #[test]
    fn a_reply_is_read_only_when_it_is_whole() {
        assert_eq!(parse(REPLY), Some(("", "10.0.0.1:8300")));
        assert!((0..REPLY.len()).all(|end| parse(&REPLY[..end]).is_none()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_damage_makes_the_parser_panic(place in 0..REPLY.len(), byte: u8) {
            let mut reply = REPLY.to_vec();
            reply[place] = byte;
            let _ = parse(&reply);
        }
    }
}
