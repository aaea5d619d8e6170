//! The `.deb` under a real systemd. Nomad, nginx, Docker and Consul are stand-ins.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;

use super::credentials::{locked_client, token_sent};
use super::dist::build_later;
use super::guest::{DEBIAN_12, DEBIAN_13, Guest, PACKAGE};
use super::host::{
    CONFIG, DROP_IN, IP_FILE, add_to_config, have_started_before_nomad, install_nomad, property,
    read, systemctl, upgrade,
};
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::http::get;
use crate::lab::{Lab, until, within};

#[test]
#[ignore = "boots a virtual machine: make test-system"]
fn the_package_installs_reloads_upgrades_boots_and_purges() {
    Guest { prepare: |lab| build_later(lab, "deb"), ..DEBIAN_12 }.run(&[
        |lab| {
            install_beside_nomad_with_consul_down(lab);
            let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
            until("the list", || read(DROP_IN).contains("127.0.0.2:4647"));
            replace_the_token(lab, &consul);
            reload(lab);
            consul.play(|_, _| {});
            upgrade(lab, "dpkg -i later/*.deb; dpkg-query -W rejoin | grep -e -2$");
            fs::remove_file(DROP_IN).unwrap();
        },
        |lab| {
            have_started_before_nomad(lab);
            keep_trying_with_a_bad_config(lab);
            remove_and_purge(lab);
        },
    ]);
}

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_sandbox_lets_commands_work_and_the_watchdog_revives_a_frozen_daemon() {
    DEBIAN_12.run(&[use_the_sandbox]);
}

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_sandbox_and_the_watchdog_work_on_debian_13_too() {
    DEBIAN_13.run(&[|lab| {
        systemctl(&["--version"]).says("systemd 257");
        use_the_sandbox(lab);
    }]);
}

fn use_the_sandbox(lab: &Lab) {
    install_before_nomad(lab);
    accept_a_local_address(lab);
    run_a_restart_command(lab);
    survive_the_watchdog(lab);
}

#[track_caller]
fn await_journal(lab: &Lab, priority: &str, text: &str) {
    let command = format!("journalctl -u rejoin -o cat -p {priority}..{priority}");
    until(text, || lab.sh(&command).lines().any(|line| line.starts_with(text)));
}

fn install_beside_nomad_with_consul_down(lab: &Lab) {
    install_nomad(lab);
    lab.sh(&format!("dpkg -i {PACKAGE}"));
    assert_eq!(property("rejoin", "ActiveState"), "active");
    assert!(read(DROP_IN).contains(&format!("exec=/bin/cat {IP_FILE}")));
    assert_eq!(lab.sh("stat -c '%U:%G %a' /etc/nomad.d"), "nomad:nomad 750\n");
    systemctl(&["start", "nomad"]).expect_code(0);
    until("the status", || property("rejoin", "StatusText").contains("consul_unreachable"));
    await_journal(lab, "info", "started ");
    await_journal(lab, "warning", "nomad: not_joined ");
    // Only a daemon that listens on every interface answers here.
    assert!(get("127.0.0.9:4649/metrics").ok().body.contains("process_resident_memory_bytes"));

    for command in rejoin::cli::definition().get_subcommands().map(|one| one.get_name()) {
        let page = lab.sh(&format!("zcat /usr/share/man/man1/rejoin-{command}.1.gz"));
        assert!(page.contains(&format!(".SH EXAMPLES\n.nf\nrejoin {command}")), "{page}");
    }
    lab.sh("cd /usr/share; ls man/man1/rejoin.1.gz rejoin/policies/nomad.hcl \
        doc/rejoin/docs/install.md bash-completion/completions/rejoin \
        zsh/vendor-completions/_rejoin fish/vendor_completions.d/rejoin.fish");
}

fn replace_the_token(lab: &Lab, consul: &Fake) {
    assert_eq!(token_sent(consul, 0, "/v1/health"), None);
    for token in ["first", "second"] {
        lab.sh(&format!("umask 077; echo {token} > /etc/rejoin/consul-token"));
        until("the token to be used", || {
            token_sent(consul, consul.requests().len(), "/v1/health").is_some_and(|it| it == token)
        });
    }
}

fn reload(lab: &Lab) {
    let (process, good) = (property("rejoin", "MainPID"), read(CONFIG));
    add_to_config("ownr = 'nomad'");
    systemctl(&["reload", "rejoin"]).expect_code(1);
    await_journal(lab, "err", "rejoin: /etc/rejoin/rejoin.toml:");
    fs::write(CONFIG, good).unwrap();
    add_to_config("owner = 'nomad'\ngroup = 'nomad'\nmode = '0640'");
    systemctl(&["reload", "rejoin"]).expect_code(0);
    let attributes = || lab.sh(&format!("stat -c '%U:%G %a' {DROP_IN}"));
    until("the new owner", || attributes() == "nomad:nomad 640\n");
    until("the reload to end", || property("rejoin", "ActiveState") == "active");
    assert_eq!(property("rejoin", "MainPID"), process);
}

fn keep_trying_with_a_bad_config(lab: &Lab) {
    let good = read(CONFIG);
    add_to_config("not TOML");
    lab.sh("systemctl stop rejoin nomad");
    systemctl(&["start", "rejoin", "nomad"]).expect_code(1);
    assert_eq!(property("nomad", "ActiveState"), "active");
    until("a restart", || property("rejoin", "NRestarts") != "0");
    until("exit code 2", || property("rejoin", "ExecMainStatus") == "2");
    assert_eq!(property("rejoin", "StartLimitIntervalUSec"), "0");
    fs::write(CONFIG, good).unwrap();
    until("the daemon to come back", || property("rejoin", "ActiveState") == "active");
}

