//! What any release stored must open in this one. The fixtures never change.

use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{REPOSITORY, lab, until};

#[test]
fn a_state_folder_in_format_1_opens_whole() {
    lab(&[], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1 state"));
        let rejoin = Rejoin::nomad(lab, "restart = ['true']");
        rejoin.await_problem("paused", "");
        lab.rejoin(&["resume"]).expect_code(0);
        lab.await_drop_in(&["10.0.0.1", "[fd00::2]", "nomad-3.example"]);
        assert!(!lab.read("rejoin.log").contains("ignoring the state file"));

        // Saved again, the list has lost nothing.
        let fixture = lab.read("state/nomad.servers.json");
        lab.remove("state/nomad.servers.json");
        until("the list to be saved again", || {
            lab.read("state/nomad.servers.json") == fixture.trim()
        });
    });
}

#[test]
fn a_saved_list_that_names_its_selection_is_used_for_that_selection_alone() {
    lab(&[], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1-with-selection state"));
        for (service, written) in [("another", ""), ("kube-apiserver", "127.0.0.2")] {
            lab.configure(&format!(
                "[template.t]\nservice = '{service}'\nfile = 'out'\n\
                 contents = '{{{{ servers[0].host }}}}'"
            ));
            lab.rejoin(&["once"]).says("consul_unreachable");
            assert_eq!(lab.read("out"), written);
        }
        assert!(!lab.exists("state/t.applied.corrupt") && !lab.exists("state/t.servers.corrupt"));
    });
}

#[test]
fn the_memory_of_a_cluster_opens_whole() {
    lab(&["consul"], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1-with-selection state"));
        let fixture = lab.read("state/nomad.cluster.json");
        let consul = crate::lab::consul::Consul::start(lab);
        consul.list_server("127.0.0.8", "passing");
        consul.list_server("127.0.0.9", "passing");
        let _rejoin = Rejoin::nomad(lab, "");
        lab.await_drop_in(&["127.0.0.3"]);
        lab.remove("state/nomad.cluster.json");
        // These two fields served only rules that are gone.
        let unused =
            r#""was_chosen_by_size":true,"previous":{"keys":[],"peers":["127.0.0.2:4647"]},"#;
        let kept = fixture.trim().replace(unused, "");
        until("it to be saved again", || lab.read("state/nomad.cluster.json") == kept);
    });
}

#[test]
fn the_memory_of_a_consul_agent_opens_whole() {
    lab(&[], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1-consul-agent state"));
        let file = "state/consul_agent.cluster.json";
        let fixture = lab.read(file);
        lab.configure("[consul_agent]\nfile = 'c.hcl'");
        let _rejoin = Rejoin::start(lab);
        until("the drop-in", || lab.read("c.hcl").contains("10.0.0.1:9301"));
        lab.remove(file);
        until("it to be saved again", || lab.read(file) == fixture.trim());
    });
}

#[test]
fn a_corrupt_state_file_is_set_aside_and_the_drop_in_keeps_its_list() {
    lab(&[], |lab| {
        lab.write(
            "state/nomad.servers.json",
            crate::lab::shipped("tests/fixtures/state-v1/nomad.servers.json"),
        );
        lab.configure_nomad("");
        lab.rejoin(&["once"]).says("consul_unreachable");
        let file = lab.read(DROP_IN);
        let hostile = r#"{"version":1,"servers":[{"address":"exec=/bin/x:1","node":"","tags":[],"meta":{}}]}"#;
        for corrupt in ["", "{\"version\":1,\"serv", "\0\0\0", hostile] {
            lab.write("state/nomad.servers.json", corrupt);
            lab.rejoin(&["once"]).says("it is corrupt");
            assert_eq!(lab.read(DROP_IN), file);
            assert_eq!(lab.read("state/nomad.servers.corrupt"), corrupt);
            assert!(lab.read("state/nomad.servers.json").contains("10.0.0.1:4647"));
        }
    });
}

#[test]
fn a_state_file_from_a_newer_release_is_left_intact() {
    lab(&["consul"], |lab| {
        let newer = r#"{"version":99,"lists":{}}"#;
        lab.write("state/nomad.servers.json", newer);
        let consul = crate::lab::consul::Consul::start(lab);
        consul.list_server("127.0.0.2", "passing");
        let rejoin = Rejoin::nomad(lab, "");
        rejoin.await_problem("write_failed", "format 99, from a newer rejoin");
        lab.await_drop_in(&["127.0.0.2"]);
        assert_eq!(lab.read("state/nomad.servers.json"), newer);
        lab.remove("state/nomad.servers.json");
        rejoin.await_end_of("write_failed");
    });
}

#[test]
fn the_lists_of_a_template_open_with_their_details() {
    lab(&[], |lab| {
        lab.sh(&format!("cp -r {REPOSITORY}/tests/fixtures/state-v1-with-services state"));
        lab.write(
            "t.j2",
            "{% for s in servers + services.db %}{{ s.id }} {{ s.weight }} {{ s.healthy | json }} \
             {{ s.datacenter }} {{ s.node_meta.rack }};{% endfor %}",
        );
        lab.configure(
            "[template.t]\nservice = 'web'\nfile = 'out'\nsource = 't.j2'\n\
             services.db = { accept_critical = true }",
        );
        lab.rejoin(&["once"]).says("consul_unreachable");
        assert_eq!(lab.read("out"), "web-1 7 true dc1 r1;db-1 1 false dc1 r1;");
        assert!(lab.list("state").iter().all(|name| !name.ends_with(".corrupt")));
    });
}
