//! State that outlives its meaning.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{
    A, B, Client, HOSTS, LOADS, await_file, await_reason, await_saved, configure, fake_client,
    joined, listing, replace, section, stop,
};
use crate::lab::consul::{ACLS, Consul, MASTER_TOKEN};
use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{Lab, holds_for, lab, shipped, until};

/// No server leaves the list by itself while a test runs.
const LINGERS: &str = "remove_after = '1h'";

const SMALL_STATE: &str = "mkdir state; mount -t tmpfs -o size=64k none state";
/// Ways to make a save fail, each with its cure.
const FULL: [&str; 2] = ["cat /dev/zero > state/filler || true", "rm state/filler"];
const READ_ONLY: [&str; 2] = ["mount -o remount,bind,ro state", "mount -o remount,bind,rw state"];

/// Lists `A` as `api` and `B` as `db`.
fn two_services(lab: &Lab) -> Consul {
    let consul = Consul::start(lab);
    for (service, ip) in [("api", A), ("db", B)] {
        consul.register(ip, json!({"Service": service, "Address": ip, "Port": 80}), "passing");
    }
    consul
}

fn watch(lab: &Lab, service: &str) {
    lab.configure(&section("t", "out", HOSTS, LINGERS).replace("nomad", service));
}

#[track_caller]
fn await_alone(lab: &Lab, server: &str) {
    until("the new server", || lab.read("out").contains(server));
    assert_eq!(lab.read("out").trim(), server);
}

#[test]
fn another_service_does_not_inherit_the_list() {
    lab(&["consul"], |lab| {
        let _consul = two_services(lab);
        watch(lab, "api");
        let rejoin = Rejoin::start(lab);
        await_saved(lab, "t", A);
        watch(lab, "db");
        rejoin.process.signal(Signal::HUP);
        await_alone(lab, B);

        await_saved(lab, "t", B);
        stop(rejoin);
        watch(lab, "api");
        let _rejoin = Rejoin::start(lab);
        await_alone(lab, A);
    });
}

#[test]
fn a_corrected_port_replaces_the_wrong_one() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let addresses = "{{ servers | map(attribute='address') | join(' ') }}";
        let rejoin = joined(lab, addresses, &format!("{LINGERS}\nport = 1111"));
        await_saved(lab, "t", A);
        stop(rejoin);
        configure(lab, addresses, &format!("{LINGERS}\nport = 2222"));
        let _rejoin = Rejoin::start(lab);
        await_alone(lab, &format!("{A}:2222"));
    });
}

#[test]
fn another_service_does_not_inherit_the_list_from_nomads_drop_in() {
    lab(&["consul"], |lab| {
        let _consul = two_services(lab);
        let selection = |name| format!("service = '{name}'\ntags = []\nport = 4647\n{LINGERS}");
        let rejoin = Rejoin::nomad(lab, &selection("api"));
        lab.await_drop_in(&[A]);
        await_saved(lab, "nomad", A);
        lab.configure_nomad(&selection("db"));
        rejoin.process.signal(Signal::HUP);
        until("the new server", || lab.read(DROP_IN).contains(B));
        assert_eq!(lab.drop_in_servers(), [format!("{B}:4647")]);
    });
}

#[test]
fn a_saved_list_that_names_no_selection_opens_and_then_gains_one() {
    lab(&["consul"], |lab| {
        lab.write("state/t.servers.json", shipped("tests/fixtures/state-v1/nomad.servers.json"));
        watch(lab, "api");
        let rejoin = Rejoin::start(lab);
        await_file(lab, "out", "10.0.0.1 fd00::2 nomad-3.example");
        let _consul = two_services(lab);
        await_saved(lab, "t", A);
        let saved: Value = serde_json::from_str(&lab.read("state/t.servers.json")).unwrap();
        assert_eq!(saved["version"], 1);
        watch(lab, "db");
        rejoin.process.signal(Signal::HUP);
        await_alone(lab, B);
    });
}

