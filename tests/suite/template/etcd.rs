//! The etcd recipe, on three hosts that each have a Consul agent.

use std::process::Command;

use crate::lab::consul::Consul;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, lab, shipped, until};

/// The hosts share one network here, so each takes an address of its own for `127.0.0.1`.
fn recipe_file(lab: &Lab, name: &str, number: u8) -> String {
    let text = shipped(&format!("deploy/recipes/etcd/{name}"))
        .replace("127.0.0.1", &format!("127.0.2.{number}"))
        .replace("/etc/etcd", &lab.path(&number.to_string()))
        .replace("/var/lib/etcd", &lab.path(&number.to_string()))
        .replace(
            r#""systemctl", "start", "--no-block", "etcd""#,
            &format!(r#""touch", "{number}/start""#),
        );
    lab.write(&format!("{number}/{name}"), text)
}

fn start_host(lab: &Lab, number: u8) -> (Consul, Rejoin, Process) {
    let [service, config, _] = ["consul-service.hcl", "rejoin.toml", "etcd.yaml.j2"]
        .map(|name| recipe_file(lab, name, number));
    let (ip, data) = (format!("127.0.1.{number}"), format!("{number}/consul"));
    let flags = ["-data-dir", &data, "-retry-join", "127.0.0.1", "-config-file", &service];
    let consul = Consul::launch(lab, &ip, &flags, "");
    let (listen, state) = (format!("{ip}:4649"), lab.path(&format!("{number}/state")));
    let mut command =
        lab.command(&["run", "-c", &config, "--listen", &listen, "--state-dir", &state]);
    command.env("CONSUL_HTTP_ADDR", format!("{ip}:8500"));
    let rejoin = Rejoin::spawn(lab, &format!("rejoin-{number}"), &mut command, &listen);
    // This stands in for the unit.
    let unit = format!(
        "until [ -e {number}/start ]; do sleep 0.1; done; exec etcd --config-file {number}/etcd.yaml"
    );
    (consul, rejoin, lab.spawn(&format!("etcd-{number}"), Command::new("sh").args(["-c", &unit])))
}

#[test]
#[ignore = "needs etcd: make test-system"]
fn the_recipe_bootstraps_three_peers_whose_checks_all_fail_at_first() {
    lab(&["consul", "etcd"], |lab| {
        let server = Consul::start(lab);
        let count = |query: &str| {
            let listed = server.call("GET", &format!("health/service/etcd-peer{query}"), "").json();
            listed.as_array().unwrap().len()
        };
        let mut hosts = vec![start_host(lab, 1), start_host(lab, 2)];
        hosts[0].1.await_problem("too_few_servers", "2 outside maintenance");
        assert_eq!((count("?passing"), lab.exists("1/etcd.yaml")), (0, false));

        hosts.push(start_host(lab, 3));
        hosts.iter().for_each(|(_, rejoin, _)| rejoin.await_health(200, "etcd: joined"));
        until("Consul's checks to pass", || count("?passing") == 3);
        let etcdctl = |number: u8, words: &str| {
            let program = "$(dirname $(realpath $(command -v etcd)))/etcdctl";
            lab.sh(&format!("{program} --endpoints 127.0.1.{number}:2379 {words}"))
        };
        assert_eq!(etcdctl(1, "member list").matches(", started, consul-127-0-1-").count(), 3);
        etcdctl(2, "put key value");
        assert_eq!(etcdctl(3, "get key"), "key\nvalue\n");

        // The checks changed, but the file does not print them.
        for (_, rejoin, _) in &hosts {
            assert_eq!(rejoin.metric("rejoin_reloads_total"), 1.0);
        }
    });
}
