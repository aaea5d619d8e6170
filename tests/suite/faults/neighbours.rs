//! rejoin shares the Consul agent with other programs, and each target shares rejoin with others.

use std::process::Command;

use serde_json::json;

use super::rig::{A, B, HOSTS, await_file, listing, replace, section, target};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, holds_for, lab, run, shipped, until, within};

/// Consul's side of each connection to its API, also of those that the caller has closed.
fn connections(lab: &Lab) -> usize {
    lab.sh("ss -Htn state established state close-wait '( sport = :8500 )'").lines().count()
}

fn register(consul: &Consul, service: usize, address: &str) {
    let entry = json!({"Service": format!("s{service}"), "Address": address, "Port": 80});
    consul.register("n", entry, "passing");
}

#[test]
fn a_template_with_220_services_follows_them_all_and_leaves_consul_to_others() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        (0..220).for_each(|n| register(&consul, n, A));
        let list = |n| format!("services.s{n} = {{ service = 's{n}', remove_after = 0 }}\n");
        let contents = "{{ services | items | map('last') | map('first') \
            | map(attribute='host') | unique | join(' ') }}";
        let template = section("t", "out", contents, &(0..220).map(list).collect::<String>());
        let _rejoin = Rejoin::nomad(lab, &format!("remove_after = 0\n{template}"));
        await_file(lab, "out", A);
        holds_for(3, "most of Consul's connections are free", || connections(lab) <= 80);
        (0..220).for_each(|n| register(&consul, n, B));
        await_file(lab, "out", B);
        replace(&consul, B);
        lab.await_drop_in(&[B]);
        assert!(lab.read("rejoin.log").contains("rejoin polls for further services"));
    });
}

#[test]
fn single_passes_leave_no_blocking_query_open_for_long() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.configure(&section("t", "out", HOSTS, ""));
        (0..10).for_each(|_| drop(lab.rejoin(&["once"]).expect_code(0)));
        within(20, "the queries to end long before the usual wait", || {
            (connections(lab) == 0).then_some(())
        });
    });
}

#[test]
fn a_new_template_does_not_take_nomads_consul_token_away() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        consul.list_server(A, "passing");
        let token = consul.token(&shipped("deploy/policies/consul-host.hcl")).secret;
        lab.write("nomad.d/consul.hcl", format!("consul {{ token = \"{token}\" }}"));
        let rejoin = Rejoin::nomad(lab, "remove_after = 0");
        lab.await_drop_in(&[A]);
        lab.configure_nomad(&format!("remove_after = 0\n{}", section("t", "out", HOSTS, "")));
        rejoin.process.signal(rustix::process::Signal::HUP);
        // The template has no token, with or without `[nomad]`.
        until("the template", || {
            target(&rejoin, "t")["problems"][0]["reason"] == "no_such_service"
        });
        replace(&consul, B);
        lab.await_drop_in(&[B]);
    });
}

#[test]
fn a_new_nomad_section_does_not_send_a_template_to_nomads_consul() {
    lab(&["consul"], |lab| {
        let _ours = listing(lab);
        let _nomads = Fake::start("127.0.0.9:8500", steady(catalog([B])));
        lab.write("nomad.d/consul.hcl", "consul { address = \"127.0.0.9:8500\" }");
        let _rejoin = Rejoin::nomad(lab, &section("t", "out", HOSTS, ""));
        lab.await_drop_in(&[B]);
        await_file(lab, "out", A);
        lab.rejoin(&["validate"]).expect_code(0).says("to use them for t, put them in [consul]");
    });
}

fn configure_700_targets(lab: &Lab) {
    std::fs::create_dir_all(lab.path("out")).unwrap();
    let target = |n| {
        section(&format!("t{n}"), &format!("out/{n}"), HOSTS, "")
            .replace("'nomad'", &format!("'s{n}'"))
    };
    lab.configure(&(0..700).map(target).collect::<String>());
}

fn with_descriptors(limit: &str, command: &str) -> Command {
    let mut limited = Command::new("prlimit");
    limited.args([&format!("--nofile={limit}"), BINARY, command, "--config", "rejoin.toml"]);
    limited
}

#[test]
fn too_many_targets_for_the_hard_limit_on_descriptors_are_refused() {
    lab(&[], |lab| {
        configure_700_targets(lab);
        for command in ["validate", "run"] {
            run(&mut with_descriptors("1024", command))
                .expect_code(2)
                .says("700 targets need 5600 file descriptors, but the limit is 1024");
        }
    });
}

#[test]
#[ignore = "slow: make test-system"]
fn seven_hundred_targets_on_their_own_services_join_under_the_usual_soft_limit() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        (0..700).for_each(|n| register(&consul, n, A));
        configure_700_targets(lab);
        let mut command = with_descriptors("1024:", "run");
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        within(300, "every target to join", || {
            assert!(connections(lab) <= 80);
            (rejoin.get("/health").code == 200).then_some(())
        });
        assert!(!lab.read("rejoin.log").contains("Too many open files"));
    });
}
