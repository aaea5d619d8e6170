//! Settings that come from Nomad's own config.

use super::AGENTS;
use crate::lab::consul::{self, Consul, MASTER_TOKEN};
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, run, shipped, until};

/// Nomad's `tls` block. The certificate names no address, as with `nomad tls cert create`.
fn mutual_tls(lab: &Lab, role: &str) -> String {
    lab.make_cert(role, "nomad-ca", "/CN=nomad", &format!("DNS:{role}.west.nomad"));
    let [ca, cert, key] =
        ["nomad-ca.crt", &format!("{role}.crt"), &format!("{role}.key")].map(|name| lab.path(name));
    format!(
        r#"region = "west"
        tls {{ http = true, rpc = true, verify_server_hostname = true, verify_https_client = true
          ca_file = "{ca}", cert_file = "{cert}", key_file = "{key}" }}"#
    )
}

/// Nomad's `consul` block, for the agent at `ip`.
fn https_consul(lab: &Lab, ip: &str, token: &str) -> String {
    let [ca, cert, key] = ["consul-ca.crt", "consul.crt", "consul.key"].map(|name| lab.path(name));
    format!(
        r#"consul {{ address = "{ip}:8501", ssl = true, token = "{token}"
          ca_file = "{ca}", cert_file = "{cert}", key_file = "{key}"
          server_service_name = "nomad-servers", client_service_name = "nomad-clients" }}"#
    )
}

fn a_locked_down_client_joins_with_no_settings(has_acls: bool) {
    lab(&["consul", "nomad", "openssl", "curl"], |lab| {
        lab.make_ca("nomad-ca");
        lab.make_ca("consul-ca");
        lab.make_cert("consul", "consul-ca", "/CN=consul", "IP:127.0.0.2,IP:127.0.0.5");
        let locked = format!(
            r#"{}, ports {{ https = 8501 }}, verify_incoming_https = true,
            ca_file = "consul-ca.crt", cert_file = "consul.crt", key_file = "consul.key""#,
            consul::ACLS
        );
        let consul = Consul::launch(lab, "127.0.0.2", &["-dev"], &locked).ready();
        let flags = ["-data-dir", "consul-agent", "-retry-join", "127.0.0.2", "-http-port", "-1"];
        let _agent = Consul::launch_client(lab, "127.0.0.5", &flags, &locked);
        let policy = shipped("deploy/policies/consul-host.hcl");
        let token = consul.token(&policy.replace("\"nomad\"", "\"nomad-servers\"")).secret;

        let nomad = Nomad::new(lab).with(&format!("acl {{ enabled = {has_acls} }}"));
        let server = nomad.with(&mutual_tls(lab, "server"));
        let server = server.with(&https_consul(lab, "127.0.0.2", MASTER_TOKEN));
        let _server = server.launch_server("server", "127.0.0.2", 1, &[]);
        if has_acls {
            let call = |path: &str, token: &str, body: &str| {
                let mut curl = std::process::Command::new("curl");
                curl.args("-s --cacert nomad-ca.crt --cert server.crt --key server.key".split(' '));
                curl.args(["--resolve", "server.west.nomad:4646:127.0.0.2", "-d", body, "-H"]);
                curl.arg(format!("X-Nomad-Token: {token}"));
                let reply = run(curl.arg(format!("https://server.west.nomad:4646/v1/acl/{path}")));
                let reply = serde_json::from_str::<serde_json::Value>(&reply.stdout).ok()?;
                Some(reply["SecretID"].as_str()?.to_owned())
            };
            let root = crate::lab::until_some("ACLs to bootstrap", || call("bootstrap", "", ""));
            let policy =
                serde_json::json!({"Name": "p", "Rules": shipped("deploy/policies/nomad.hcl")});
            call("policy/p", &root, &policy.to_string());
            let ours = call("token", &root, r#"{"Type": "client", "Policies": ["p"]}"#);
            lab.write("nomad-token", ours.unwrap());
        }

        // rejoin starts first, as on a host that is still being set up.
        let rejoin = Rejoin::nomad(lab, "");
        lab.write("nomad.d/tls.hcl", mutual_tls(lab, "client"));
        lab.write("nomad.d/consul.hcl", https_consul(lab, "127.0.0.5", &token));
        lab.write("nomad.d/ports.json", r#"{"ports": {"http": 5646}}"#);
        lab.await_drop_in(&["127.0.0.2"]);
        let _client = nomad.launch_client("client", "127.0.0.5", "nomad.d");
        rejoin.await_health(200, "nomad: joined\n");

        let doctor = lab.rejoin(&["doctor"]).expect_code(0).stdout;
        for (setting, file) in [
            ("address https://127.0.0.5:5646", "client.hcl"),
            ("tls_server_name client.west.nomad", "tls.hcl"),
            ("address https://127.0.0.5:8501", "consul.hcl"),
            ("a token", "consul.hcl"),
            ("service \"nomad-servers\"", "consul.hcl"),
        ] {
            let line = format!("{setting} from {}/{file}", lab.path("nomad.d"));
            assert!(doctor.contains(&line), "{line} is not in {doctor}");
        }
        let shown = doctor + &lab.read("rejoin.log") + &rejoin.get("/status").body;
        assert!(!shown.contains(&token));
    });
}

#[test]
fn a_client_with_mutual_tls_and_a_locked_consul_needs_no_settings() {
    a_locked_down_client_joins_with_no_settings(false);
}

#[test]
fn with_acls_as_well_it_needs_only_a_token() {
    a_locked_down_client_joins_with_no_settings(true);
}

#[test]
fn a_template_address_is_found_and_a_new_port_is_taken_once_the_client_has_moved() {
    lab(AGENTS, |lab| {
        lab.sh("ip address add 10.1.1.1/32 dev lo; ip address add 10.1.1.2/32 dev lo");
        let nomad = Nomad::new(lab);
        let _consul = Consul::start(lab);
        let _server = nomad.server("127.0.0.2");
        let template =
            r#"{{ GetAllInterfaces | include \"address\" \"10.1.1.2\" | attr \"address\" }}"#;
        lab.write("nomad.d/http.hcl", format!("addresses {{ http = \"{template}\" }}"));
        let rejoin = Rejoin::nomad(lab, "");
        lab.await_drop_in(&["127.0.0.2"]);
        let client = nomad.launch_client("client", "127.0.0.1", "nomad.d");
        rejoin.await_health(200, "nomad: joined\n");
        lab.rejoin(&["doctor"]).says("address http://10.1.1.2:4646 from");

        lab.write("nomad.d/ports.hcl", "ports { http = 5646 }");
        until("the change to be held", || {
            lab.read("rejoin.log").contains("still answers at the old")
        });
        assert_eq!(rejoin.get("/health").code, 200);
        drop(client);
        rejoin.await_problem("agent_unreachable", ":5646");
        let _client = nomad.launch_client("client", "127.0.0.1", "nomad.d");
        rejoin.await_health(200, "nomad: joined\n");
    });
}

#[test]
fn a_new_token_is_followed_but_not_a_broken_file_nor_our_own_unloaded_edit() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        let last = || consul.requests().last().map(|it| it.head.clone()).unwrap_or_default();
        lab.write("nomad.d/consul.hcl", "consul { token = \"first\" }");
        let _rejoin = Rejoin::nomad(lab, "[consul]\nwait = '1s'");
        until("the first token", || last().contains("first"));
        lab.configure_nomad("service = 'edited'");
        lab.write("nomad.d/consul.hcl", "consul { token = \"second");
        until("the file to be named", || lab.read("rejoin.log").contains("consul.hcl: line 1"));
        holds_for(2, "the first token stays", || last().contains("first"));
        lab.write("nomad.d/consul.hcl", "consul { token = \"third\" }");
        until("the third token", || last().contains("third"));
        assert!(!last().contains("edited"));
    });
}

