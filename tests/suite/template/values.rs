//! Files built from secret values.

use serde_json::{Value, json};
use yaml_rust2::YamlLoader;

use super::use_recipe;
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, catalog, steady};
use crate::lab::rejoin::Rejoin;
use crate::lab::{lab, run, until};

const CLOUD: &str = "etc/kubernetes/cloud.json";

#[test]
fn the_json_recipe_needs_no_api_server_and_is_never_partial_and_ten_hosts_agree() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        use_recipe(lab, "cloud-provider", "cloud.json.j2", &[]);
        consul.call("PUT", "kv/cluster/cloud/tenant-id", "hunter-tenant\n").ok();
        lab.write("cloud-client-secret", "hunter-old\r\n");
        let command = |arguments: &[&str]| {
            let mut command = lab.command(arguments);
            command.env("CLOUD_CLIENT_ID", "hunter-client").arg("--log-level=trace");
            command
        };
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command(&["run"]), "127.0.0.1:4649");
        let set = |value: &str| consul.call("PUT", "kv/cluster/cloud/subscription-id", value).ok();
        let field =
            |name: &str| serde_json::from_str::<Value>(&lab.read(CLOUD)).unwrap()[name].clone();

        rejoin.await_health(
            503,
            "cloud-provider: not_joined value_missing: values.subscription_id: ",
        );
        set("");
        rejoin.await_problem("value_missing", "is empty");
        assert!(!lab.exists(CLOUD));
        let awkward = "hunter\", \"extra\": \"\\\n{{ values }}'";
        set(awkward);
        rejoin.await_health(200, "cloud-provider: joined");
        assert_eq!(
            (field("subscriptionId"), field("tenantId"), field("extra")),
            (json!(awkward), json!("hunter-tenant"), Value::Null)
        );
        assert_eq!(lab.sh(&format!("stat -c %a {CLOUD}")), "600\n");
        assert!(rejoin.target()["evidence"].as_str().unwrap().contains("no reload or probe"));

        // The old file is held, and restored, while a value is away.
        let whole = lab.read(CLOUD);
        lab.write("cloud-client-secret", " \n");
        rejoin.await_health(429, "cloud-provider: degraded value_missing");
        lab.remove(CLOUD);
        until("the file to be restored", || lab.read(CLOUD) == whole);

        lab.rejoin(&["pause"]).expect_code(0);
        lab.write("cloud-client-secret", "hunter-new");
        let dry_run = run(&mut command(&["once", "--dry-run"]))
            .says("-[hidden: old line]")
            .says("+[hidden: new line]")
            .says("useInstanceMetadata");
        let shown = format!(
            "{dry_run:?}{:?}{}",
            run(&mut command(&["doctor"])),
            rejoin.get("/status").body
        );
        lab.rejoin(&["resume"]).expect_code(0);
        until("the new secret", || field("aadClientSecret") == "hunter-new");
        assert!(!(shown + &lab.sh("cat rejoin.log state/*")).contains("hunter"));

        for host in 0..10 {
            lab.write(
                &format!("{host}.toml"),
                lab.read("rejoin.toml").replace("cloud.json\"", &format!("{host}.json\"")),
            );
            run(&mut command(&[
                "once",
                "--config",
                &format!("{host}.toml"),
                "--state-dir",
                &format!("state{host}"),
            ]))
            .expect_code(0);
            assert_eq!(lab.read(&format!("etc/kubernetes/{host}.json")), lab.read(CLOUD));
        }
    });
}

#[test]
fn the_k3s_recipe_parses_to_its_two_keys() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        for ip in ["fd00::7", "fd00::10"] {
            consul.register(
                ip,
                json!({"Service": "k3s-server", "Address": ip, "Port": 6443}),
                "passing",
            );
        }
        let token = "K10abc::node:p: #'\"\nserver: elsewhere";
        consul.call("PUT", "kv/k3s/agent-token", token).ok();
        use_recipe(lab, "k3s", "50-rejoin.yaml.j2", &[]);
        lab.rejoin(&["once"]).says("probe_failed");
        let parsed =
            &YamlLoader::load_from_str(&lab.read("etc/rancher/k3s/config.yaml.d/50-rejoin.yaml"))
                .unwrap()[0];
        let pairs: Vec<_> = parsed
            .as_hash()
            .unwrap()
            .iter()
            .map(|(key, value)| (key.as_str().unwrap(), value.as_str().unwrap()))
            .collect();
        assert_eq!(pairs, [("server", "https://[fd00::7]:6443"), ("token", token)]);
    });
}

#[test]
fn a_tag_cannot_add_a_line_and_validate_finds_an_undefined_name() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        let tag = |tag: &str| {
            consul.register("a", json!({"Service": "s", "Port": 1, "Tags": [tag]}), "passing")
        };
        let configure = |name| {
            lab.configure(&format!("[template.t]\nservice = 's'\nfile = 'out'\ncontents = \"a\\nzone {{{{ servers[0].{name}[0] }}}}\""))
        };
        configure("tgas");
        lab.rejoin(&["validate"]).expect_code(2).says("template.t.contents:2: undefined value");
        configure("tags");
        tag("blue");
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "t: joined");
        tag("blue\nadmin true");
        rejoin.await_health(
            429,
            "t: degraded render_failed: template.t.contents:2: a value holds a line break",
        );
        assert_eq!(lab.read("out"), "a\nzone blue");
    });
}

#[test]
fn targets_that_watch_one_service_share_one_query() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        let template = |name| {
            format!(
                "[template.{name}]\nservice = 'nomad'\nfile = '{name}'\ncontents = '{{{{ servers[0].host }}}}'\n"
            )
        };
        let _rejoin = Rejoin::nomad(lab, &(template("a") + &template("b")));
        lab.await_drop_in(&["127.0.0.2"]);
        until("both files", || lab.read("a") == "127.0.0.2" && lab.read("b") == "127.0.0.2");
        let reads = consul.requests().into_iter().filter(|it| it.path().starts_with("/v1/health"));
        assert_eq!(reads.filter(|request| !request.blocks()).count(), 1);
    });
}
