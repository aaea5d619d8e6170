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

use std::path::Path;

use lab::Lab;
use row::Row;

pub struct Scenario {
    pub name: &'static str,
    /// It mostly waits, so it can run alongside the others that do.
    pub is_patient: bool,
    /// The flag asks for the short form, which only shows that the scenario works.
    pub run: fn(&Lab, bool) -> Vec<Row>,
}

fn scenarios() -> impl Iterator<Item = &'static Scenario> {
    [
        recovery::SCENARIOS,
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
    if let Some(why) = lab::obstacle(&["consul", "nomad", "nft"]) {
        panic!("the benchmark cannot run: {why}");
    }
    let without_docker = lab::obstacle(lab::docker::NEEDS).inspect(|why| {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
        eprintln!("leaving Swarm out: {why}");
    });
    let chosen =
        scenarios().filter(is_chosen).filter(|it| it.name != "swarm" || without_docker.is_none());
    let (patient, busy): (Vec<_>, Vec<_>) = chosen.partition(|it| it.is_patient);
    let mut rows: Vec<Row> = std::thread::scope(|scope| {
        let runs: Vec<_> = patient.iter().map(|it| scope.spawn(|| run(it, is_short))).collect();
        runs.into_iter().flat_map(|run| run.join().unwrap()).collect()
    });
    rows.extend(busy.iter().flat_map(|scenario| run(scenario, is_short)));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("rows.json"), serde_json::to_string(&rows).unwrap()).unwrap();
    std::fs::write(folder.join("performance.svg"), report::plot(&rows)).unwrap();
    println!("{}\nThe samples and the plot are in {}", report::table(&rows), folder.display());
}

fn run(scenario: &Scenario, is_short: bool) -> Vec<Row> {
    eprintln!("running {}", scenario.name);
    let folder =
        lab::in_isolation(&[scenario.name, if is_short { "--short" } else { "--full" }], "");
    serde_json::from_slice(&std::fs::read(folder.path().join("rows.json")).unwrap()).unwrap()
}
