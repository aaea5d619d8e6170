//! Turns an address from an agent's own config into one to dial.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use crate::model::Endpoint;
use crate::model::time::millis;
use crate::system::http::is_on_this_host;
use crate::system::lock;

/// By port. An agent that is only restarting must not make us change its address.
static LAST_TO_ANSWER: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());

/// Whether it is for go-sockaddr, as in `{{ GetPrivateIP }}`.
pub fn is_template(address: &str) -> bool {
    address.contains("{{")
}

/// A template can only yield addresses of this host, so this tries those. It may block.
pub fn answering(port: u16) -> SocketAddr {
    let last = lock(&LAST_TO_ANSWER).iter().find(|last| last.port() == port).copied();
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces.iter().filter(|interface| !interface.is_link_local());
    let mut own: Vec<IpAddr> = usable.map(|interface| interface.ip()).collect();
    // Few templates yield the loopback, where another agent may have the port.
    own.sort_by_key(|ip| (Some(*ip) != last.map(|last| last.ip()), ip.is_loopback(), *ip));
    let deadline = Instant::now() + millis(1000);
    let found = (own.into_iter().map(|ip| SocketAddr::new(ip, port)))
        .take_while(|_| Instant::now() < deadline)
        .find(|address| TcpStream::connect_timeout(address, millis(100)).is_ok());
    if let Some(found) = found {
        let mut all = lock(&LAST_TO_ANSWER);
        all.retain(|last| last.port() != port);
        all.push(found);
    }
    found.or(last).unwrap_or((Ipv4Addr::LOCALHOST, port).into())
}

/// For `bind_addr` or `addresses.http`, which may list several addresses.
pub fn of_listener(addresses: &str, port: u16) -> String {
    let first = addresses.split_whitespace().next().unwrap_or("127.0.0.1");
    match first.parse::<IpAddr>() {
        // Go listens on both families then, and this host may have no `::1`.
        Ok(ip) if ip.is_unspecified() => format!("127.0.0.1:{port}"),
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if is_template(addresses) => answering(port).to_string(),
        Err(_) => format!("{first}:{port}"),
    }
}

/// For Consul's `address`, as in `https://{{ GetPrivateIP }}:8501`.
pub fn of_consul(address: &str) -> String {
    let (Some((before, _)), Some((_, after))) =
        (address.split_once("{{"), address.rsplit_once("}}"))
    else {
        return address.to_owned();
    };
    let port = after.rsplit_once(':').and_then(|(_, port)| port.trim().parse().ok());
    format!("{}{}", before.trim_end_matches('['), answering(port.unwrap_or(8500)))
}

/// A name that does not resolve in time is checked when we connect. It may block.
pub fn is_of_another_host(endpoint: &Endpoint) -> bool {
    let found = resolve_briefly(endpoint);
    !found.is_empty() && !found.iter().any(|ip| is_on_this_host(*ip))
}

pub fn resolve_briefly(endpoint: &Endpoint) -> Vec<IpAddr> {
    if let Some(ip) = endpoint.host.ip() {
        return vec![ip];
    }
    let (name, (sender, receiver)) = (endpoint.to_string(), mpsc::channel());
    let resolve = move || {
        sender.send(name.to_socket_addrs().into_iter().flatten().map(|one| one.ip()).collect())
    };
    let started = thread::Builder::new().spawn(resolve).ok();
    started.and_then(|_| receiver.recv_timeout(millis(500)).ok()).unwrap_or_default()
}