#[test]
fn our_file_and_the_environment_beat_nomads_config() {
    lab(&[], |lab| {
        let theirs = r#"ports { http = 5646 }
            consul { address = "127.0.0.3:8500", token = "hunter2", server_service_name = "theirs" }"#;
        lab.write("nomad.d/nomad.hcl", theirs);
        lab.write("elsewhere.conf", "consul { server_service_name = \"elsewhere\" }");
        let doctor = |settings: &str, variables: &[(&str, &str)]| {
            lab.configure_nomad(settings);
            run(lab.command(&["doctor"]).envs(variables.iter().copied()))
        };
        let has_token =
            |settings, variables| doctor(settings, variables).stdout.contains("a token from");
        doctor("", &[]).says("127.0.0.3:8500 from /").says("127.0.0.1:5646 from /");
        doctor("service = 'ours'", &[]).says("service \"ours\" from rejoin's config");
        doctor("", &[("CONSUL_HTTP_TOKEN", "t")]).says("a token from CONSUL_HTTP_TOKEN");
        let moved = [("CONSUL_HTTP_ADDR", "127.0.0.4")];
        doctor("", &moved).says("127.0.0.4:8500 from CONSUL_HTTP_ADDR");
        doctor("agent_config = []", &[]).says("127.0.0.1:4646 from the default");
        doctor("agent_config = 'elsewhere.conf'", &[])
            .says("service \"elsewhere\"")
            .says("nomad.d is not loaded");

        // Nomad's token goes only where Nomad sends it.
        assert!(has_token("", &[]) && has_token("[consul]\naddress = '127.0.0.3'", &[]));
        assert!(!has_token("", &moved));
        assert!(has_token("[template.t]\nservice = 's'\nfile = 'out'\ncontents = 'x'", &[]));
    });
}

#[test]
fn a_consul_block_whose_files_we_cannot_read_leaves_the_plain_port_in_use() {
    lab(&[], |lab| {
        let _consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        lab.write("nomad.d/consul.hcl", https_consul(lab, "127.0.0.1", "t"));
        lab.configure_nomad("");
        lab.rejoin(&["once"]).says("servers: 127.0.0.2:4647");
        lab.rejoin(&["validate"]).expect_code(0).says("its consul block is not used");
    });
}
