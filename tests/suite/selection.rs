//! The selection keys, against a real catalog.

use serde_json::json;

use crate::lab::consul::{Consul, nomad_service};
use crate::lab::rejoin::{IP_FILE, Rejoin};
use crate::lab::{lab, until};

#[test]
fn each_selection_key_changes_the_list() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        consul.list_server("127.0.0.3", "warning");
        let mut special = nomad_service("Nomad-4.example");
        special["Tags"] = json!(["rpc", "blue"]);
        special["Meta"] = json!({"zone": "a"});
        special["TaggedAddresses"] = json!({"wan": {"Address": "fd00::4", "Port": 443}});
        consul.register("special", special, "passing");
        let list = |config: &str| {
            lab.configure_nomad(config);
            lab.rejoin(&["once"]).expect_code(1).says("agent_unreachable");
            lab.drop_in_servers().join(" ")
        };
        assert_eq!(list(""), "127.0.0.2:4647 nomad-4.example:4647");
        assert_eq!(lab.read(IP_FILE), "127.0.0.2\n");
        assert_eq!(
            list("accept_warning = true"),
            "127.0.0.2:4647 127.0.0.3:4647 nomad-4.example:4647"
        );
        assert_eq!(list("tags = ['rpc', 'blue']"), "nomad-4.example:4647");
        assert_eq!(list("address_from = 'node'"), "127.9.9.9:4647");
        assert_eq!(list("address_from = 'wan'"), "[fd00::4]:443");
        assert_eq!(list("meta = { zone = 'a' }\nport = 9"), "nomad-4.example:9");
        assert_eq!(list("min_servers = 3"), "nomad-4.example:9");
    });
}

#[test]
fn an_empty_datacenter_fails_over_and_back() {
    lab(&["consul"], |lab| {
        let near = Consul::start(lab);
        let far = Consul::launch(lab, "127.0.0.20", &["-dev", "-datacenter=far"], "").ready();
        far.call("PUT", "agent/join/127.0.0.1:8302?wan=true", "").ok();
        far.list_server("127.0.2.1", "passing");
        near.list_server("127.0.1.1", "passing");
        let rejoin = Rejoin::nomad(lab, "datacenters = ['dc1', 'far']\nremove_after = '1s'");
        lab.await_drop_in(&["127.0.1.1"]);
        near.list_server("127.0.1.1", "critical");
        lab.await_drop_in(&["127.0.2.1"]);
        assert_eq!(rejoin.target()["datacenter"], "far");
        near.list_server("127.0.1.2", "passing");
        lab.await_drop_in(&["127.0.1.2"]);
        until("the near datacenter", || rejoin.target()["datacenter"] == "dc1");
    });
}
