//! Consul behind TLS, ACLs and a unix socket.

use crate::lab::consul::{ACLS, Consul};
use crate::lab::fake::{Fake, catalog, reply, steady};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab, run, shipped, until};

const TLS_TOOLS: &[&str] = &["consul", "openssl"];
pub const TLS_KEYS: &str = "[consul]\naddress = 'https://127.0.0.1:8501/'\nca_file = 'ca.crt'
    cert_file = 'client.crt'\nkey_file = 'client.key'\ntls_server_name = 'server.dc1.consul'\n";

/// Makes the certificates, and returns the config of a Consul that demands ours on port 8501.
pub fn tls(lab: &Lab) -> &'static str {
    lab.make_ca("ca");
    lab.make_cert("server", "ca", "/CN=consul", "DNS:server.dc1.consul");
    lab.make_cert("client", "ca", "/CN=client", "DNS:client.dc1.consul");
    r#"ports { https = 8501 }, verify_incoming_https = true,
        ca_file = "ca.crt", cert_file = "server.crt", key_file = "server.key""#
}

#[test]
fn consuls_own_variables_work_and_each_tls_mistake_is_named() {
    lab(TLS_TOOLS, |lab| {
        let consul = Consul::with(lab, tls(lab));
        consul.list_server("127.0.0.2", "passing");
        lab.make_ca("other");
        lab.sh("mkdir authorities; cp ca.crt other.crt authorities/");
        lab.configure_nomad("observe_only = true");
        let good = "CONSUL_HTTP_ADDR=127.0.0.1:8501 CONSUL_HTTP_SSL=true CONSUL_CACERT=ca.crt \
            CONSUL_CLIENT_CERT=client.crt CONSUL_CLIENT_KEY=client.key CONSUL_TLS_SERVER_NAME=server.dc1.consul";
        let with = |changes: &str, outcome: &str| {
            let variables =
                good.split(' ').chain(changes.split(' ')).filter_map(|pair| pair.split_once('='));
            run(lab.command(&["once"]).envs(variables)).says(outcome);
        };
        let works = "servers: 127.0.0.2:4647";
        with("", works);
        with("CONSUL_CACERT= CONSUL_CAPATH=authorities", works);
        with("CONSUL_CACERT=other.crt CONSUL_HTTP_SSL_VERIFY=false", works);
        with("CONSUL_CACERT=other.crt CONSUL_HTTP_SSL_VERIFY=nope", "unknown CA");
        with("CONSUL_CACERT=", "unknown CA");
        with("CONSUL_CACERT=absent.crt", "cannot use absent.crt");
        with("CONSUL_TLS_SERVER_NAME=", "check tls_server_name");
        with("CONSUL_CLIENT_CERT= CONSUL_CLIENT_KEY=", "check cert_file and key_file");
        with("CONSUL_CLIENT_KEY=server.key", "does not match the key server.key");
        with("CONSUL_HTTP_SSL=false", "it needs https://");
        with("CONSUL_HTTP_ADDR=127.0.0.1:8500", "does not use TLS");

        // The listing behind this hint uses the same settings.
        lab.configure_nomad(&format!("service = 'nomda'\n{TLS_KEYS}"));
        lab.rejoin(&["once"]).says("did you mean \"nomad\"?");
    });
}

#[test]
fn certificates_are_followed_and_outlast_their_files() {
    lab(TLS_TOOLS, |lab| {
        let settings = tls(lab);
        let consul = Consul::with(lab, settings);
        consul.list_server("127.0.0.2", "passing");
        lab.make_ca("other");
        lab.make_cert("client", "other", "/CN=client", "DNS:client.dc1.consul");
        let rejoin = Rejoin::nomad(lab, TLS_KEYS);
        rejoin.await_problem("consul_unreachable", "it refused the TLS handshake");
        lab.make_cert("client", "ca", "/CN=client", "DNS:client.dc1.consul");
        lab.await_drop_in(&["127.0.0.2"]);

        lab.write("client.crt", "");
        lab.remove("client.key");
        drop(consul);
        let consul = Consul::with(lab, settings);
        consul.list_server("127.0.0.3", "passing");
        until("a new connection to work", || {
            lab.drop_in_servers().contains(&"127.0.0.3:4647".into())
        });
    });
}

