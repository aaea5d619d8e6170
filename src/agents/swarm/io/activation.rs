//! Finds out whether a connection to Docker's socket would start a Docker that was stopped.
//!
//! `systemctl stop docker` leaves `docker.socket` listening, and systemd starts dockerd for the next
//! connection. That includes one made while dockerd is still shutting down, when its process and
//! pid file look as they always do. So only systemd can tell.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::model::time::secs;
use crate::system::command::Command;
use crate::system::files::off_thread;
use crate::system::http::{ConnectGuard, Error};
use crate::system::lock;

pub const STOPPED: &str = "docker.service is not running";
/// For so long, systemd is not asked again about a Docker that is stopped.
const STOPPED_FOR: Duration = secs(2);

const SHOW: [&str; 4] = [
    "show",
    "--property=Id,ActiveState,InactiveEnterTimestampMonotonic,Listen",
    "docker.socket",
    "docker.service",
];

/// Refuses a new connection that would start Docker. One that is already open cannot start it.
pub struct ActivationGuard {
    socket: PathBuf,
    found_stopped_at: Mutex<Option<Instant>>,
}

impl ActivationGuard {
    pub fn new(socket: PathBuf) -> Self {
        Self { socket, found_stopped_at: Mutex::default() }
    }

    async fn is_stopped(&self) -> bool {
        let found_stopped_at = *lock(&self.found_stopped_at);
        if found_stopped_at.is_some_and(|at| at.elapsed() < STOPPED_FOR) {
            return true;
        }
        // If systemd does not answer, its last answer stands. With none, Docker may be running.
        let is_stopped =
            would_start_docker(&self.socket).await.unwrap_or(found_stopped_at.is_some());
        *lock(&self.found_stopped_at) = is_stopped.then(Instant::now);
        is_stopped
    }
}

impl ConnectGuard for ActivationGuard {
    fn check(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            if self.is_stopped().await { Err(Error::Connect(STOPPED.into())) } else { Ok(()) }
        })
    }
}

/// `None` if systemd runs, but does not say.
async fn would_start_docker(socket: &Path) -> Option<bool> {
    let path = socket.to_owned();
    let may_be_systemds = move || Path::new("/run/systemd/system").exists() && path.exists();
    if !off_thread(may_be_systemds).await {
        return Some(false);
    }
    let show = Command { program: "systemctl".into(), arguments: SHOW.map(String::from).into() };
    let units = show.output(secs(4)).await?;
    let socket = socket.to_owned();
    let is_armed = move || {
        armed_paths(&units).any(|path| is_same_file(path, &socket)) && !is_taken_over(&socket)
    };
    Some(off_thread(is_armed).await)
}

/// The paths at which `docker.socket` listens for a `docker.service` that is not running.
fn armed_paths(units: &str) -> impl Iterator<Item = &str> {
    let unit = |id| units.split("\n\n").find(|unit| has(unit, id)).unwrap_or_default();
    let (socket, service) = (unit("Id=docker.socket"), unit("Id=docker.service"));
    // Where only the socket is enabled, Docker has not run since boot, and waits for a client.
    let has_run = !has(service, "InactiveEnterTimestampMonotonic=0");
    // A connection that waits for a Docker that is starting would outlast a stop, too.
    let is_down = has(service, "ActiveState=activating")
        || has(service, "ActiveState=deactivating")
        || has(service, "ActiveState=failed")
        || (has(service, "ActiveState=inactive") && has_run);
    let is_armed = is_down && has(socket, "ActiveState=active");
    let lines = socket.lines().filter(move |_| is_armed);
    lines.filter_map(|line| line.strip_prefix("Listen=")?.strip_suffix(" (Stream)"))
}

fn has(unit: &str, property: &str) -> bool {
    unit.lines().any(|line| line == property)
}

fn is_same_file(path: &str, socket: &Path) -> bool {
    matches!((fs::canonicalize(path), socket.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

/// A dockerd that was started by hand replaces the socket's file. systemd goes on listening under
/// the same name, where no client can reach it.
fn is_taken_over(socket: &Path) -> bool {
    const LISTENING: &str = "00010000";
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let is_listener = |row: &&str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, LISTENING, _, _, _, path] => is_same_file(path, socket),
        _ => false,
    };
    String::from_utf8_lossy(&table).lines().filter(is_listener).count() > 1
}

#[cfg(test)]
mod tests {
    use super::armed_paths;

    fn is_armed(socket: &str, service: &str, stopped_at: u64) -> bool {
        let units = format!(
            "Listen=/run/docker.sock (Stream)\nId=docker.socket\nActiveState={socket}\n\
             InactiveEnterTimestampMonotonic=0\n\nId=docker.service\nActiveState={service}\n\
             InactiveEnterTimestampMonotonic={stopped_at}\n"
        );
        armed_paths(&units).eq(["/run/docker.sock"])
    }

    #[test]
    fn only_a_listening_socket_of_a_stopped_docker_is_avoided() {
        assert!(is_armed("active", "deactivating", 0));
        assert!(is_armed("active", "inactive", 5));
        assert!(is_armed("active", "failed", 5));
        assert!(is_armed("active", "activating", 5));
        assert!(!is_armed("active", "inactive", 0));
        assert!(!is_armed("active", "active", 5));
        assert!(!is_armed("inactive", "inactive", 5));
    }
}
