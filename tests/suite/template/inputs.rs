//! What a template is made from: services, the fields of a server, values and this host.

use serde_json::json;

use super::{await_file, configure, list};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, holds_for, lab, until};

const BOTH: &str = "{{ servers | join(' ', attribute='node') }} / \
    {{ services.db | join(' ', attribute='node') }}";

fn writes_and_reloads(rejoin: &Rejoin) -> [f64; 2] {
    ["rejoin_writes_total", "rejoin_reloads_total"].map(|series| rejoin.metric(series))
}

#[test]
fn accept_critical_lists_any_health_but_not_maintenance() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        for (number, status) in [(1, "critical"), (2, "warning"), (3, "passing")] {
            list(&consul, "s", number, status, json!({}));
        }
        let source = "{% for s in servers %}{{ s.node }}={{ s.healthy | json }} {% endfor %}";
        configure(lab, source, "service = 's'\naccept_critical = true\nremove_after = 0");
        let _rejoin = Rejoin::start(lab);
        await_file(lab, "n1=false n2=false n3=true ");
        let check = json!({"CheckID": "_node_maintenance", "Name": "m", "Status": "critical"});
        consul.put(
            "catalog/register",
            &json!({"Node": "n3", "Address": "127.9.9.9", "Check": check}),
        );
        await_file(lab, "n1=false n2=false ");
        lab.rejoin(&["doctor"]).expect_code(0).says("0 healthy, and 2 failing (used because");
    });
}

#[test]
fn accept_critical_works_for_nomad_too() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        consul.list_server("127.0.0.2", "critical");
        let rejoin = Rejoin::nomad(lab, "accept_critical = true");
        lab.await_drop_in(&["127.0.0.2"]);
        assert!(!rejoin.has("no_healthy_server"));
    });
}

#[test]
fn each_service_has_its_own_selection_and_its_own_last_good_list() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        let primary = json!({"Tags": ["primary"]});
        let db = "services.db = { service = 'pg', tags = ['primary'] }";
        configure(lab, BOTH, &format!("service = 'web'\nremove_after = 0\n{db}"));
        list(&consul, "web", 1, "passing", json!({}));
        list(&consul, "pg", 4, "passing", json!({}));
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(503, "t: not_joined no_matching_instance: services.db: ");
        assert!(!lab.exists("out"));
        list(&consul, "pg", 5, "passing", primary.clone());
        await_file(lab, "n1 / n5");

        // One list is held while the other moves on, before a restart and after it.
        list(&consul, "pg", 5, "critical", primary.clone());
        rejoin.await_health(429, "t: degraded no_healthy_server: services.db: ");
        list(&consul, "web", 2, "passing", json!({}));
        await_file(lab, "n1 n2 / n5");
        lab.remove("state/t.db.servers.json");
        until("the list to be saved again", || lab.exists("state/t.db.servers.json"));
        rejoin.process.signal(rustix::process::Signal::TERM);
        let mut rejoin = rejoin;
        rejoin.process.exit_code();
        lab.sh("touch -d yesterday state/t.db.servers.json");
        consul.deregister("n1");
        lab.rejoin(&["once"]).expect_code(0);
        assert_eq!(lab.read("out"), "n2 / n5");

        // A saved list may be older than a file that was not made from it.
        drop(consul);
        lab.sh("echo newer > out; touch state/t.servers.json");
        lab.rejoin(&["once"]).expect_code(1).says("newer than the saved list");
        assert_eq!(lab.read("out"), "newer\n");
        lab.remove("out");
        lab.rejoin(&["once"]).expect_code(0).says("consul_unreachable");
        assert_eq!(lab.read("out"), "n2 / n5");

        // A list is not used for another selection.
        lab.remove("out");
        configure(lab, BOTH, "service = 'web'\nservices.db = { service = 'pg' }");
        lab.rejoin(&["once"]).expect_code(1);
        assert!(!lab.exists("out"));
    });
}

#[test]
fn a_template_with_no_service_needs_no_consul() {
    lab(&[], |lab| {
        lab.write("v", "one");
        configure(lab, "{{ values.v }}", "values.v = { file = 'v' }");
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "t: joined");
        lab.write("v", "two");
        await_file(lab, "two");
        for command in ["doctor", "status", "validate"] {
            let printed = lab.rejoin(&[command]).expect_code(0).stdout;
            assert!(!["none yet", "skipped", "watches"].iter().any(|it| printed.contains(it)));
        }
    });
}

#[test]
fn a_server_has_its_details_and_one_that_is_not_printed_causes_no_write() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        let register = |status: &str, rack: &str, note: &str| {
            let service = json!({"Service": "s", "ID": "s-1", "Port": 80, "Meta": {"note": note},
                "Weights": {"Passing": 7, "Warning": 2}});
            let check = json!({"CheckID": "c", "Name": "c", "Status": status, "Output": note});
            let node_meta = json!({"rack": rack, "note": note});
            let entry = json!({"Node": "n", "Address": "127.0.1.1", "NodeMeta": node_meta,
                "Service": service, "Check": check});
            consul.put("catalog/register", &entry);
        };
        register("passing", "r1", "first");
        let source = "{% set s = servers[0] %}{{ s.id }} {{ s.weight }} {{ s.datacenter }} \
            {{ s.node_meta.rack }}";
        configure(lab, source, "service = 's'\naccept_warning = true\nreload = ['true']");
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "t: joined");
        assert_eq!(lab.read("out"), "s-1 7 dc1 r1");
        register("passing", "r1", "second");
        until("the change to be seen", || lab.read("state/t.servers.json").contains("second"));
        holds_for(3, "nothing is written", || writes_and_reloads(&rejoin) == [1.0; 2]);
        register("warning", "r2", "second");
        await_file(lab, "s-1 2 dc1 r2");

        until("the list to be saved", || lab.read("state/t.servers.json").contains("r2"));
        drop((rejoin, consul));
        lab.remove("out");
        lab.rejoin(&["once"]).says("consul_unreachable");
        assert_eq!(lab.read("out"), "s-1 2 dc1 r2");
    });
}