#[test]
fn consul_is_watched_over_a_unix_socket() {
    lab(&["consul"], |lab| {
        let socket = format!("unix://{}", lab.path("consul.sock"));
        let consul = Consul::with(lab, &format!("addresses {{ http = \"127.0.0.1 {socket}\" }}"));
        let rejoin = Rejoin::nomad(lab, &format!("[consul]\naddress = '{socket}'"));
        rejoin.await_problem("no_such_service", "");
        consul.list_server("127.0.0.2", "passing");
        lab.await_drop_in(&["127.0.0.2"]);
    });
}

#[test]
fn the_shipped_policy_suffices_and_the_token_is_followed_in_secret() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        consul.list_server("127.0.0.2", "passing");
        let policy = shipped("deploy/policies/consul-host.hcl");
        let [blind, first, second] = ["service \"nomad\" { policy = \"read\" }", &policy, &policy]
            .map(|rules| consul.token(rules));
        lab.configure_nomad("[consul]\ntoken_file = 'token'\nwait = '1s'");
        let rejoin = Rejoin::spawn(
            lab,
            "rejoin",
            &mut lab.command(&["run", "--log-level=trace"]),
            "127.0.0.1:4649",
        );
        // An anonymous request would have been answered, with an empty list.
        rejoin.await_problem("consul_denied", "cannot use the token file");

        lab.write("token", &blind.secret);
        rejoin.await_problem("no_such_service", "or ACLs hide it");
        lab.write("token", format!("\u{feff} {} \r\n", first.secret));
        lab.await_drop_in(&["127.0.0.2"]);
        for spoil in [": > token", "rm token"] {
            lab.sh(spoil);
            let answers = || rejoin.metric("rejoin_consul_requests_total{result=\"ok\"");
            let before = answers();
            until("two more answers", || answers() >= before + 2.0);
            assert!(!rejoin.has("no_such_service") && !rejoin.has("consul_denied"));
        }
        consul.revoke(&first);
        rejoin.await_problem("consul_denied", "the token was refused");
        let shown = rejoin.get("/status").body + &rejoin.get("/metrics").body;
        lab.write("token", &second.secret);
        rejoin.await_end_of("consul_denied");
        let shown = shown + &lab.read("rejoin.log");
        assert!([blind, first, second].iter().all(|token| !shown.contains(&token.secret)));
    });
}

#[test]
fn enterprise_and_proxy_variables_are_sent_and_an_echo_of_them_is_not_shown() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        lab.configure_nomad("service = 'a?b#c'\n[consul]\naddress = 'http://127.0.0.1:8500/api/'");
        let mut command = lab.command(&["once", "--log-level=trace"]);
        command.env("CONSUL_HTTP_TOKEN", "hunter2").env("CONSUL_HTTP_AUTH", "me:pw");
        command.env("CONSUL_NAMESPACE", "a&b").env("CONSUL_PARTITION", "p");
        run(&mut command).says("servers: 127.0.0.2:4647");
        let first = &consul.requests()[0];
        assert_eq!(first.path(), "/api/v1/health/service/a%3Fb%23c?stale&ns=a%26b&partition=p");
        assert!(
            first.head.contains("x-consul-token: hunter2") && first.head.contains("Basic bWU6cHc=")
        );

        consul.play(|request, stream| reply(stream, 502, "", &request.head));
        let output = format!("{:?}", run(&mut command).says("x-consul-token: [redacted]"));
        assert!(!output.contains("hunter2") && !output.contains("bWU6cHc="));
    });
}