/// Saves `A`, has `B` applied while no save works, and then starts again with Consul down.
fn restart_after_a_failed_save(
    lab: &Lab,
    name: &str,
    [cause, cure]: [&str; 2],
    await_applied: impl Fn(&str),
) -> Rejoin {
    lab.sh(SMALL_STATE);
    let consul = listing(lab);
    let rejoin = Rejoin::start(lab);
    await_applied(A);
    await_saved(lab, name, A);
    stop(rejoin);
    lab.sh(cause);
    replace(&consul, B);
    let rejoin = Rejoin::start(lab);
    await_applied(B);
    stop(rejoin);
    drop(consul);
    lab.sh(cure);
    let rejoin = Rejoin::start(lab);
    await_reason(&rejoin, name, "consul_unreachable");
    rejoin
}

fn the_newer_file_stays(lab: &Lab, fault: [&str; 2]) {
    configure(lab, HOSTS, &format!("{LOADS}\nremove_after = 0\nreload_min_interval = 0"));
    let has_loaded = |host: &str| lab.read("loaded").lines().last() == Some(host);
    let _rejoin = restart_after_a_failed_save(lab, "t", fault, |host| {
        until("the reload", || has_loaded(host));
    });
    holds_for(3, "the newer file stays", || lab.read("out").trim() == B && has_loaded(B));
}

fn the_newer_drop_in_stays(lab: &Lab, fault: [&str; 2]) {
    lab.configure_nomad("remove_after = 0");
    let _rejoin =
        restart_after_a_failed_save(lab, "nomad", fault, |host| lab.await_drop_in(&[host]));
    holds_for(3, "the old server stays out", || lab.drop_in_servers() == [format!("{B}:4647")]);
}

#[test]
fn a_file_written_while_the_state_folder_was_full_outlasts_the_saved_list() {
    lab(&["consul"], |lab| the_newer_file_stays(lab, FULL));
}

#[test]
fn a_file_written_while_the_state_folder_was_read_only_outlasts_the_saved_list() {
    lab(&["consul"], |lab| the_newer_file_stays(lab, READ_ONLY));
}

#[test]
fn a_drop_in_written_while_the_state_folder_was_full_outlasts_the_saved_list() {
    lab(&["consul"], |lab| the_newer_drop_in_stays(lab, FULL));
}

#[test]
fn a_drop_in_written_while_the_state_folder_was_read_only_outlasts_the_saved_list() {
    lab(&["consul"], |lab| the_newer_drop_in_stays(lab, READ_ONLY));
}

#[test]
fn a_reload_that_a_full_state_folder_could_not_record_is_still_made() {
    lab(&["consul"], |lab| {
        lab.sh(SMALL_STATE);
        let consul = listing(lab);
        let reload = "reload = ['sh', '-c', 'test ! -e refuse && cat out >> loaded']";
        let more = format!("{reload}\nremove_after = 0\nreload_min_interval = 0");
        let rejoin = joined(lab, HOSTS, &more);
        let await_loaded = |host| {
            until(&format!("the agent to load {host}"), || {
                lab.read("loaded").lines().last() == Some(host)
            });
        };
        await_saved(lab, "t", A);
        until("the record", || lab.read("state/t.applied.json").contains(r#""reloaded":true"#));
        lab.sh(FULL[0]);
        replace(&consul, B);
        await_loaded(B);
        lab.write("refuse", "");
        replace(&consul, A);
        await_file(lab, "out", A);
        await_reason(&rejoin, "t", "reload_failed");
        stop(rejoin);

        lab.remove("refuse");
        lab.sh(FULL[1]);
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "t: joined");
        await_loaded(A);
    });
}

/// The target `name` is configured to write `file`, which the operator wrote first.
fn nothing_is_written_without_a_copy(lab: &Lab, name: &str, file: &str) {
    let own = "# The operator's own.\n";
    lab.write(file, own);
    lab.sh(SMALL_STATE);
    lab.sh(FULL[0]);
    let _consul = listing(lab);
    let rejoin = Rejoin::start(lab);
    await_reason(&rejoin, name, "write_failed");
    holds_for(2, "the operator's file stays", || lab.read(file) == own);
    lab.sh(FULL[1]);
    until("the file to be written", || lab.read(file).contains(A));
    assert_eq!(lab.sh("cat state/*.original"), own);
}

#[test]
fn an_operators_file_is_not_replaced_until_it_can_be_copied() {
    lab(&["consul"], |lab| {
        configure(lab, HOSTS, "");
        nothing_is_written_without_a_copy(lab, "t", "out");
    });
}

#[test]
fn an_operators_drop_in_is_not_replaced_until_it_can_be_copied() {
    lab(&["consul"], |lab| {
        lab.configure_nomad("");
        nothing_is_written_without_a_copy(lab, "nomad", DROP_IN);
    });
}

#[test]
fn the_lock_is_taken_again_after_the_state_folder_is_deleted() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let mut rejoin = joined(lab, HOSTS, "");
        // Trying the lock could take it from under the daemon, so this asks the kernel.
        let is_locked = || {
            let lock = fs::metadata(lab.path("state/lock"));
            lock.is_ok_and(|lock| lab.read("/proc/locks").contains(&format!(":{} ", lock.ino())))
        };
        assert!(is_locked());
        lab.sh("until rm -r state; do :; done");
        until("the lock to be taken again", is_locked);
        let mut second = lab.spawn("second", &mut lab.command(&["run", "--listen=127.0.0.1:4650"]));
        assert_eq!(second.exit_code(), Some(1));
        assert!(lab.read("second.log").contains("another rejoin"));
        assert!(rejoin.process.is_running());
    });
}