#[test]
fn a_server_that_waits_for_remove_after_is_not_healthy() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        (1..=2).for_each(|number| list(&consul, "s", number, "passing", json!({})));
        let source = "{{ servers | map(attribute='healthy') | json }}";
        configure(lab, source, "service = 's'\nremove_after = '1h'");
        let _rejoin = Rejoin::start(lab);
        for (status, expected) in [("passing", "true"), ("critical", "false"), ("passing", "true")]
        {
            list(&consul, "s", 2, status, json!({}));
            await_file(lab, &format!("[true, {expected}]"));
        }
    });
}

const LIMIT: &str = "values.n = { kv = 'limit', default = 256, secret = false }";

#[test]
fn a_default_is_for_a_key_that_is_known_to_be_absent() {
    lab(&["consul"], |lab| {
        configure(lab, "{{ values.n }}", &format!("{LIMIT}\n[consul]\ntoken_file = 'token'"));
        lab.write("token", "anonymous");
        lab.rejoin(&["once"]).expect_code(1).says("consul_unreachable");
        let consul = Consul::with(lab, ACLS);
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("consul_denied", "limit");
        assert!(!lab.exists("out"));

        lab.write("token", consul.token(r#"key "limit" { policy = "read" }"#).secret);
        await_file(lab, "256");
        consul.call("PUT", "kv/limit", "512").ok();
        await_file(lab, "512");
        consul.call("PUT", "kv/limit", "").ok();
        rejoin.await_problem(
            "value_missing",
            "is empty; the default applies only if it does not exist",
        );
        assert_eq!(lab.read("out"), "512");
        consul.call("DELETE", "kv/limit", "").ok();
        await_file(lab, "256");
        consul.call("PUT", "kv/limit", "64").ok();
        await_file(lab, "64");

        drop(consul);
        rejoin.await_problem("consul_unreachable", "");
        drop(rejoin);
        lab.rejoin(&["once"]).says("could not be read");
        assert_eq!(lab.read("out"), "64");
    });
}

fn mode(lab: &Lab) -> String {
    lab.sh("stat -c %a out").trim().to_owned()
}

#[test]
fn a_value_that_is_not_secret_shows_in_a_diff_and_leaves_the_mode() {
    lab(&[], |lab| {
        let plain = "values.n = { file = 'n', default = 1, secret = false }
            values.e = { env = 'UNSET', default = '', secret = false }";
        configure(lab, "limit {{ values.n }}{{ values.e }}\n", plain);
        lab.rejoin(&["once"]).expect_code(0);
        assert_eq!(mode(lab), "644");
        lab.write("n", "2");
        lab.rejoin(&["once", "--dry-run"]).says("-limit 1\n+limit 2\n");

        lab.write("key", "hunter2");
        let source = "limit {{ values.n }}\nkey {{ values.key }}\n";
        configure(lab, source, &format!("{plain}\nvalues.key = {{ file = 'key' }}"));
        lab.sh("chmod 640 out");
        lab.rejoin(&["once", "--dry-run"]).says("+limit 2\n+[hidden: new line]\n");
        lab.rejoin(&["once"]).expect_code(0);
        assert_eq!(mode(lab), "640");

        // A file that cannot be read is not absent.
        lab.sh("rm n; mkdir n");
        lab.rejoin(&["once"]).says("value_missing");
        assert_eq!(lab.read("out"), "limit 2\nkey hunter2\n");
    });
}

#[test]
fn host_is_this_hosts_consul_node_and_is_asked_for_only_when_used() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        list(&consul, "s", 1, "passing", json!({}));
        let rules = r#"service "s" { policy = "read" } node_prefix "" { policy = "read" }"#;
        lab.write("token", consul.token(rules).secret);
        let more = "service = 's'\n[consul]\ntoken_file = 'token'";
        configure(lab, "host {% for host in servers %}{{ host.node }}{% endfor %}", more);
        lab.rejoin(&["once"]).expect_code(0).says("t: joined");

        configure(lab, "{{ host.name }} {{ host.address }}", more);
        let rejoin = Rejoin::start(lab);
        let problem = rejoin.await_problem("consul_denied", "this host's name");
        assert!(problem["hint"].as_str().unwrap().contains("agent:read"));
        assert_eq!(lab.read("out"), "host n1");
        let rules = format!(r#"{rules} agent_prefix "" {{ policy = "read" }}"#);
        lab.write("token", consul.token(&rules).secret);
        await_file(lab, "consul-127-0-0-1 127.0.0.1");
        rejoin.await_health(200, "t: joined");
    });
}
