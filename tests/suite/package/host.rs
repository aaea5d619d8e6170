//! The steps that the tests of every package format share. They run inside the guest.

use std::fs;
use std::process::Command;

use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::{Lab, Output, run, until};

pub const CONFIG: &str = "/etc/rejoin/rejoin.toml";
pub const DROP_IN: &str = "/etc/nomad.d/00-rejoin.hcl";
pub const IP_FILE: &str = "/var/lib/rejoin/nomad.ips";
const SAVED_LIST: &str = "/var/lib/rejoin/nomad.servers.json";

pub fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

pub fn systemctl(arguments: &[&str]) -> Output {
    run(Command::new("systemctl").args(arguments))
}

pub fn property(unit: &str, name: &str) -> String {
    systemctl(&["show", unit, "--value", "--property", name]).stdout.trim().to_owned()
}

/// Adds them at the end of `[nomad]`, which is the last section in an older release's config.
pub fn add_to_config(lines: &str) {
    let mut config = read(CONFIG);
    let end = config.find("\n[consul_agent]").unwrap_or(config.len());
    config.insert_str(end, &format!("\n{lines}\n"));
    fs::write(CONFIG, config).unwrap();
}

/// The stand-in starts only if its own user can read both of rejoin's files.
pub fn install_nomad(lab: &Lab) {
    let unit = format!(
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nUser=nomad\n\
        ExecStart=cat {DROP_IN} {IP_FILE}\n[Install]\nWantedBy=multi-user.target\n"
    );
    fs::write("/etc/systemd/system/nomad.service", unit).unwrap();
    lab.sh("useradd --system nomad; install -d -o nomad -g nomad -m 0750 /etc/nomad.d
        systemctl enable nomad");
}

/// Consul is down and the drop-in was deleted before this boot, so only the saved list can have
/// brought it back.
pub fn have_started_before_nomad(lab: &Lab) {
    assert_eq!(property("nomad", "ActiveState"), "active");
    let moment = |unit, name| property(unit, name).parse::<u64>().unwrap();
    let ready = moment("rejoin", "ActiveEnterTimestampMonotonic");
    assert!(0 < ready && ready <= moment("nomad", "InactiveExitTimestampMonotonic"));
    until("what Nomad read", || lab.sh("journalctl -b -t cat").contains("127.0.0.2:4647"));
}

/// Has the new daemon learn a server from a Consul that then hangs, and edits the config.
pub fn use_for_a_while() {
    assert_eq!(property("rejoin", "ActiveState"), "active");
    let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
    let has_server = |path: &&str| read(path).contains("127.0.0.2");
    until("the list", || [DROP_IN, IP_FILE, SAVED_LIST].iter().all(has_server));
    consul.play(|_, _| {});
    add_to_config("# The operator wrote this.");
}

/// The script must restart the daemon on the new binary, and keep the config and the state.
pub fn upgrade(lab: &Lab, script: &str) {
    let kept = || [CONFIG, DROP_IN, IP_FILE, SAVED_LIST].map(read);
    let (before, process) = (kept(), property("rejoin", "MainPID"));
    assert!(before.iter().all(|text| !text.is_empty()));
    lab.sh(script);
    have_restarted(&process);
    assert_eq!(kept(), before);
}

pub fn have_restarted(old_process: &str) {
    assert_eq!(property("rejoin", "ActiveState"), "active");
    assert_eq!(property("rejoin", "UnitFileState"), "enabled");
    assert_eq!(property("rejoin", "NeedDaemonReload"), "no");
    let process = property("rejoin", "MainPID");
    assert_ne!(process, old_process);
    // The link would end in "(deleted)" if the binary had been replaced after the start.
    assert_eq!(
        fs::read_link(format!("/proc/{process}/exe")).unwrap().as_os_str(),
        "/usr/bin/rejoin"
    );
}

/// The script must stop the daemon, delete the program, and leave what Nomad needs to start.
pub fn remove(lab: &Lab, script: &str) {
    let drop_in = read(DROP_IN);
    lab.sh(script);
    assert_eq!(property("rejoin", "ActiveState"), "inactive");
    assert_eq!(property("rejoin", "LoadState"), "not-found");
    assert_eq!(lab.sh("find /usr/bin /usr/lib /usr/share /etc/systemd -name '*rejoin*'"), "");
    assert_eq!(read(DROP_IN), drop_in);
    systemctl(&["restart", "nomad"]).expect_code(0);
}
