//! The files under `deploy/`, each checked by the program that reads it.

use std::process::Command;

use super::guest::built;
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{BINARY, DROP_IN, IP_FILE, Rejoin};
use crate::lab::{Lab, REPOSITORY, code_blocks, lab, run, shipped, until};

#[test]
fn the_packaged_config_is_valid_with_and_without_its_commented_keys() {
    lab(&[], |lab| {
        let config = shipped("deploy/rejoin.toml");
        let is_key = |line: &&str| line.starts_with(|c: char| c.is_alphabetic() || c == '[');
        let uncommented =
            config.lines().map(|line| line.strip_prefix('#').filter(is_key).unwrap_or(line));
        for text in [uncommented.collect::<Vec<_>>().join("\n"), config.clone()] {
            lab.write("rejoin.toml", text);
            lab.rejoin(&["validate"]).expect_code(0).says("writes /etc/nomad.d/00-rejoin.hcl");
        }
    });
}

#[test]
#[ignore = "needs systemd's tools: make test-system"]
fn the_unit_is_valid_and_its_exposure_is_at_most_2_5() {
    lab(&["systemd-analyze"], |lab| {
        let unit = shipped("deploy/systemd/rejoin.service").replace("/usr/bin/rejoin", BINARY);
        let analyze = |arguments: &[&str], unit: &str| {
            let path = lab.write("rejoin.service", unit);
            run(Command::new("systemd-analyze").args(arguments).arg(path))
        };
        let verify = ["verify", "--recursive-errors=no", "--man=no"];
        assert_eq!(analyze(&verify, &unit).expect_code(0).stderr, "");
        analyze(&verify, &unit.replace("WatchdogSec", "WatchdgoSec")).expect_code(1);
        let security = ["security", "--offline=true", "--threshold=25"];
        analyze(&security, &unit).expect_code(0);
        analyze(&security, &unit.replace("CapabilityBoundingSet", "#")).expect_code(1);
    });
}

#[test]
#[ignore = "needs cloud-init's schema: make test-system"]
fn the_cloud_init_examples_fit_the_schema_and_hold_a_valid_config() {
    lab(&["boot-guest", "/usr/lib/python3/dist-packages/jsonschema"], |lab| {
        let schemas =
            built("tools/guest/host/usr/lib/python3/dist-packages/cloudinit/config/schemas");
        let check = "import json, sys, jsonschema, yaml
data = yaml.safe_load(open(sys.argv[1]))
jsonschema.validate(data, json.load(open(sys.argv[2])))
print(json.dumps(data))";
        let validate = |text: &str| {
            let mut python = Command::new("/usr/bin/python3");
            python.args(["-c", check, &lab.write("user-data", text)]);
            run(python.arg(schemas.join("schema-cloud-config-v1.json")))
        };
        let example = shipped("deploy/cloud-init.yaml");
        validate(&example.replace("- set -e", "- 5")).expect_code(1).says("runcmd");
        let for_swarm = code_blocks("docs/swarm.md", "yaml").remove(0);
        for example in [&example, &for_swarm] {
            assert!(example.starts_with("#cloud-config\n"));
            let data = validate(example).expect_code(0).json();
            let last_command = data["runcmd"].as_array().unwrap().last().unwrap();
            assert_eq!(last_command, "rejoin wait --timeout 5m");
        }
        let data = validate(&for_swarm).json();
        lab.write("rejoin.toml", data["write_files"][0]["content"].as_str().unwrap());
        lab.rejoin(&["validate"]).expect_code(0);
    });
}

/// Runs the package's last script on a root folder that has the lab's drop-in and state.
fn purge(lab: &Lab) -> String {
    lab.sh("mkdir -p root/etc root/var/lib; ln -s ../../nomad.d root/etc; mv state root/var/lib/rejoin");
    let mut postrm = Command::new(format!("{REPOSITORY}/deploy/package/debian/postrm"));
    run(postrm.arg("purge").env("DPKG_ROOT", lab.path("root"))).expect_code(0).stderr
}

/// Leaves the files of a daemon that knew these servers.
fn run_and_stop(lab: &Lab, servers: &[&str]) {
    let _consul = Fake::start("127.0.0.1:8500", steady(catalog(servers)));
    let _rejoin = Rejoin::nomad(lab, "");
    lab.await_drop_in(servers);
}

#[test]
fn after_a_purge_nomad_joins_from_the_drop_in() {
    lab(&["nomad"], |lab| {
        run_and_stop(lab, &["127.0.0.2"]);
        let before = lab.read(DROP_IN);
        purge(lab);
        assert!(!lab.read(DROP_IN).contains("exec=") && !lab.exists("root/var/lib/rejoin"));
        let nomad = Nomad::new(lab);
        let server = nomad.server("127.0.0.2");
        let client = nomad.client();
        server.await_client();

        // A drop-in at another path is not edited, and then names an IP file that is gone.
        drop(client);
        lab.write(DROP_IN, before);
        let _client = nomad.client();
        server.await_client();
    });
}

#[test]
fn after_a_purge_nomad_starts_even_if_no_server_was_ever_known() {
    lab(&["nomad"], |lab| {
        run_and_stop(lab, &[]);
        purge(lab);
        assert!(lab.read(DROP_IN).contains("retry_join = [\n    ]"));
        assert!(Nomad::new(lab).client().is_running());
    });
}

#[test]
fn a_reinstall_with_consul_down_keeps_the_list_that_a_purge_left() {
    lab(&[], |lab| {
        run_and_stop(lab, &["127.0.0.2"]);
        purge(lab);
        let _rejoin = Rejoin::nomad(lab, "[consul]\naddress = '127.0.0.1:1'");
        until("the exec= entry", || lab.read(DROP_IN).contains("exec="));
        assert_eq!(lab.drop_in_servers(), ["127.0.0.2:4647"]);
    });
}

#[test]
fn a_purge_and_a_reinstall_with_consul_down_keep_consuls_list() {
    lab(&[], |lab| {
        let (file, list) = ("root/etc/consul.d/00-rejoin.hcl", "retry_join = [\"10.0.0.1\"]\n");
        lab.write(file, format!("# Written by rejoin\n{list}"));
        lab.write("state/consul_agent.servers.json", "");
        purge(lab);
        lab.configure(&format!(
            "[consul]\naddress = '127.0.0.1:1'\n[consul_agent]\nfile = '{file}'"
        ));
        lab.rejoin(&["once"]).says("agent_unreachable");
        assert!(lab.read(file).starts_with("# Left by rejoin") && lab.read(file).ends_with(list));
    });
}

#[test]
fn a_purge_keeps_what_the_operator_wrote() {
    lab(&[], |lab| {
        let own = "# mine\n\"exec=/bin/cat /srv/nomad.ips\",\n";
        lab.write(DROP_IN, own);
        lab.write("state/nomad.original", own);
        lab.write(IP_FILE, "");
        assert!(purge(lab).contains("keeping"));
        assert_eq!(lab.read(DROP_IN), own);
        assert_eq!(lab.list("root/var/lib/rejoin"), ["nomad.original"]);
    });
}