fn remove_and_purge(lab: &Lab) {
    let drop_in = read(DROP_IN);
    lab.sh("dpkg --remove rejoin");
    assert_eq!(get("127.0.0.1:4649/live").code, 0);
    assert!(read(DROP_IN) == drop_in && read(CONFIG).contains("owner = 'nomad'"));
    systemctl(&["restart", "nomad"]).expect_code(0);

    lab.sh("dpkg --purge rejoin");
    assert!(read(DROP_IN).contains("127.0.0.2:4647") && !read(DROP_IN).contains("exec="));
    assert_eq!(lab.sh(&format!("stat -c '%U:%G %a' {DROP_IN}")), "nomad:nomad 640\n");
    assert!(!Path::new("/var/lib/rejoin").exists());
    assert_eq!(lab.sh("ls /etc/rejoin; find /etc/systemd -name 'rejoin*'"), "consul-token\n");
}

fn install_before_nomad(lab: &Lab) {
    assert!(!Path::new("/etc/nomad.d").exists());
    lab.sh(&format!("dpkg -i {PACKAGE}"));
    assert_eq!(lab.sh(&format!("stat -c %a /etc/nomad.d {DROP_IN}")), "755\n644\n");
    install_nomad(lab);
    fs::remove_file(DROP_IN).unwrap();
    until("the drop-in to come back", || Path::new(DROP_IN).exists());
    systemctl(&["start", "nomad"]).expect_code(0);
}

/// Only netlink can tell the daemon that an address other than loopback's is this host's.
fn accept_a_local_address(lab: &Lab) {
    let good = read(CONFIG);
    add_to_config("address = '192.0.2.1:4646'");
    systemctl(&["reload", "rejoin"]).expect_code(1);
    lab.sh("ip address add 192.0.2.1/32 dev lo");
    systemctl(&["reload", "rejoin"]).expect_code(0);
    until("the new address", || get("127.0.0.1:4649/status").body.contains("192.0.2.1"));
    fs::write(CONFIG, good).unwrap();
}

fn run_a_restart_command(lab: &Lab) {
    let nginx = "[Service]\nExecStart=sleep infinity\nExecReload=touch /run/nginx-reloaded\n";
    fs::write("/etc/systemd/system/nginx.service", nginx).unwrap();
    lab.sh("systemctl start nginx; install -d -m 0700 /var/lib/docker /var/lib/docker/swarm
        echo managers > /var/lib/docker/swarm/state.json; echo secret > /etc/rejoin/nomad-token");
    let _docker = UnixListener::bind("/var/run/docker.sock").unwrap();
    let script = lab.write(
        "restart",
        r#"exec > /var/lib/rejoin/report 2>&1
        systemctl restart nomad && echo restarted
        systemctl reload nginx && echo reloaded
        cat /var/lib/docker/swarm/state.json
        perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new("/var/run/docker.sock") or die' && echo connected
        grep -E '^Cap(Prm|Eff)' /proc/self/status
        touch /etc/elsewhere 2>/dev/null || echo confined"#,
    );

    // ACLs block the push, and the exec= entry cannot name this port: only a restart can help.
    let _server = Fake::start("127.0.0.2:5647", |_, _| {});
    let _consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
    let client = locked_client();
    add_to_config(&format!("port = 5647\nrestart = ['sh', '{script}']"));
    let first_run = property("nomad", "InvocationID");
    systemctl(&["restart", "rejoin"]).expect_code(0);
    let seen = client.requests().len();
    let report = within(150, "the restart command", || {
        Some(read("/var/lib/rejoin/report")).filter(|report| report.contains("confined"))
    });
    // CAP_NET_ADMIN is 0x1000. The daemon keeps it, and its command does not get it.
    let capabilities = "CapPrm:\t0000000000000003\nCapEff:\t0000000000000003";
    assert_eq!(
        report,
        format!("restarted\nreloaded\nmanagers\nconnected\n{capabilities}\nconfined\n")
    );
    let daemon = read(&format!("/proc/{}/status", property("rejoin", "MainPID")));
    assert!(daemon.contains("CapEff:\t0000000000001003"), "{daemon}");
    assert_ne!(property("nomad", "InvocationID"), first_run);
    assert!(Path::new("/run/nginx-reloaded").exists());
    assert_eq!(token_sent(&client, seen, "/v1/agent/self").unwrap(), "secret");
    let boot_id = read("/proc/sys/kernel/random/boot_id");
    assert!(read("/var/lib/rejoin/nomad.restart.json").contains(boot_id.trim()));
}

fn survive_the_watchdog(lab: &Lab) {
    let fed_at = || property("rejoin", "WatchdogTimestampMonotonic");
    let before = fed_at();
    until("the watchdog to be fed", || fed_at() != before);
    assert_eq!(property("rejoin", "NRestarts"), "0");
    let frozen = property("rejoin", "MainPID");
    lab.sh(&format!("kill -STOP {frozen}"));
    // Polling systemd would keep the emulated machine busy.
    until("the frozen daemon to end", || !Path::new("/proc").join(&frozen).exists());
    until("a new daemon", || get("127.0.0.1:4649/live").code == 200);
    assert_eq!(property("rejoin", "NRestarts"), "1");
    assert!(lab.sh("journalctl -u rejoin").contains("Failed with result 'watchdog'"));
}
