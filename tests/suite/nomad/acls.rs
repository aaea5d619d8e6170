//! With ACLs, the client needs a server to check the token that would give it a server.

use std::time::{Duration, Instant};

use super::Cluster;
use crate::lab::consul::{Consul, Token};
use crate::lab::nomad::{ACLS, Nomad, own_health};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, until};

const NEEDS: &[&str] = &["consul", "nomad", "nft", "ss"];

#[derive(Clone, Copy)]
enum Fate {
    Refuses,
    BlackHoled,
}

impl<'a> Cluster<'a> {
    /// With ACLs on and the shipped policy. The client has not started, so `client` is a stand-in.
    pub fn locked(lab: &'a Lab, config: &str) -> (Self, Token) {
        let nomad = Nomad::new(lab).with(ACLS);
        let consul = Consul::start(lab);
        let mut server = nomad.server("127.0.0.2");
        server.bootstrap_acls();
        let token = server.rejoin_token();
        lab.write("nomad.token", format!("{}\n", token.secret));
        let rejoin = Rejoin::nomad(lab, &format!("token_file = 'nomad.token'\n{config}"));
        lab.await_drop_in(&["127.0.0.2"]);
        let client = lab.spawn("stand-in", &mut std::process::Command::new("true"));
        (Self { nomad, consul, server, client, rejoin }, token)
    }

    fn start_client(&mut self) {
        self.client.kill();
        self.client = self.nomad.client();
    }

    fn join(&mut self) {
        self.start_client();
        self.rejoin.await_health(200, "nomad: joined");
    }

    fn lose_server(&mut self, fate: Fate) {
        if let Fate::BlackHoled = fate {
            self.nomad.lab.black_hole("127.0.0.2");
        }
        self.server.process.kill();
    }

    fn replace_server(&mut self) {
        let token = self.server.token.clone();
        self.server = self.nomad.server("127.0.0.3");
        self.server.token = token;
    }

    fn expect_recovery(&mut self) {
        self.replace_server();
        self.rejoin.await_health(200, "nomad: joined");
        self.server.await_client();
        assert!(self.client.is_running());
    }
}

fn after_losing_its_servers(lab: &Lab, fate: Fate) {
    let (mut cluster, _) = Cluster::locked(lab, "");
    cluster.join();
    cluster.lose_server(fate);
    cluster.rejoin.await_problem("heartbeat_stale", "");
    cluster.expect_recovery();
}

fn after_a_restart_while_stranded(lab: &Lab, fate: Fate) {
    let (mut cluster, _) = Cluster::locked(lab, "");
    cluster.join();
    cluster.lose_server(fate);
    cluster.start_client();
    cluster.rejoin.await_problem("never_registered", "no server");
    cluster.expect_recovery();
}

fn without_ever_having_registered(lab: &Lab, fate: Fate) {
    let (mut cluster, _) = Cluster::locked(lab, "");
    cluster.lose_server(fate);
    cluster.start_client();
    cluster.rejoin.await_problem("never_registered", "no server");
    cluster.expect_recovery();
}

macro_rules! recovers {
    ($($name:ident: $state:ident, $fate:ident;)*) => {$(
        #[test]
        fn $name() {
            lab(NEEDS, |lab| $state(lab, Fate::$fate));
        }
    )*};
}

recovers! {
    a_client_whose_servers_refuse_recovers: after_losing_its_servers, Refuses;
    a_client_whose_servers_are_black_holed_recovers: after_losing_its_servers, BlackHoled;
    a_restarted_client_whose_servers_refuse_recovers: after_a_restart_while_stranded, Refuses;
    a_restarted_client_whose_servers_are_black_holed_recovers: after_a_restart_while_stranded, BlackHoled;
    a_new_client_whose_servers_refuse_recovers: without_ever_having_registered, Refuses;
    a_new_client_whose_servers_are_black_holed_recovers: without_ever_having_registered, BlackHoled;
}

#[test]
fn a_revoked_token_is_unknown_until_a_new_one_is_saved() {
    lab(NEEDS, |lab| {
        let (mut cluster, token) = Cluster::locked(lab, "");
        cluster.join();
        cluster.server.call("DELETE", &format!("acl/token/{}", token.accessor), "").ok();
        // A client goes on honouring a revoked token from its cache, until it restarts.
        cluster.start_client();
        cluster.rejoin.await_health(429, "nomad: unknown agent_denied: ");
        assert_eq!(cluster.rejoin.get("/ready").code, 503);
        let fresh = cluster.server.rejoin_token();
        // Nomad has another kind of answer for a token that is cut short.
        lab.write("nomad.token", &fresh.secret[..20]);
        lab.rejoin(&["doctor"]).says("nomad: unknown agent_denied");
        lab.write("nomad.token", &fresh.secret);
        cluster.rejoin.await_health(200, "nomad: joined");
        let shown = lab.read("rejoin.log") + &cluster.rejoin.get("/status").body;
        assert!(!shown.contains(&token.secret) && !shown.contains(&fresh.secret));
    });
}

