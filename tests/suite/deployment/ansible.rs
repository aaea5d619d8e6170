//! Real Ansible runs the playbook of `deploy/ansible/README.md`, over SSH.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::site::{self, Site};
use super::{code_blocks, package};
use crate::lab::consul::Token;
use crate::lab::fake::{Fake, reply};
use crate::lab::{Lab, Output, REPOSITORY, container, lab, run, shipped, until};

const CONFIG: &str = "/etc/rejoin/rejoin.toml";
const TOKENS: [&str; 2] = ["vault_consul_token", "vault_nomad_token"];

/// It has a relative path, and braces that are for rejoin and not for Ansible.
const WITH_TEMPLATES: &str = "[consul]
address = 'https://127.0.0.1:8501'
ca_file = '/etc/consul.d/tls/ca.crt'
cert_file = '/etc/consul.d/tls/client.crt'
key_file = '/etc/consul.d/tls/client.key'
[nomad]
[template.inline]
service = 'nomad'
tags = ['rpc']
contents = '{{ servers | length }} server'
file = '/var/lib/rejoin/inline'
[template.beside]
service = 'nomad'
source = 'beside.j2'
file = '/var/lib/rejoin/beside'
";

struct Play<'a> {
    lab: &'a Lab,
    site: Site<'a>,
    variables: Value,
}

fn with_play(test: impl FnOnce(Play)) {
    lab(&[site::NEEDS, &["ansible-playbook"]].concat(), |lab| {
        lab.write("playbook.yml", code_blocks("deploy/ansible/README.md", "yaml").concat());
        lab.write("inventory", format!("[nomad_clients]\n{}\n", container::NAME));
        let settings = format!(
            "[defaults]\ninventory = inventory\nroles_path = {REPOSITORY}/deploy/ansible/roles\n\
            gathering = explicit\ninterpreter_python = /usr/bin/python3\n\
            [ssh_connection]\npipelining = true\nssh_args = -F {}\n",
            lab.path("ssh_config")
        );
        lab.write("ansible.cfg", settings);
        let site = Site::start(lab);
        let policy = format!("{REPOSITORY}/deploy/policies/nomad.hcl");
        site.nomad(&["acl", "policy", "apply", "rejoin", &policy]).unwrap();
        let mut play = Play { lab, site, variables: json!({"rejoin_restart_nomad": true}) };
        play.make_tokens();
        test(play);
    });
}

impl Play<'_> {
    /// Returns Consul's.
    fn make_tokens(&mut self) -> Token {
        let consul = self.site.consul.token(&shipped("deploy/policies/consul-host.hcl"));
        let nomad = self.site.nomad(&["acl", "token", "create", "-policy=rejoin", "-json"]);
        let nomad = Token::from(nomad.unwrap());
        for (name, token) in TOKENS.into_iter().zip([&consul, &nomad]) {
            self.variables[name] = json!(token.secret);
        }
        consul
    }

    /// Runs the playbook at its most talkative. It must not show a token even then.
    #[track_caller]
    fn run(&self, flags: &[&str], changes: Value) -> Output {
        self.lab.write("variables.json", self.variables.to_string());
        self.lab.write("changes.json", changes.to_string());
        let mut command = Command::new("ansible-playbook");
        command.args(["playbook.yml", "-vvv", "--diff", "-e@variables.json", "-e@changes.json"]);
        let output = run(command.args(flags).env("LC_ALL", "C.UTF-8"));
        let shown = format!("{}{}", output.stdout, output.stderr);
        self.lab.write("ansible.log", &shown);
        let logged = shown + &self.site.host.sudo("journalctl --no-pager");
        for name in TOKENS {
            assert!(!logged.contains(self.variables[name].as_str().unwrap()), "{name} was logged");
        }
        output
    }

    fn read(&self, path: &str) -> String {
        self.site.host.sudo(&format!("cat {path}"))
    }

    #[track_caller]
    fn expect_no_change(&self) {
        let processes = || self.site.host.sudo("systemctl show -p MainPID rejoin nomad consul");
        let before = processes();
        self.run(&[], json!({})).expect_code(0).says(" changed=0 ");
        assert_eq!(processes(), before);
    }
}

/// Serves a package, and returns its URL.
fn serve(path: &str) -> (Fake, String) {
    let (bytes, ending) = (fs::read(path).unwrap(), path.rsplit('.').next().unwrap());
    let server = Fake::start("127.0.0.1:8000", move |_, stream| reply(stream, 200, "", &bytes));
    (server, format!("http://127.0.0.1:8000/rejoin.{ending}?signature=a.b"))
}

