//! When only a restart can help.

use std::time::Instant;

use super::{AGENTS, Cluster};
use crate::lab::consul::Consul;
use crate::lab::nomad::{ACLS, Nomad};
use crate::lab::rejoin::Rejoin;
use crate::lab::{holds_for, lab, until, within};

#[test]
fn a_restart_waits_for_a_server_and_its_interval_outlives_rejoin() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab).with(ACLS);
        let _consul = Consul::start(lab);
        lab.configure_nomad("restart = ['sh', '-c', 'env >> restarts']");
        let start = || {
            let mut command = lab.command(&["run"]);
            Rejoin::spawn(lab, "rejoin", command.env("NOMAD_TOKEN", "hunter2"), "127.0.0.1:4649")
        };
        let rejoin = start();
        let mut client = nomad.client();
        rejoin.await_problem("never_registered", "");
        holds_for(7, "no server means no restart", || !rejoin.has("restart_needed"));

        // The exec= entry cannot name this port, and ACLs block the push.
        let _server = nomad.with("ports { rpc = 5647 }").server("127.0.0.2");
        rejoin.await_problem("restart_needed", "port 4647");
        until("the restart command", || lab.read("restarts").contains("PATH="));
        assert!(!lab.read("restarts").contains("hunter2"));

        drop(rejoin);
        let rejoin = start();
        rejoin.await_problem("restart_needed", "");
        holds_for(62, "no second restart comes within the splay", || {
            lab.read("restarts").matches("PATH=").count() == 1
        });

        // The advice is right: after a real restart, the client registers.
        client.kill();
        let _client = nomad.client();
        until("the client to register", || {
            lab.read("client.log").contains("node registration complete")
        });
    });
}

#[test]
fn a_shadowed_exec_entry_is_named_when_acls_block_the_push() {
    lab(AGENTS, |lab| {
        let (cluster, _) = Cluster::locked(lab, "");
        lab.write("nomad.d/join.hcl", "client { server_join { retry_join = [\"127.0.0.99\"] } }");
        let _client = cluster.nomad.client();
        cluster.rejoin.await_problem("restart_needed", "nomad.d/join.hcl");
        cluster.rejoin.await_health(503, "nomad: not_joined restart_needed: ");
    });
}

#[test]
#[ignore = "takes three minutes: make test-system"]
fn a_client_whose_servers_lost_their_state_needs_a_restart() {
    lab(AGENTS, |lab| {
        let mut cluster = Cluster::joined(lab, "");
        // For its first seconds a client has fingerprints to send, and registering those would cure it.
        let mut last_change = (0, Instant::now());
        until("the client to stop registering", || {
            let count = lab.read("client.log").matches("node registration complete").count();
            if count != last_change.0 {
                last_change = (count, Instant::now());
            }
            last_change.1.elapsed().as_secs() >= 20
        });
        cluster.server.process.kill();
        lab.sh("rm -r server");
        let server = cluster.nomad.server("127.0.0.2");
        within(240, "restart_needed", || cluster.rejoin.has("restart_needed").then_some(()));
        cluster.rejoin.await_problem("restart_needed", "state may have been wiped");
        cluster.client.kill();
        let _client = cluster.nomad.client();
        cluster.rejoin.await_health(200, "nomad: joined");
        server.await_client();
    });
}
