//! The shipped unit, with a real Nomad client whose server stops answering.

use std::fs;

use rustix::process::Signal;

use super::guest::{DEBIAN_12, Guest, PACKAGE};
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::{until, within};

const OLD: &str = "127.0.0.2";
const NEW: &str = "127.0.0.3";
/// Without keepalives, the client would wait on a dead connection for longer than the test does.
const NO_KEEPALIVES: &str = "rpc { keep_alive_interval = \"1h\" }";

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_unit_closes_a_real_client_s_connection_to_a_dead_server() {
    Guest { programs: &["nomad"], ..DEBIAN_12 }.run(&[|lab| {
        let has_module = || fs::read_to_string("/proc/modules").unwrap().contains("tcp_diag");
        assert!(!has_module());
        let consul = Fake::start("127.0.0.1:8500", steady(catalog([OLD])));
        lab.sh(&format!("dpkg -i {PACKAGE}"));
        let nomad = Nomad::new(lab).with("consul { auto_advertise = false }");
        let old = nomad.launch_server("old", OLD, 1, &[]).led();
        let _client =
            nomad.with(NO_KEEPALIVES).launch_client("client", "127.0.0.1", "/etc/nomad.d");
        await_heartbeat();

        old.process.signal(Signal::STOP);
        lab.sh("cp -a old new");
        nomad.relocate(&[("new", NEW)]);
        let new = nomad.launch_server("new", NEW, 1, &[]).led();
        consul.play(steady(catalog([OLD, NEW])));

        until("a connection to be closed", || connections_closed() > 0);
        await_heartbeat();
        new.await_client();
        // ProtectKernelModules does not keep the kernel from loading it for rejoin.
        assert!(has_module());
    }]);
}

/// An emulated client on a busy host can take minutes.
fn await_heartbeat() {
    // The fake Consul is no agent, so the other target never joins.
    let is_joined = || get("127.0.0.1:4649/health").body.lines().any(|it| it == "nomad: joined");
    within(300, "a heartbeat", || is_joined().then_some(()));
}

fn connections_closed() -> u32 {
    let series = "rejoin_connections_closed_total{target=\"nomad\"} ";
    let metrics = get("127.0.0.1:4649/metrics").ok().body;
    metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap().parse().unwrap()
}
