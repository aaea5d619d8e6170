//! Finds out whether a server is alive, without speaking its protocol.

use std::future::{pending, ready};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::model::Endpoint;
use crate::model::time::{millis, secs};

pub const TIMEOUT: Duration = secs(1);
/// A resolver whose first name server is dead asks the next one after 5 s.
const LOOKUP_TIMEOUT: Duration = secs(12);
/// A server is dead if it accepts no connection for this long. It outlasts a pause of 2 s.
const SILENT_FOR: Duration = millis(2250);
/// The same for one whose kernel accepts connections, while the program does not react to them.
const FROZEN_FOR: Duration = secs(4);
/// The kernel repeats a lost packet only after a second, so one dial would prove little.
const REDIAL: Duration = millis(250);
/// More would only burden a server that is slow.
const MAX_ACCEPTED: usize = 4;

/// For a server whose protocol is unknown, and which need not react to anything.
pub async fn connects(server: &Endpoint) -> Result<(), String> {
    connect(server).await.map(drop)
}

/// How long a server takes to answer, because it is far away or busy.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrip(Duration);

impl RoundTrip {
    /// The average of `trips` that began at this moment, and have just ended.
    pub fn since(began: Instant, trips: u32) -> Self {
        Self(began.elapsed() / trips)
    }

    /// Stretches a time-out for a slow server. A new connection, TLS and a call take four trips.
    pub fn allow(self, timeout: Duration) -> Duration {
        timeout + 4 * self.0
    }
}

pub async fn connect(server: &Endpoint) -> Result<(TcpStream, RoundTrip), String> {
    let began = Instant::now();
    let stream = within(TIMEOUT, TcpStream::connect(server.to_string())).await?;
    Ok((stream, RoundTrip::since(began, 1)))
}

/// The kernel of a frozen server still accepts connections. So this closes its own half at once,
/// and waits for the server to react in any way.
pub async fn answers(server: &Endpoint, patience: Duration) -> Result<RoundTrip, String> {
    let began = Instant::now();
    let (stream, round_trip) = connect(server).await?;
    within(round_trip.allow(patience), reaction(stream)).await?;
    Ok(RoundTrip::since(began, 2))
}

async fn reaction(mut stream: TcpStream) -> io::Result<()> {
    if stream.shutdown().await.is_ok() {
        let _reaction = stream.read(&mut [0]).await;
    }
    Ok(())
}

async fn exchange(server: &Endpoint, accepted: &AtomicUsize) -> io::Result<()> {
    let stream = TcpStream::connect(server.to_string()).await?;
    accepted.fetch_add(1, Ordering::Relaxed);
    reaction(stream).await
}

/// A more patient [`answers`], which a slow or lossy path passes. It ends at the first answer.
pub async fn is_dead(server: &Endpoint) -> bool {
    let accepted = AtomicUsize::new(0);
    let mut dials = FuturesUnordered::new();
    // It adds up its own waits, so that a pause of this process does not count against the server.
    let mut waited = Duration::ZERO;
    while waited < if accepted.load(Ordering::Relaxed) == 0 { SILENT_FOR } else { FROZEN_FOR } {
        if accepted.load(Ordering::Relaxed) < MAX_ACCEPTED {
            dials.push(exchange(server, &accepted));
        }
        let first_answer = async {
            while let Some(outcome) = dials.next().await {
                if outcome.is_ok() {
                    return;
                }
            }
            pending().await
        };
        if timeout(REDIAL, first_answer).await.is_ok() {
            return false;
        }
        waited += REDIAL;
    }
    true
}

/// The addresses that a name has now. A name that cannot be resolved has none.
pub async fn resolve(server: &Endpoint) -> Vec<Endpoint> {
    let found = timeout(LOOKUP_TIMEOUT, lookup_host(server.to_string())).await;
    let hosts = found.into_iter().flatten().flatten().filter_map(|one| one.ip().try_into().ok());
    hosts.map(|host| Endpoint { host, port: server.port }).collect()
}

async fn within<T>(
    limit: Duration,
    exchange: impl Future<Output = io::Result<T>>,
) -> Result<T, String> {
    let outcome = timeout(limit, exchange).await.map_err(|_| "no answer in time")?;
    outcome.map_err(|error| error.to_string())
}

/// The first of the servers to answer.
pub async fn first_to_answer(servers: &[Endpoint]) -> Option<Endpoint> {
    let probes =
        servers.iter().map(|one| async move { answers(one, TIMEOUT).await.ok().map(|_| one) });
    let probes: FuturesUnordered<_> = probes.collect();
    probes.filter_map(ready).next().await.cloned()
}
