//! The drop-in beside the files that people keep in Nomad's folder.

use serde_json::{Value, json};

use super::{AGENTS, Cluster};
use crate::lab::consul::Consul;
use crate::lab::nomad::{Nomad, own_health};
use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{Lab, lab, until, until_some};

const LIST: &str = "client { server_join { retry_join = [\"127.0.0.99\"] } }";

/// The drop-in that `rejoin once` writes beside one other file.
fn drop_in_beside(lab: &Lab, name: &str, text: &str) -> String {
    lab.sh("rm -rf nomad.d");
    lab.configure_nomad("");
    lab.write(&format!("nomad.d/{name}"), text);
    lab.rejoin(&["once"]);
    lab.read(DROP_IN)
}

fn has_no_effect(files: &[(&str, &str)]) {
    lab(&[], |lab| {
        let alone = drop_in_beside(lab, "README", "");
        assert!(alone.contains("retry_interval"));
        for (name, text) in files {
            assert_eq!(drop_in_beside(lab, name, text), alone, "{text}");
        }
    });
}

fn empties_the_drop_in(files: &[(&str, &str)]) {
    lab(&[], |lab| {
        for (name, text) in files {
            assert!(drop_in_beside(lab, name, text).contains("# Empty, because"), "{text}");
        }
    });
}

fn warning(target: &Value, reason: &str) -> Option<Value> {
    target["warnings"].as_array()?.iter().find(|one| one["reason"] == reason).cloned()
}

#[track_caller]
fn await_warning(rejoin: &Rejoin, reason: &str, words: &str) -> Value {
    until_some(&format!("{reason} with {words:?}"), || {
        warning(&rejoin.target(), reason)
            .filter(|one| one["message"].as_str().unwrap().contains(words))
    })
}

#[track_caller]
fn await_no_warning(rejoin: &Rejoin, reason: &str) {
    until(&format!("{reason} to clear"), || {
        // With two reads, the state could still be that of the client before its restart.
        let target = rejoin.target();
        target["state"] == "joined" && warning(&target, reason).is_none()
    });
}

#[test]
fn a_comment_or_a_servers_list_has_no_effect() {
    has_no_effect(&[
        ("nomad.hcl", "# retry_join is handled by rejoin now"),
        ("nomad.hcl", &LIST.replace("client", "server")),
    ]);
}

#[test]
fn metadata_a_heredoc_or_an_editors_lock_has_no_effect() {
    has_no_effect(&[
        ("nomad.hcl", "client { meta { retry_max = \"5\" } }"),
        ("0.hcl", "client { meta { note = <<E\nretry_join = [\"a\"]\nE\n} }"),
        (".#nomad.hcl", LIST),
    ]);
}

#[test]
fn a_limit_after_a_heredoc_that_seems_to_open_a_comment_is_seen() {
    let text =
        "client {\n meta { logs = <<E\n/var/log/*.log\nE\n}\n server_join { retry_max = 2 } }";
    empties_the_drop_in(&[("nomad.hcl", text)]);
}

