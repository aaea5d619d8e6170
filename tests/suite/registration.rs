//! rejoin registers itself with a real Consul agent, and shows planned work there.

use serde_json::{Value, json};

use crate::lab::consul::{ACLS, Consul};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, shipped, until};

/// A target that is joined while the file `ok` exists.
fn start(lab: &Lab, more: &str) -> Rejoin {
    let ok = lab.write("ok", "");
    lab.configure(&format!(
        "[template.t]\nservice = 'nomad'\nfile = 'out'\ncontents = 'x'
        probe = ['test', '-e', '{ok}']\nprobe_interval = '200ms'\n{more}"
    ));
    Rejoin::start(lab)
}

#[track_caller]
fn await_fleet(lab: &Lab, code: i32, words: &str) {
    until(&format!("fleet to exit {code} with {words:?}"), || {
        let fleet = lab.rejoin(&["fleet"]);
        fleet.code == Some(code) && fleet.stdout.contains(words)
    });
}

fn service(consul: &Consul) -> Value {
    consul.call("GET", "agent/services", "").json()["rejoin"].clone()
}

#[test]
fn a_host_is_listed_with_each_new_reason_again_after_a_loss_and_as_down_when_it_dies() {
    lab(&["consul"], |lab| {
        // Consul would hold each new output back for this long.
        let consul = Consul::with(lab, "check_update_interval = \"1h\"");
        consul.list_server("127.0.0.2", "critical");
        let rejoin = start(lab, "");
        await_fleet(lab, 0, "degraded no_healthy_server: 1");
        consul.deregister("127.0.0.2");
        await_fleet(lab, 0, "degraded no_such_service: 1");
        lab.rejoin(&["doctor"]).says("rejoin has registered its service");

        consul.call("PUT", "agent/service/deregister/rejoin", "").ok();
        until("the service to be back", || service(&consul)["Port"] == 4649);
        drop(rejoin);
        await_fleet(lab, 1, "unknown sidecar_down: 1");
        lab.rejoin(&["doctor"]).says("Consul's check gets no answer from rejoin");

        lab.rejoin(&["deregister"]).expect_code(0);
        assert_eq!(service(&consul), Value::Null);

        let rejoin = start(lab, "");
        until("the service", || service(&consul).is_object());
        drop(rejoin);
        let _rejoin = start(lab, "[consul]\nregister = false");
        until("the service to go", || service(&consul).is_null());
    });
}

#[test]
fn the_operators_registration_and_another_hosts_agent_are_left_alone() {
    lab(&["consul", "nsenter"], |lab| {
        let consul = Consul::start(lab);
        consul.put("agent/service/register", &json!({"Name": "rejoin", "Port": 1}));
        let _rejoin = start(lab, "");
        let host = lab.host(1);
        let far = lab.hub_consul("");
        let _far_rejoin = host.rejoin("[consul_agent]");
        // The note shows that rejoin has read the service, and so has decided.
        consul.call("PUT", "agent/maintenance?enable=true&reason=disk", "").ok();
        until("the maintenance to be seen", || lab.rejoin(&["status"]).stdout.contains("disk"));
        lab.rejoin(&["deregister"]).expect_code(0);
        assert_eq!(service(&consul)["Port"], 1);
        lab.rejoin(&["doctor"]).says("the service rejoin has no check");
        until("the far host to try", || lab.read("rejoin.h1.log").contains("cannot register"));
        assert_eq!(service(&far), Value::Null);
    });
}

#[test]
fn the_host_policy_suffices_and_a_token_without_it_is_named() {
    lab(&["consul"], |lab| {
        let flags = ["-server", "-bootstrap", "-data-dir", "data"];
        let consul = Consul::launch(lab, "127.0.0.1", &flags, ACLS).ready();
        until("its ACLs", || consul.call("GET", "acl/policies", "").code == 200);
        consul.list_server("127.0.0.2", "passing");
        lab.write(
            "consul-token",
            consul.token(&shipped("deploy/policies/consul-fleet.hcl")).secret,
        );
        let rejoin = start(lab, "");
        until("the refusal", || lab.read("rejoin.log").contains("cannot register the service"));
        lab.rejoin(&["doctor"]).says("the policy consul-host.hcl");
        let tokens = [0, 1].map(|_| consul.token(&shipped("deploy/policies/consul-host.hcl")));
        lab.write("consul-token", &tokens[0].secret);
        await_fleet(lab, 0, "1 joined");

        // The check must go on working when the token that registered it is gone.
        lab.write("consul-token", &tokens[1].secret);
        until("the agent to have the new token", || {
            lab.sh("cat data/services/* data/checks/* 2>&1 || true")
                .matches(&tokens[1].secret)
                .count()
                == 2
        });
        consul.revoke(&tokens[0]);
        drop(rejoin);
        await_fleet(lab, 1, "sidecar_down: 1");
    });
}

#[test]
fn a_pause_and_consuls_maintenance_are_planned_work_until_they_end() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        let rejoin = start(lab, "observe_only = true");
        await_fleet(lab, 0, "observe_only: 1\n  consul-127-0-0-1");
        assert_eq!(rejoin.metric("rejoin_observe_only"), 1.);

        lab.rejoin(&["pause", "--reason", "new \u{1b}kernel", "--for", "1h"])
            .says("paused until 2");
        lab.remove("ok");
        await_fleet(lab, 0, "not_joined, paused until 2");
        let host = &lab.rejoin(&["fleet", "--json"]).json()["hosts"][0];
        assert_eq!(host["maintenance"]["reason"], r"new \u{1b}kernel");
        assert_eq!(
            (rejoin.metric("rejoin_maintenance{"), rejoin.warning("maintenance_overdue")),
            (1., None)
        );
        lab.sh("touch -d '25 hours ago' state/t.paused");
        until("the warning", || rejoin.warning("maintenance_overdue").is_some());

        lab.rejoin(&["pause", "--for", "1s"]).expect_code(0);
        await_fleet(lab, 1, "not_joined probe_failed: 1");
        holds_for(1, "the pause is over", || rejoin.metric("rejoin_maintenance{") == 0.);

        consul.call("PUT", "agent/maintenance?enable=true&reason=disk", "").ok();
        await_fleet(lab, 0, "not_joined, consul_maintenance: disk");
        until("the metric", || rejoin.metric("rejoin_maintenance{") == 1.);
        consul.call("PUT", "agent/maintenance?enable=false", "").ok();
        await_fleet(lab, 1, "not_joined probe_failed: 1");
    });
}
