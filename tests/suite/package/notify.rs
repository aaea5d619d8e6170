//! What rejoin tells systemd and journald, heard by stand-ins for them.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::Signal;

use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::rejoin::{DROP_IN, IP_FILE, Rejoin};
use crate::lab::{Lab, lab, until};

struct Manager {
    socket: UnixDatagram,
    heard: Vec<String>,
}

impl Manager {
    /// Also gives the command for a daemon that reports to it.
    fn listen(lab: &Lab) -> (Self, Command) {
        let socket = UnixDatagram::bind(lab.path("notify")).unwrap();
        socket.set_nonblocking(true).unwrap();
        lab.configure_nomad("");
        let mut command = lab.command(&["run"]);
        command.env("NOTIFY_SOCKET", lab.path("notify"));
        (Self { socket, heard: Vec::new() }, command)
    }

    /// The assignments so far that start with one of `starts`.
    fn heard(&mut self, starts: &[&str]) -> Vec<String> {
        let mut message = [0; 4096];
        while let Ok(length) = self.socket.recv(&mut message) {
            self.heard.extend(str::from_utf8(&message[..length]).unwrap().lines().map(Into::into));
        }
        let is_wanted = |line: &&String| starts.iter().any(|start| line.starts_with(start));
        self.heard.iter().filter(is_wanted).cloned().collect()
    }

    #[track_caller]
    fn await_count(&mut self, start: &str, count: usize) {
        until(&format!("{count} of {start}"), || self.heard(&[start]).len() >= count);
    }
}

#[test]
fn ready_needs_the_drop_in_but_not_consul_and_comes_again_after_each_reload() {
    lab(&[], |lab| {
        let (mut manager, mut command) = Manager::listen(lab);
        let mut rejoin = lab.spawn("rejoin", &mut command);
        manager.await_count("READY=1", 1);
        assert!(lab.exists(DROP_IN) && lab.exists(IP_FILE));
        assert!(!lab.read("rejoin.log").contains("before their files"));

        rejoin.signal(Signal::HUP);
        manager.await_count("READY=1", 2);
        lab.configure_nomad("prot = 1");
        rejoin.signal(Signal::HUP);
        manager.await_count("READY=1", 3);
        until("the refusal", || manager.heard(&["STATUS"]).concat().ends_with("was refused"));
        rejoin.signal(Signal::TERM);
        assert_eq!(rejoin.exit_code(), Some(0));
        assert_eq!(
            manager.heard(&["READY", "RELOADING", "STOPPING", "WATCHDOG"]),
            ["READY=1", "RELOADING=1", "READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]
        );
        assert_eq!(manager.heard(&["MONOTONIC_USEC="]).len(), 2);
    });
}

#[test]
fn the_status_follows_health_and_only_the_watchdog_repeats() {
    lab(&[], |lab| {
        let (mut manager, mut command) = Manager::listen(lab);
        let command = command.env("WATCHDOG_USEC", "1500000");
        let rejoin = Rejoin::spawn(lab, "rejoin", command, "127.0.0.1:4649");
        let mut await_status = |reason: &str| {
            until(reason, || {
                let health = format!("STATUS={}", rejoin.get("/health").body.trim_end());
                manager.heard(&["STATUS"]).last() == Some(&health) && health.contains(reason)
            });
        };
        await_status("consul_unreachable");
        let _consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        await_status("agent_unreachable");

        let (statuses, meals) = (manager.heard(&["STATUS"]), manager.heard(&["WATCHDOG=1"]).len());
        manager.await_count("WATCHDOG=1", meals + 6);
        assert_eq!(manager.heard(&["STATUS"]), statuses);
        assert!(statuses.windows(2).all(|pair| pair[0] != pair[1]), "{statuses:?}");
    });
}

#[test]
fn a_hung_disk_does_not_hold_up_the_boot_and_is_reported() {
    lab(&[], |lab| {
        let (mut manager, mut command) = Manager::listen(lab);
        // Opening a pipe that nobody writes to never returns.
        lab.sh("mkdir state; mkfifo state/lock");
        let _rejoin = lab.spawn("rejoin", &mut command);
        manager.await_count("READY=1", 1);
        until("the warning", || lab.read("rejoin.log").contains("before their files"));
        assert!(!lab.exists(DROP_IN));
        until("the report", || lab.rejoin(&["status"]).stdout.contains("does not answer"));
    });
}

#[test]
fn only_lines_that_go_to_journald_have_a_priority_in_place_of_the_time() {
    lab(&[], |lab| {
        lab.configure_nomad("");
        let stream_of = |name: &str| lab.sh(&format!("touch {name}; stat --printf %d:%i {name}"));
        let log = |name: &str, format: &str, stream: String| {
            let mut command = lab.command(&["run", "--log-format", format]);
            let _rejoin = lab.spawn(name, command.env("JOURNAL_STREAM", stream));
            let log = || lab.read(&format!("{name}.log"));
            until("a warning", || log().contains("consul_unreachable"));
            log()
        };
        let text = log("text", "text", stream_of("text.log"));
        assert!(text.starts_with("<6>started ") && text.contains("\n<4>nomad: "), "{text}");
        let json = log("json", "json", stream_of("json.log"));
        assert!(json.starts_with("<6>{") && json.contains("\n<4>{"), "{json}");
        let plain = log("plain", "text", stream_of("elsewhere"));
        assert!(plain.starts_with("20") && plain.contains(" INFO started "), "{plain}");
    });
}
