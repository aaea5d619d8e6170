//! Memory and processor time beside a healthy Nomad client.

use std::thread::sleep;
use std::time::Duration;

use crate::Scenario;
use crate::lab::consul::{Consul, nomad_service};
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::{Lab, Process, until};
use crate::row::Row;
use crate::watchers::{Watcher, cpu_time, megabytes};

pub const SCENARIOS: &[Scenario] =
    &[Scenario { name: "footprint", is_patient: false, run: footprint }];

fn footprint(lab: &Lab, is_short: bool) -> Vec<Row> {
    let (window, changes) =
        if is_short { (Duration::from_secs(1), 20) } else { (Duration::from_secs(20), 10_000) };
    let consul = Consul::start(lab);
    let nomad = Nomad { hcl: String::new(), ..Nomad::new(lab) };
    let _server = nomad.server("127.0.0.2");
    let running: Vec<_> =
        Watcher::available().into_iter().map(|watcher| (watcher, watcher.start(lab))).collect();
    let _client = nomad.client();
    until("the client to join", || get("127.0.0.1:4649/health").code == 200);
    let each =
        |measure: &str, unit: &str, weigh: &dyn Fn(usize, &Process) -> Vec<f64>| -> Vec<Row> {
            let row = |(place, (watcher, process)): (usize, &(Watcher, Process))| {
                Row::new(measure, watcher.name(), unit, weigh(place, process))
            };
            running.iter().enumerate().map(row).collect()
        };
    let rss = |measure: &str| each(measure, "MB", &|_, process| vec![megabytes(process, "VmRSS")]);

    let cpu_times = || running.iter().map(|(_, process)| cpu_time(process)).collect::<Vec<_>>();
    let mut readings = vec![cpu_times()];
    for _ in 0..3 {
        sleep(window);
        readings.push(cpu_times());
    }
    let share = |place: usize, pair: &[Vec<Duration>]| {
        100.0 * (pair[1][place] - pair[0][place]).div_duration_f64(window)
    };
    let mut rows = each("Idle CPU", "% of a core", &|place, _| {
        readings.windows(2).map(|pair| share(place, pair)).collect()
    });
    rows.extend(rss("RSS, idle"));

    // Two rounds, so that growth can be told from what the first scrape pages in.
    for round in 1..=2 {
        for change in 0..changes {
            consul.register(
                "moving",
                nomad_service(&format!("127.3.{round}.{}", change % 250 + 1)),
                "passing",
            );
            get("127.0.0.1:4649/metrics").ok();
        }
        rows.extend(rss(&format!("RSS after {} changes and scrapes", round * changes)));
    }
    rows
}