#[test]
fn an_earlier_list_is_seen_however_it_is_written() {
    empties_the_drop_in(&[
        ("0.hcl", &format!("client {{ meta {{ size = <<E\n19\"\nE\n}} }}\n{LIST}")),
        ("0.hcl", &LIST.replace("client", "Client")),
        ("0.json", r#"{"client": {"server_join": {"RETRY_JOIN": ["127.0.0.99"]}}}"#),
    ]);
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_costs_the_interval() {
    lab(&[], |lab| {
        let written = drop_in_beside(lab, "half.hcl", "consul { token = \"hunter2");
        assert!(written.contains("retry_join") && !written.contains("retry_interval"));
        for command in ["validate", "doctor"] {
            let output = lab.rejoin(&[command]).says("nomad.d/half.hcl: line 1");
            assert!(!format!("{output:?}").contains("hunter2"));
        }
    });
}

#[test]
fn a_host_that_is_only_a_server_gets_no_drop_in() {
    lab(&[], |lab| {
        assert_eq!(drop_in_beside(lab, "server.hcl", "server { enabled = true }"), "");
        let _rejoin = Rejoin::start(lab);
        lab.write("nomad.d/client.hcl", "client { enabled = true }");
        lab.await_drop_in(&[]);
    });
}

#[test]
fn another_rpc_port_costs_the_interval() {
    lab(&[], |lab| {
        let written = drop_in_beside(lab, "nomad.hcl", "ports { rpc = 5647 }");
        assert!(written.contains("retry_join") && !written.contains("retry_interval"));
    });
}

#[test]
fn an_old_copy_of_the_drop_in_is_a_warning_until_it_is_deleted() {
    lab(AGENTS, |lab| {
        let cluster = Cluster::joined(lab, "");
        lab.write("nomad.d/00-rejoin.old.hcl", lab.read(DROP_IN));
        await_warning(&cluster.rejoin, "drop_in_not_in_force", "00-rejoin.old.hcl");
        lab.rejoin(&["doctor"]).says("00-rejoin.old.hcl is an old copy");
        lab.remove("nomad.d/00-rejoin.old.hcl");
        await_no_warning(&cluster.rejoin, "drop_in_not_in_force");
    });
}

#[test]
fn a_client_that_joined_before_the_install_gives_no_warning() {
    lab(AGENTS, |lab| {
        let (nomad, _consul) = (Nomad::new(lab), Consul::start(lab));
        let server = nomad.server("127.0.0.2");
        let _client = nomad.with("client { servers = [\"127.0.0.2\"] }").client();
        server.await_client();
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_health(200, "nomad: joined");
        lab.rejoin(&["doctor"]).expect_code(0).says("loads it at its next start");
        assert_eq!(rejoin.warning("drop_in_not_in_force"), None);
    });
}

#[test]
fn a_client_that_loads_one_file_is_not_told_to_remove_its_only_list() {
    lab(AGENTS, |lab| {
        let Cluster { nomad, rejoin, client, consul: _consul, server: _server } =
            Cluster::joined(lab, "");
        drop(client);
        let own = lab.read("nomad.d/client.hcl") + "\n" + &LIST.replace("99", "2");
        let mut command = std::process::Command::new("unshare");
        command.args(["--map-user=1000", "--map-group=1000", "nomad", "agent", "-config"]);
        let client = lab.spawn("client", command.arg(lab.write("nomad.d/client.hcl", own)));
        let found = await_warning(&rejoin, "drop_in_not_in_force", "nomad.d is not loaded");
        assert!(!found["hint"].as_str().unwrap().contains("Remove"));
        assert!(!lab.rejoin(&["doctor"]).says("nomad.d is not loaded").stdout.contains("Remove"));
        drop(client);
        let _client = nomad.client();
        await_no_warning(&rejoin, "drop_in_not_in_force");
    });
}

#[test]
fn a_stale_list_with_a_limit_is_a_warning_before_the_client_exits() {
    lab(AGENTS, |lab| {
        let Cluster { nomad, rejoin, client, consul: _consul, server: _server } =
            Cluster::joined(lab, "");
        drop(client);
        lab.write("nomad.d/join.hcl", LIST.replace("] }", "], retry_max = 3 }"));
        until("the drop-in to give way", || !lab.read(DROP_IN).contains("retry_interval"));
        let client = nomad.client();
        rejoin.await_health(200, "nomad: joined");
        await_warning(&rejoin, "agent_will_exit", "join.hcl");
        lab.remove("nomad.d/join.hcl");
        await_warning(&rejoin, "agent_will_exit", "that the client started with");
        drop(client);
        let _client = nomad.client();
        await_no_warning(&rejoin, "agent_will_exit");
        assert_eq!(own_health().code, 200);
    });
}

#[test]
fn the_service_comes_from_nomads_config_and_a_suggestion_fits_the_tags() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        for (name, tag) in [("nomad-clients", "http"), ("nomad-servers", "rpc")] {
            let service =
                json!({"Service": name, "Tags": [tag], "Address": "127.0.0.2", "Port": 4647});
            consul.register(name, service, "passing");
        }
        lab.configure_nomad("");
        lab.rejoin(&["doctor"]).says("did you mean \"nomad-servers\"?");
        lab.write("nomad.d/nomad.hcl", "consul { server_service_name = \"nomad-servers\" }");
        lab.rejoin(&["doctor"]).says("1 registered as \"nomad-servers\"");
    });
}
