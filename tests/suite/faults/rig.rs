//! What the tests of faults share.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::consul::{Consul, nomad_service};
use crate::lab::fake::{Fake, Request, catalog, reply};
use crate::lab::rejoin::{Rejoin, reasons};
use crate::lab::{Lab, Process, until, until_some};

pub const A: &str = "127.0.0.2";
pub const B: &str = "127.0.0.3";

/// A template that gives one line with every host.
pub const HOSTS: &str = "{{ servers | map(attribute='host') | join(' ') }}\n";
/// A reload that appends the file to `loaded`, as an agent would load it.
pub const LOADS: &str = "reload = ['sh', '-c', 'cat out >> loaded']";
/// A template, and the key that gives it the file `secret`.
pub const SECRET: &str = "{{ values.t }}\n";
pub const VALUE: &str = "values.t = { file = 'secret' }";

/// A real Consul that lists `A`.
pub fn listing(lab: &Lab) -> Consul {
    let consul = Consul::start(lab);
    consul.list_server(A, "passing");
    consul
}

/// Makes `ip` the only server, by moving the node that was listed as `A`.
pub fn replace(consul: &Consul, ip: &str) {
    consul.register(A, nomad_service(ip), "passing");
}

/// The section of a template target that watches the service `nomad`.
pub fn section(name: &str, file: &str, contents: &str, more: &str) -> String {
    let contents = json!(contents);
    format!(
        "[template.{name}]\nservice = 'nomad'\nfile = '{file}'\ncontents = {contents}\n{more}\n"
    )
}

/// Writes a config whose only target is `t`, with the file `out`.
pub fn configure(lab: &Lab, contents: &str, more: &str) {
    lab.configure(&section("t", "out", contents, more));
}

/// Starts the daemon on such a config, and waits for it to join.
#[track_caller]
pub fn joined(lab: &Lab, contents: &str, more: &str) -> Rejoin {
    configure(lab, contents, more);
    let rejoin = Rejoin::start(lab);
    rejoin.await_health(200, "t: joined");
    rejoin
}

#[track_caller]
pub fn stop(mut rejoin: Rejoin) {
    rejoin.process.signal(Signal::TERM);
    assert_eq!(rejoin.process.exit_code(), Some(0));
}

/// Waits for a file to hold this text, apart from the space around it.
#[track_caller]
pub fn await_file(lab: &Lab, name: &str, text: &str) {
    until(&format!("{name} to hold {text:?}"), || lab.read(name).trim() == text);
}

#[track_caller]
pub fn await_saved(lab: &Lab, target: &str, host: &str) {
    until(&format!("{host} to be saved"), || {
        lab.read(&format!("state/{target}.servers.json")).contains(host)
    });
}

/// The status of the target with this name, or null while there is none.
#[track_caller]
pub fn target(rejoin: &Rejoin, name: &str) -> Value {
    let status = rejoin.get("/status");
    assert_eq!(status.code, 200, "the daemon does not answer");
    let status = status.json();
    let found = status["targets"].as_array().unwrap().iter().find(|one| one["name"] == name);
    found.cloned().unwrap_or_default()
}

/// The message of a target's problem with this reason. A target that has one is not joined.
#[track_caller]
pub fn message(rejoin: &Rejoin, name: &str, reason: &str) -> Option<String> {
    let target = target(rejoin, name);
    let position = reasons(&target).iter().position(|one| *one == reason)?;
    assert_ne!(target["state"], "joined");
    target["problems"][position]["message"].as_str().map(str::to_owned)
}

#[track_caller]
pub fn await_reason(rejoin: &Rejoin, name: &str, reason: &str) -> String {
    until_some(&format!("{name} to report {reason}"), || message(rejoin, name, reason))
}

#[track_caller]
pub fn assert_lacks(text: &str, words: &str) {
    assert!(!text.contains(words), "{words:?} is in:\n{text:.2000}");
}

/// Replaces a file with a FIFO in one step. Nobody writes to it.
pub fn make_fifo(lab: &Lab, name: &str) {
    lab.sh(&format!("mkfifo {name}.tmp; mv {name}.tmp {name}"));
}

/// Makes a FIFO and holds both of its ends, so that a reader waits for what we write.
pub fn hold_fifo(lab: &Lab, name: &str) -> File {
    make_fifo(lab, name);
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(lab.path(name), flags, Mode::empty()).unwrap().into()
}

/// Whether a process has this file open only to read, which tells it from a copy of our own end.
pub fn is_reading(process: &Process, path: &str) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
    descriptors.flatten().any(|link| {
        fs::read_link(link.path()).is_ok_and(|file| file.as_os_str() == path)
            && link.metadata().is_ok_and(|link| link.mode() & 0o200 == 0)
    })
}

/// The processor time of a process, and of its ended children, in hundredths of a second.
pub fn processor_time(id: u32) -> (u64, u64) {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    let ticks: Vec<u64> = fields.skip(11).take(4).map(|field| field.parse().unwrap()).collect();
    (ticks[0] + ticks[1], ticks[2] + ticks[3])
}

/// A Consul whose reply never changes. It holds long polls, so a large reply is read once.
pub fn unchanging(body: String) -> impl Fn(&Request, &mut TcpStream) + Send + Sync {
    move |request, stream| {
        if request.blocks() {
            sleep(Duration::from_secs(50));
        }
        reply(stream, 200, "X-Consul-Index: 7\r\n", &body);
    }
}

/// A Consul that lists as many servers as rejoin accepts.
pub fn listing_50_000() -> Fake {
    let hosts = (0..50_000).map(|n| format!("127.1.{}.{}", n / 250, n % 250 + 1));
    Fake::start("127.0.0.1:8500", unchanging(catalog(hosts)))
}

pub enum Client {
    /// It heartbeats to `A`, and shows that only to this token.
    Joined(&'static str),
    /// It has no server, and accepts a push.
    Stranded,
    /// It has no server, and so cannot check any token.
    LockedOut,
}

/// A Nomad client that stays in one state, which a real one would not.
pub fn fake_client(client: Client) -> Fake {
    Fake::start("127.0.0.1:4646", move |request, stream| {
        let stats = |ttl: &str, known: &str| {
            let stats =
                json!({"heartbeat_ttl": ttl, "last_heartbeat": "1s", "known_servers": known});
            json!({"config": {"Region": "global"}, "stats": {"client": stats}}).to_string()
        };
        let has = |token| request.head.lines().any(|it| it == format!("x-nomad-token: {token}"));
        let (code, body) = match &client {
            _ if request.path().starts_with("/v1/agent/health") => {
                let ok = matches!(client, Client::Joined(_));
                let health = json!({"client": {"ok": ok, "message": ""}});
                (if ok { 200 } else { 500 }, health.to_string())
            }
            Client::Joined(token) if has(token) => (200, stats("20s", &format!("{A}:4647"))),
            Client::Joined(_) => (403, "Permission denied".into()),
            Client::Stranded => (200, stats("0s", "")),
            Client::LockedOut => (500, "no servers".into()),
        };
        reply(stream, code, "", body);
    })
}
