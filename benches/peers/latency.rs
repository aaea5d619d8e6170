//! From a write to the catalog to the new file.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::inotify;
use serde_json::json;

use crate::figure::{Figure, Summary, Table};
use crate::lab::Lab;
use crate::lab::consul::nomad_service;
use crate::report::with_commas;
use crate::watchers::{Watcher, ask, durable_consul, index_of, megabytes, populate, reply_to};
use crate::{Pace, Scenario};

pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "latency", pace: Pace::Alone, run: isolated_changes },
    Scenario { name: "size", pace: Pace::Alone, run: growing_service },
    Scenario { name: "template", pace: Pace::Alone, run: template_beside_a_sync },
];

const FLOOR: &str = "Bare query";
/// Long enough that each change is an isolated one.
const REST: Duration = Duration::from_millis(450);

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// Gives one server an address that it has not had, and times `arrival` from just before that.
fn time_a_change(arrival: impl FnOnce()) -> (String, f64) {
    let ip = format!("127.2.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
    let body = json!({"Node": "moving", "Address": "127.9.9.9", "Service": nomad_service(&ip)})
        .to_string();
    let request = format!(
        "PUT /v1/catalog/register HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut consul = TcpStream::connect("127.0.0.1:8500").unwrap();
    sleep(REST);
    let start = Instant::now();
    consul.write_all(request.as_bytes()).unwrap();
    arrival();
    (ip, milliseconds(start))
}

/// `then` follows each reply, and is timed with it.
fn floor(trials: usize, then: impl Fn()) -> Vec<f64> {
    let mut reply = reply_to(ask(""));
    let trial = |_| {
        let waiting = ask(&format!("&index={}", index_of(&reply)));
        let (ip, took) = time_a_change(|| {
            reply = reply_to(waiting);
            then();
        });
        assert!(reply.contains(&ip));
        took
    };
    (0..trials).map(trial).collect()
}

/// The times, and the peak memory. Only one watcher runs at a time, so none slows another.
fn watched(lab: &Lab, watcher: Watcher, trials: usize) -> (Vec<f64>, f64) {
    let process = watcher.start(lab);
    let folder = lab.path(watcher.file().split('/').next().unwrap());
    let trial = |_| {
        let renames = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&renames, &folder, inotify::WatchFlags::MOVED_TO).unwrap();
        let (ip, took) =
            time_a_change(|| assert!(rustix::io::read(&renames, &mut [0; 512]).unwrap() > 0));
        assert!(lab.read(watcher.file()).contains(&ip));
        took
    };
    ((0..trials).map(trial).collect(), megabytes(&process, "VmHWM"))
}

fn isolated_changes(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let consul = durable_consul(lab);
    populate(&consul, 0..2);
    let watchers = Watcher::available();
    let mut samples = vec![Vec::new(); watchers.len() + 1];
    // In turns, so that a drift in the machine's speed falls on all alike.
    let (rounds, trials) = if is_short { (1, 2) } else { (5, 8) };
    for _ in 0..rounds {
        let round = watchers.iter().map(|watcher| watched(lab, *watcher, trials).0);
        let round: Vec<_> = round.chain([floor(trials, || ())]).collect();
        samples.iter_mut().zip(round).for_each(|(all, more)| all.push(more));
    }
    let names = watchers.iter().map(|watcher| watcher.name()).chain([FLOOR]);
    let row = Table::Latency.row("3");
    let figure = |(name, rounds)| row.figure(name, Summary::Median(" ms".into()), rounds);
    names.zip(samples).map(figure).collect()
}

fn growing_service(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let consul = durable_consul(lab);
    let (sizes, trials) = if is_short { (&[10][..], 2) } else { (&[100, 10_000][..], 11) };
    let (mut figures, mut registered) = (Vec::new(), 1);
    for size in sizes {
        populate(&consul, std::mem::replace(&mut registered, *size)..*size);
        let row = Table::Latency.row(with_commas(*size));
        for watcher in Watcher::available() {
            let (samples, peak) = watched(lab, watcher, trials);
            figures.push(row.median(watcher.name(), " ms", &samples));
            figures.push(row.median(watcher.name(), " MB", &[peak]));
        }
        figures.push(row.median(FLOOR, " ms", &floor(trials, || ())));
    }
    figures
}

fn template_beside_a_sync(lab: &Lab, is_short: bool) -> Vec<Figure> {
    let consul = durable_consul(lab);
    let sizes = if is_short { &[(3, 2)][..] } else { &[(3, 40), (10_000, 11)] };
    let (mut figures, mut registered, watcher) = (Vec::new(), 1, Watcher::RejoinTemplate);
    for &(size, trials) in sizes {
        populate(&consul, std::mem::replace(&mut registered, size)..size);
        let row = Table::Latency.row(format!("{}, template", with_commas(size)));
        figures.push(row.median(watcher.name(), " ms", &watched(lab, watcher, trials).0));
        let text = lab.read(watcher.file());
        let write_and_sync = || {
            let mut file = File::create(lab.path("bare.new")).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file.sync_all().unwrap();
            fs::rename(lab.path("bare.new"), lab.path("bare")).unwrap();
        };
        figures.push(row.median(FLOOR, " ms", &floor(trials, write_and_sync)));
    }
    figures
}