#[test]
fn calls_do_not_pile_up_inside_a_client_that_never_registered() {
    lab(NEEDS, |lab| {
        let (mut cluster, _) = Cluster::locked(lab, "");
        cluster.lose_server(Fate::Refuses);
        cluster.start_client();
        cluster.rejoin.await_problem("never_registered", "");
        // An abandoned call shows as a connection that only Nomad's side still holds.
        let count =
            |state| lab.sh(&format!("ss -Htn state {state} src 127.0.0.1:4646")).lines().count();
        let mut round = 0;
        holds_for(30, "calls stay few", || {
            round += 1;
            cluster.consul.list_server(
                &format!("127.0.1.{}", round % 5 + 1),
                ["passing", "critical"][round % 2],
            );
            count("established") + count("close-wait") <= 6 && own_health().code == 500
        });
        cluster.expect_recovery();
        until("a read to be logged", || lab.read("client.log").contains("path=/v1/agent/self"));
        assert!(!lab.read("client.log").contains("address=127.0.1."));
    });
}

/// Runs each command with and without a token, and finds no call left open inside Nomad.
fn assert_no_call_hangs(lab: &Lab, config: &str) {
    lab.write("nomad.token", "00000000-0000-0000-0000-000000000000");
    for token in ["", "token_file = 'nomad.token'"] {
        let config = format!("{config}\n{token}");
        lab.configure_nomad(&config);
        lab.rejoin(&["doctor"]).expect_code(1).says("never_registered");
        lab.rejoin(&["once", "--dry-run"]).expect_code(1).says("never_registered");
        lab.rejoin(&["once"]).expect_code(1).says("never_registered");
        let mut rejoin = Rejoin::nomad(lab, &config);
        rejoin.await_problem("never_registered", "");
        rejoin.process.kill();
    }
    let held = || lab.sh("ss -Htn state close-wait src 127.0.0.1:4646");
    // After a minute the kernel drops such a socket, though Nomad still counts it.
    let give_up = Instant::now() + Duration::from_secs(15);
    until("Nomad to close its side", || held().is_empty() || Instant::now() > give_up);
    assert_eq!(held(), "", "calls hang inside Nomad");
}

#[test]
fn no_call_hangs_in_a_client_that_has_had_no_server() {
    lab(NEEDS, |lab| {
        let _consul = Consul::start(lab);
        let _client = Nomad::new(lab).with(ACLS).client();
        assert_no_call_hangs(lab, "");
        assert_no_call_hangs(lab, "agent_config = []");
    });
}

#[test]
fn no_call_hangs_in_a_client_whose_servers_never_accepted_it() {
    lab(NEEDS, |lab| {
        let (nomad, _consul) = (Nomad::new(lab).with(ACLS), Consul::start(lab));
        let _server = nomad.server("127.0.0.2");
        let _client =
            nomad.with("region = \"other\"\nclient { servers = [\"127.0.0.2\"] }").client();
        until("the client to know the server", || own_health().code == 200);
        assert_no_call_hangs(lab, "");
    });
}

#[test]
fn the_debug_log_explains_a_rescue_step_by_step_and_holds_no_token() {
    lab(NEEDS, |lab| {
        let (mut cluster, token) = Cluster::locked(lab, "");
        cluster.rejoin.process.kill();
        let mut command = lab.command(&["run", "--log-level=trace"]);
        cluster.rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        cluster.join();
        cluster.lose_server(Fate::Refuses);
        cluster.rejoin.await_problem("heartbeat_stale", "");
        cluster.expect_recovery();

        let log = lab.read("rejoin.log");
        let mut lines = log.lines().filter(|line| line.contains("DEBUG target{name=nomad}: "));
        let steps = [
            "condition=Healthy",
            "the rescue begins",
            "probe a server: 127.0.0.3:4647 has a leader",
            "the eligible servers are [127.0.0.3:4647]",
            "push servers: done",
            "condition=Healthy",
        ];
        for step in steps {
            assert!(lines.any(|line| line.contains(step)), "{step:?} is missing or out of order");
        }
        assert!(log.contains("HTTP method=PUT") && !log.contains(&token.secret));
    });
}