/// The `.deb` under a later version.
fn later_package(lab: &Lab) -> String {
    lab.sh(&format!(
        "dpkg-deb --raw-extract '{}' later
        sed -i '/^Version:/s/$/+later/' later/DEBIAN/control
        dpkg-deb -Znone --build later later.deb",
        package("amd64.deb")
    ));
    lab.path("later.deb")
}

#[test]
#[ignore = "needs root and the package: make release-check"]
fn the_role_sets_up_a_new_host_and_then_changes_nothing() {
    with_play(|mut play| {
        play.variables["package_path_or_url"] = json!(package("amd64.deb"));
        let host = &play.site.host;
        play.run(&["--check"], json!({})).expect_code(0);
        host.sudo("test ! -e /usr/bin/rejoin");

        // The package's own config must not get a turn before the operator's.
        play.run(&[], json!({"rejoin_config": "[nomad]\nservise = 'x'"}))
            .expect_code(2)
            .says("servise");
        host.sudo("test -e /usr/bin/rejoin; test ! -e /etc/nomad.d/00-rejoin.hcl");
        assert_eq!(play.read(CONFIG), shipped("deploy/rejoin.toml"));

        play.run(&[], json!({})).expect_code(0).says("nomad: joined");
        play.site.await_ready_node_and_passing_check();
        assert_eq!(
            host.sudo("cd /etc/rejoin; stat -c '%n %U:%G %a' *"),
            "consul-token root:root 600\nnomad-token root:root 600\nrejoin.toml root:root 644\n"
        );

        play.expect_no_change();
    });
}

#[test]
#[ignore = "needs root and the package: make release-check"]
fn a_new_package_config_or_token_takes_effect_and_a_host_that_is_out_fails_the_play() {
    with_play(|mut play| {
        let (_server, url) = serve(&package("amd64.deb"));
        play.variables["package_path_or_url"] = json!(url);
        let old_token = play.make_tokens();
        play.run(&[], json!({})).expect_code(0);

        play.site.host.sudo("echo beside > /etc/rejoin/beside.j2");
        play.variables["rejoin_config"] = json!({"__ansible_unsafe": WITH_TEMPLATES});
        play.run(&[], json!({"package_path_or_url": later_package(play.lab)})).expect_code(0);
        assert!(play.site.host.sudo("dpkg-query -W rejoin").contains("+later"));
        assert_eq!(play.read(CONFIG), WITH_TEMPLATES);
        assert_eq!(play.read("/var/lib/rejoin/{beside,inline}"), "beside\n1 server");

        play.site.await_ready_node_and_passing_check();
        play.site.consul.revoke(&old_token);
        play.make_tokens();
        // Nomad refuses this token, which would be 83 if it were read as a number.
        play.run(&[], json!({"rejoin_nomad_token": "0123", "rejoin_wait_timeout": "3s"}))
            .expect_code(2)
            .says("nomad: unknown agent_denied");
        assert_eq!(play.read("/etc/rejoin/nomad-token"), "0123\n");
        assert!(!play.site.host.sudo("dpkg-query -W rejoin").contains("+later"));
        assert_eq!(play.read(CONFIG), WITH_TEMPLATES);
        until("Consul to hear of it through the new token", || {
            play.site.consul.call("GET", "catalog/service/rejoin", "").body.contains("agent_denied")
        });

        play.run(&[], json!({"rejoin_nomad_token": 83})).expect_code(2).says(" changed=0 ");
    });
}

#[test]
#[ignore = "needs root and the package: make release-check"]
fn the_role_installs_the_rpm_with_dnf() {
    with_play(|mut play| {
        // The host is Debian. So rpm must be told that it has glibc, and Ansible that it has dnf.
        play.lab.sh(&format!("rpmbuild -bb --quiet '{REPOSITORY}/tests/fixtures/rpm-host.spec'"));
        play.site.host.sudo("rpm --install /lab/rpmbuild/RPMS/noarch/*.rpm");
        play.variables["ansible_facts"] = json!({"pkg_mgr": "dnf"});
        let (rpm, lab) = (package("x86_64.rpm"), play.lab);
        let (_server, url) = serve(&rpm);
        play.variables["package_path_or_url"] = json!(url);

        let wrong = format!("sha256:{}", "0".repeat(64));
        play.run(&[], json!({"rejoin_package_checksum": wrong}))
            .expect_code(2)
            .says("did not match");
        play.site.host.sudo("test ! -e /usr/bin/rejoin");

        let digest = lab.sh(&format!("sha256sum < '{rpm}' | cut -d ' ' -f 1"));
        play.variables["rejoin_package_checksum"] = json!(format!("sha256:{}", digest.trim()));
        play.run(&[], json!({})).expect_code(0).says("nomad: joined");
        play.site.host.sudo("rpm --query rejoin");
        play.expect_no_change();
    });
}
