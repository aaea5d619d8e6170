//! `[consul_agent]` takes its settings from Consul's own config.

use super::site::{DROP_IN, Site};
use crate::lab::consul::Consul;
use crate::lab::rejoin::Rejoin;
use crate::lab::{lab, until};

#[test]
fn an_agent_with_only_mutual_tls_and_acls_needs_no_setting_and_is_followed_to_another_port() {
    lab(&["consul", "openssl"], |lab| {
        let site = Site::locked(lab);
        let _servers = site.servers(&["127.0.0.2"]);
        let start = |port: u16| {
            let files = ["ca.crt", "client.crt", "client.key"].map(|name| lab.path(name));
            let [ca, cert, key] = files.each_ref();
            let tls = format!(
                "ca_file = {ca:?}, cert_file = {cert:?}, key_file = {key:?}, verify_incoming = true"
            );
            lab.write("consul.d/site.hcl", format!("ports {{ http = -1, https = {port} }}\n{tls}"));
            site.launch_client(r#"retry_join = ["127.0.0.2:9301"]"#)
        };
        let agent = start(8543);
        lab.configure(&format!("[consul_agent]\nfile = '{DROP_IN}'"));
        let rejoin = Rejoin::start(lab);
        rejoin.await_health(200, "consul_agent: joined");
        // Only the recovery token ends the warning cannot_push.
        assert_eq!(rejoin.target()["warnings"], serde_json::json!([]));
        lab.rejoin(&["doctor"]).expect_code(0).says("https://127.0.0.1:8543 from");

        drop(agent);
        rejoin.await_problem("agent_unreachable", "");
        let _agent = start(8544);
        rejoin.await_health(200, "consul_agent: joined");
        assert!(!lab.read("rejoin.log").contains("the-recovery-token"));
    });
}

#[test]
fn the_bare_section_is_idle_until_the_host_has_an_agent() {
    lab(&["consul"], |lab| {
        lab.sh("mkdir -p etc/consul.d; cp /etc/passwd /etc/group etc; mount --bind etc /etc");
        lab.write("etc/consul.d/consul.hcl", r#"data_dir = "/opt/consul""#);
        lab.configure("[template.t]\nfile = 'out'\ncontents = 'x'\n[consul_agent]");
        let rejoin = Rejoin::start(lab);
        let health = || rejoin.get("/health").body;
        until("only the template", || health() == "t: joined\n");
        lab.rejoin(&["doctor"]).expect_code(0).says("this host has no Consul agent");

        let consul = Consul::start(lab);
        until("the agent to be found", || health().starts_with("consul_agent: joined"));
        until("its memory", || lab.exists("state/consul_agent.cluster.json"));
        drop((consul, rejoin));
        Rejoin::start(lab).await_health(503, "consul_agent: not_joined ");
    });
}

#[test]
fn an_agent_that_needs_no_drop_in_needs_no_folder_for_it() {
    lab(&["consul"], |lab| {
        let site = Site::plain(lab);
        let _servers = site.servers(&["127.0.0.2"]);
        let _agent = site.client(r#"retry_join = ["127.0.0.2"]"#);
        lab.configure("[consul_agent]\nfile = 'absent/00-rejoin.hcl'");
        until("a join", || lab.rejoin(&["once"]).stdout.contains("consul_agent: joined"));
        lab.rejoin(&["doctor"]).expect_code(0);
    });
}
