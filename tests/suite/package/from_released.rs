//! From the `.deb` of each release to this one. Nomad and Consul are stand-ins.

use std::fs;

use super::guest::{DEBIAN_12, Guest, PACKAGE, built};
use super::host::{
    CONFIG, DROP_IN, IP_FILE, have_restarted, install_nomad, property, read, systemctl,
    use_for_a_while,
};
use crate::lab::http::get;
use crate::lab::{Lab, until};

const TOKEN: &str = "/etc/rejoin/consul-token";

/// `scripts/get-released` builds it.
fn released(version: &str) -> String {
    built(&format!("tools/rejoin-{version}.deb")).display().to_string()
}

fn add_old_package(lab: &Lab, version: &str) {
    lab.sh(&format!("cp '{}' root/lab/old.deb", released(version)));
}

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_deb_upgrades_from_0_1_0_and_keeps_config_and_state() {
    let prepare = |lab: &Lab| add_old_package(lab, "0.1.0");
    Guest { needs: &[&released("0.1.0")], prepare, ..DEBIAN_12 }.run(&[|lab| {
        install_nomad(lab);
        upgrade_a_used_host(lab, "0.1.0");
    }]);
}

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_deb_upgrades_from_0_2_0_with_or_without_an_edited_config() {
    let prepare = |lab: &Lab| add_old_package(lab, "0.2.0");
    Guest { needs: &[&released("0.2.0")], prepare, ..DEBIAN_12 }.run(&[|lab| {
        install_nomad(lab);
        lab.sh("dpkg -i old.deb");
        let process = property("rejoin", "MainPID");
        lab.sh(&format!("dpkg -i {PACKAGE} </dev/null; rejoin validate"));
        have_restarted(&process);
        assert!(read(CONFIG).lines().any(|line| line == "[consul_agent]"));

        lab.sh("dpkg --purge rejoin");
        upgrade_a_used_host(lab, "0.2.0");
    }]);
}

fn upgrade_a_used_host(lab: &Lab, old_version: &str) {
    lab.sh("dpkg -i old.deb");
    use_for_a_while();
    assert!(is_running_version(old_version));
    lab.sh(&format!("echo secret > {TOKEN}; rejoin pause nomad"));
    let kept = || [CONFIG, TOKEN, IP_FILE, "/var/lib/rejoin/nomad.paused"].map(read);
    let (before, process) = (kept(), property("rejoin", "MainPID"));
    assert!(before.iter().all(|text| !text.is_empty()));

    lab.sh(&format!(
        "apt-get install --yes -o Dpkg::Options::=--force-confold {PACKAGE}
        dpkg --verify rejoin"
    ));
    have_restarted(&process);
    assert!(is_running_version(env!("CARGO_PKG_VERSION")));
    assert!(property("rejoin", "CapabilityBoundingSet").contains("cap_net_admin"));
    assert_eq!(kept(), before);

    // Consul does not answer, so only the old release's saved list has this server.
    lab.sh("systemctl stop rejoin; rejoin resume nomad");
    fs::remove_file(DROP_IN).unwrap();
    fs::remove_file(IP_FILE).unwrap();
    systemctl(&["start", "rejoin", "nomad"]).expect_code(0);
    until("the saved list", || read(DROP_IN).contains("127.0.0.2:4647"));

    // A roll-back works.
    lab.sh("dpkg -i --force-confold old.deb");
    assert!(is_running_version(old_version));
    lab.sh(&format!("dpkg -i --force-confold {PACKAGE}"));
    have_restarted(&process);
}

fn is_running_version(version: &str) -> bool {
    get("127.0.0.1:4649/metrics").ok().body.contains(&format!("version=\"{version}\""))
}
