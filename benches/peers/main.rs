//! Runs rejoin beside its peers, on real agents. Each scenario gets namespaces of its own.
//!
//! Usage: peers [--short] [PREFIX...], which runs the scenarios whose names start so.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr
)]

mod capacity;
mod fleet;
mod footprint;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/lab/mod.rs"]
mod lab;
mod latency;
mod recovery;
mod report;
mod row;
mod swarm;
mod watchers;

use std::fs;
use std::path::Path;

use lab::Lab;
use row::Row;

/// Scenarios run in this order. Those that mostly wait run beside the others of their kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// It times fractions of a second, which a crowd of other agents would stretch.
    WaitsAndTimes,
    WaitsAndCounts,
    Alone,
}

pub struct Scenario {
    pub name: &'static str,
    pub pace: Pace,
    /// The flag asks for the short form, which only shows that the scenario works.
    pub run: fn(&Lab, bool) -> Vec<Row>,
}

fn scenarios() -> impl Iterator<Item = &'static Scenario> {
    [
        recovery::SCENARIOS,
        capacity::SCENARIOS,
        latency::SCENARIOS,
        footprint::SCENARIOS,
        swarm::SCENARIOS,
        fleet::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let is_short = arguments.iter().any(|argument| argument == "--short");
    let names: Vec<&String> = arguments.iter().filter(|word| !word.starts_with("--")).collect();
    if let Some(lab) = Lab::entered() {
        let scenario = scenarios().find(|scenario| scenario.name == names[0]).unwrap();
        lab.write("rows.json", serde_json::to_string(&(scenario.run)(&lab, is_short)).unwrap());
        return;
    }
    let is_chosen =
        |it: &&Scenario| names.is_empty() || names.iter().any(|name| it.name.starts_with(*name));
    if let Some(why) = lab::obstacle(&["consul", "nomad", "nft", "ss", "curl", "openssl"]) {
        panic!("the benchmark cannot run: {why}");
    }
    let without_docker = lab::obstacle(lab::docker::NEEDS).inspect(|why| {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
        eprintln!("leaving Swarm out: {why}");
    });
    let chosen =
        scenarios().filter(is_chosen).filter(|it| it.name != "swarm" || without_docker.is_none());
    let (busy, patient): (Vec<_>, Vec<_>) = chosen.partition(|it| it.pace == Pace::Alone);
    let groups: (Vec<_>, Vec<_>) =
        patient.into_iter().partition(|it| is_short || it.pace == Pace::WaitsAndTimes);
    let form = if is_short { "--short" } else { "--full" };
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench").join(&form[2..]);
    fs::create_dir_all(&folder).unwrap();
    let samples_of = |scenario: &Scenario| folder.join(format!("{}.json", scenario.name));
    let run = |scenario: &Scenario| {
        eprintln!("running {}", scenario.name);
        let lab = lab::in_isolation(&[scenario.name, form], "");
        fs::copy(lab.path().join("rows.json"), samples_of(scenario)).unwrap();
        keep_logs(lab.path(), &folder.join(scenario.name));
    };
    for group in [groups.0, groups.1] {
        std::thread::scope(|scope| {
            for scenario in group {
                scope.spawn(|| run(scenario));
            }
        });
    }
    busy.into_iter().for_each(run);

    // A scenario that was not chosen keeps its last samples.
    let saved = scenarios().filter_map(|scenario| fs::read(samples_of(scenario)).ok());
    let rows: Vec<Row> =
        saved.flat_map(|json| serde_json::from_slice::<Vec<Row>>(&json).unwrap()).collect();
    fs::write(folder.join("performance.svg"), report::plot(&rows)).unwrap();
    println!("{}\nThe samples, logs and plot are in {}", report::table(&rows), folder.display());
}

/// They explain a slow trial.
fn keep_logs(lab: &Path, folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder).unwrap();
    for entry in fs::read_dir(lab).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|ending| ending == "log") {
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
    }
}
