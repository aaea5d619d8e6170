//! Finds out whether a server is alive, without speaking its protocol.

use std::time::Duration;

use futures_util::future::select_ok;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::model::Endpoint;
use crate::model::time::secs;

const TIMEOUT: Duration = secs(1);

/// For a server whose protocol is unknown, and which need not react to anything.
pub async fn connects(server: &Endpoint) -> Result<(), String> {
    connect(server).await.map(drop)
}

pub async fn connect(server: &Endpoint) -> Result<TcpStream, String> {
    within_timeout(TcpStream::connect(server.to_string())).await
}

/// The kernel of a frozen server still accepts connections. So this closes its own half at once,
/// and waits for the server to react in any way.
pub async fn answers(server: &Endpoint) -> Result<(), String> {
    let exchange = async {
        let mut stream = TcpStream::connect(server.to_string()).await?;
        if stream.shutdown().await.is_ok() {
            let _reaction = stream.read(&mut [0]).await;
        }
        std::io::Result::Ok(())
    };
    within_timeout(exchange).await
}

async fn within_timeout<T>(
    exchange: impl Future<Output = std::io::Result<T>>,
) -> Result<T, String> {
    let outcome = tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| "no answer in time")?;
    outcome.map_err(|error| error.to_string())
}

pub async fn any_answers(servers: &[Endpoint]) -> bool {
    !servers.is_empty() && select_ok(servers.iter().map(|one| Box::pin(answers(one)))).await.is_ok()
}
