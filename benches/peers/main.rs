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
mod dropped;
mod figure;
mod fleet;
mod footprint;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/lab/mod.rs"]
mod lab;
mod latency;
mod recovery;
mod report;
mod swarm;
mod watchers;

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;
use std::thread;

use figure::Figure;
use lab::Lab;

/// The endings of the files with a scenario's samples.
const LATEST: &str = "json";
const PREVIOUS: &str = "previous.json";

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
    pub run: fn(&Lab, bool) -> Vec<Figure>,
}

fn scenarios() -> impl Iterator<Item = &'static Scenario> {
    [
        recovery::SCENARIOS,
        capacity::SCENARIOS,
        dropped::SCENARIOS,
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
        lab.write("figures.json", serde_json::to_string(&(scenario.run)(&lab, is_short)).unwrap());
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
    let failure = |scenario: &'static Scenario| {
        // The other scenarios go on, because a whole run takes an hour.
        catch_unwind(|| run(scenario, form, &folder)).is_err().then_some(scenario.name)
    };
    let mut failed = Vec::new();
    for group in [groups.0, groups.1] {
        thread::scope(|scope| {
            let runs: Vec<_> =
                group.into_iter().map(|it| scope.spawn(move || failure(it))).collect();
            failed.extend(runs.into_iter().filter_map(|run| run.join().unwrap()));
        });
    }
    failed.extend(busy.into_iter().filter_map(failure));
    publish(&folder);
    assert!(failed.is_empty(), "these scenarios failed: {}", failed.join(" "));
}

/// The scenario's last samples become its previous ones.
fn run(scenario: &Scenario, form: &str, folder: &Path) {
    eprintln!("running {}", scenario.name);
    let samples = folder.join(scenario.name).with_extension(LATEST);
    let _ = fs::rename(&samples, samples.with_extension(PREVIOUS));
    let lab = lab::in_isolation(&[scenario.name, form], "");
    fs::copy(lab.path().join("figures.json"), samples).unwrap();
    keep_logs(lab.path(), &folder.join(scenario.name));
}

/// A scenario that was not chosen keeps its last samples.
fn publish(folder: &Path) {
    let saved = |scenario: &Scenario, ending| -> Vec<Figure> {
        let json = fs::read(folder.join(scenario.name).with_extension(ending)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    };
    let (mut figures, mut pairs) = (Vec::new(), Vec::new());
    for scenario in scenarios() {
        let mut previous = saved(scenario, PREVIOUS);
        for figure in saved(scenario, LATEST) {
            let place = previous.iter().position(|old| old.measures_the_same_as(&figure));
            pairs.extend(place.map(|place| (figure.clone(), previous.remove(place))));
            figures.push(figure);
        }
    }
    let text = report::tables(&figures) + &report::comparison(&pairs);
    fs::write(folder.join("report.md"), &text).unwrap();
    fs::write(folder.join("performance.svg"), report::plot(&figures)).unwrap();
    println!("{text}The report, samples, logs and plot are in {}", folder.display());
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
