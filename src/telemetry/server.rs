//! Accepts HTTP connections, so that no client can starve another or the reconcilers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::routes::Routes;
use crate::model::time::{millis, secs};

const MAX_CONNECTIONS: u64 = 128;
/// A connection carries one request, and has this long for it.
const CONNECTION_TIMEOUT: Duration = secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

pub async fn serve(listener: TcpListener, routes: Routes) -> Infallible {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let max_open = MAX_CONNECTIONS.min(descriptors / 4) as usize;
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, caller)) = listener.accept().await else {
            tokio::time::sleep(millis(50)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes room. Were the newest refused, idlers could shut out a health check.
        if open.len() >= max_open {
            open.pop_front().iter().for_each(JoinHandle::abort);
        }
        open.push_back(tokio::spawn(serve_connection(stream, caller.ip(), routes.clone())));
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, caller: IpAddr, routes: Routes) {
    let answer = service_fn(|request: Request<Incoming>| {
        let (routes, (head, _)) = (&routes, request.into_parts());
        async move { Ok::<_, Infallible>(routes.answer(caller, &head.method, head.uri.path()).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), answer);
    // A client's mistakes are its own, and logging them would let it fill the log.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}
