//! The binary under test.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::http::{Answer, get};
use super::{Lab, Output, Process, run, until, within};

/// The benchmark is built with this set, to measure the release build without being one.
pub const BINARY: &str = match option_env!("REJOIN_UNDER_TEST") {
    Some(path) => path,
    None => env!("CARGO_BIN_EXE_rejoin"),
};
pub const DROP_IN: &str = "nomad.d/00-rejoin.hcl";
pub const IP_FILE: &str = "state/nomad.ips";

pub struct Rejoin {
    pub process: Process,
    pub address: String,
}

impl Lab {
    /// Writes `rejoin.toml` with a `[nomad]` section. `more` goes on in it, and may add others.
    pub fn configure_nomad(&self, more: &str) {
        std::fs::create_dir_all(self.path("nomad.d")).unwrap();
        self.configure(&format!("[nomad]\nfile = '{DROP_IN}'\n{more}\n"));
    }

    pub fn configure(&self, sections: &str) {
        self.write("rejoin.toml", format!("state_dir = 'state'\n{sections}"));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).env("REJOIN_CONFIG", self.path("rejoin.toml"));
        command
    }

    pub fn rejoin(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments))
    }

    /// The servers in the drop-in, read by an independent parser. It must be whole.
    #[track_caller]
    pub fn drop_in_servers(&self) -> Vec<String> {
        let config: Value = hcl::from_str(&self.read(DROP_IN)).unwrap();
        let mut entries = strings(&config["client"]["server_join"]["retry_join"]);
        assert_eq!(entries.pop(), Some(format!("exec=/bin/cat {}", self.path(IP_FILE))));
        entries
    }

    /// Waits until the drop-in has exactly these hosts, on Nomad's port.
    #[track_caller]
    pub fn await_drop_in(&self, hosts: &[&str]) {
        let wanted: Vec<String> = hosts.iter().map(|host| format!("{host}:4647")).collect();
        until(&format!("the drop-in to list {hosts:?}"), || {
            self.exists(DROP_IN) && self.drop_in_servers() == wanted
        });
    }
}

pub fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap().to_owned()).collect()
}

/// A target's reasons, in order.
pub fn reasons(target: &Value) -> Vec<&str> {
    let problems = target["problems"].as_array().into_iter().flatten();
    problems.map(|problem| problem["reason"].as_str().unwrap()).collect()
}

impl Rejoin {
    /// Starts the daemon with a `[nomad]` section.
    pub fn nomad(lab: &Lab, more: &str) -> Self {
        lab.configure_nomad(more);
        Self::start(lab)
    }

    /// Starts the daemon on the config that was last written.
    pub fn start(lab: &Lab) -> Self {
        Self::spawn(lab, "rejoin", &mut lab.command(&["run"]), "127.0.0.1:4649")
    }

    pub fn spawn(lab: &Lab, name: &str, command: &mut Command, address: &str) -> Self {
        let mut rejoin = Self { process: lab.spawn(name, command), address: address.to_owned() };
        until("rejoin to serve", || {
            assert!(rejoin.process.is_running(), "rejoin exited");
            rejoin.get("/live").code == 200
        });
        rejoin
    }

    pub fn get(&self, path: &str) -> Answer {
        get(&format!("{}{path}", self.address))
    }

    /// The first target's status.
    pub fn target(&self) -> Value {
        self.get("/status").ok().json()["targets"][0].clone()
    }

    /// Polls the first target's status until `condition` holds, and shows the last one if it
    /// never does.
    #[track_caller]
    pub fn await_status(
        &self,
        seconds: u64,
        what: &str,
        mut condition: impl FnMut(&Value) -> bool,
    ) {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        within(seconds + 30, what, || {
            let target = self.target();
            let is_met = condition(&target);
            assert!(is_met || Instant::now() < deadline, "gave up waiting for {what}: {target}");
            is_met.then_some(())
        });
    }

    pub fn has(&self, reason: &str) -> bool {
        reasons(&self.target()).contains(&reason)
    }

    /// Waits for a problem with this reason whose message has `words`, and returns it.
    #[track_caller]
    pub fn await_problem(&self, reason: &str, words: &str) -> Value {
        within(150, &format!("{reason} with {words:?}"), || {
            let fits = |one: &&Value| {
                one["reason"] == reason && one["message"].as_str().unwrap().contains(words)
            };
            self.target()["problems"].as_array()?.iter().find(fits).cloned()
        })
    }

    #[track_caller]
    pub fn await_end_of(&self, reason: &str) {
        until(&format!("{reason} to end"), || !self.has(reason));
    }

    /// The message of the warning with this reason.
    pub fn warning(&self, reason: &str) -> Option<String> {
        let target = self.target();
        let warning = target["warnings"].as_array()?.iter().find(|one| one["reason"] == reason)?;
        Some(warning["message"].as_str()?.to_owned())
    }

    /// Waits for `/health` to have this code and to start with this text.
    #[track_caller]
    pub fn await_health(&self, code: u16, start: &str) {
        until(&format!("/health to be {code} {start:?}"), || {
            let health = self.get("/health");
            health.code == code && health.body.starts_with(start)
        });
    }

    /// The sum of the series that start with `series`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").ok().body;
        let lines = text.lines().filter(|line| line.starts_with(series));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no series {series}"))
    }
}