#[test]
fn reload_min_interval_outlives_a_change_of_the_section() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let more = format!("{LOADS}\nreload_min_interval = '1h'");
        let rejoin = joined(lab, "first\n", &more);
        configure(lab, "second\n", &more);
        rejoin.process.signal(Signal::HUP);
        await_file(lab, "out", "second");
        holds_for(3, "there is no second reload", || lab.read("loaded") == "first\n");
    });
}

#[test]
fn consuls_last_good_token_outlives_a_change_of_the_section() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        consul.list_server(A, "passing");
        lab.write("token", MASTER_TOKEN);
        let more = |wait| format!("remove_after = 0\n[consul]\ntoken_file = 'token'\n{wait}");
        let rejoin = joined(lab, HOSTS, &more(""));
        lab.write("token", "");
        configure(lab, &format!("new {HOSTS}"), &more("wait = '30s'"));
        rejoin.process.signal(Signal::HUP);
        until("the new config", || {
            assert!(!rejoin.has("consul_denied"), "the token is forgotten");
            lab.read("out").starts_with("new")
        });
        replace(&consul, B);
        await_file(lab, "out", &format!("new {B}"));
    });
}

#[test]
fn nomads_last_good_token_outlives_a_change_of_the_section() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let client = fake_client(Client::Joined("hunter2"));
        lab.write("token", "hunter2");
        let rejoin = Rejoin::nomad(lab, "token_file = 'token'");
        rejoin.await_health(200, "nomad: joined");
        lab.write("token", "");
        lab.configure_nomad("token_file = 'token'\nfallback = '127.0.0.9'");
        rejoin.process.signal(Signal::HUP);
        until("the new config", || lab.read(DROP_IN).contains("127.0.0.9"));
        let uses = || client.requests().iter().filter(|it| it.head.contains("hunter2")).count();
        let before = uses();
        // The first may have been sent under the old config.
        until("the token to be used twice more", || {
            assert!(!rejoin.has("agent_denied"), "the token is forgotten");
            uses() >= before + 2
        });
    });
}

#[test]
fn a_servers_new_address_replaces_its_old_one() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let by_node = "{% for s in servers %}node-{{ s.node }}: {{ s.host }}\n{% endfor %}";
        lab.configure(&section("t", "out.yaml", by_node, LINGERS));
        let rejoin = Rejoin::start(lab);
        await_file(lab, "out.yaml", &format!("node-{A}: {A}"));
        replace(&consul, B);
        until("the new address", || {
            assert!(!rejoin.has("render_failed"), "{}", rejoin.target());
            lab.read("out.yaml") == format!("node-{A}: {B}\n")
        });
        assert_eq!(rejoin.target()["servers"], json!([format!("{B}:4647")]));
    });
}
