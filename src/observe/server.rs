//! Accepts HTTP connections, so that no client can starve another or the reconcilers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::routes::Routes;
use crate::schedule::{millis, secs};

const MOST_CONNECTIONS: u64 = 128;
/// A connection carries one request, and has this long for it.
const LIFETIME: Duration = secs(10);
const LARGEST_REQUEST: usize = 16 << 10;

pub async fn serve(listener: TcpListener, routes: Routes) -> Infallible {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = MOST_CONNECTIONS.min(descriptors / 4) as usize;
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(millis(50)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes room. Were the newest refused, idlers could shut out a health check.
        if open.len() >= most
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tokio::spawn(converse(stream, routes.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, routes: Routes) {
    let answer = service_fn(|request: Request<_>| {
        ready(Ok::<_, Infallible>(routes.answer(request.method(), request.uri().path())))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(LARGEST_REQUEST)
        .serve_connection(TokioIo::new(stream), answer);
    // A client's mistakes are its own, and logging them would let it fill the log.
    let _ = tokio::time::timeout(LIFETIME, connection).await;
}
