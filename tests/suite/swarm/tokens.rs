//! A join token is in Consul only where a caller with no token cannot read it.

use serde_json::json;

use super::{
    BOOTSTRAP, FOUNDER, TOKEN_KEY, await_first_reason, await_joined, await_managers_word, owner,
    published_token,
};
use crate::lab::consul::{ACLS, Consul};
use crate::lab::docker::{HUB, NEEDS};
use crate::lab::fake::{Fake, reply};
use crate::lab::{Lab, holds_for, lab, run, shipped, until};

const DEFAULTS: &str = "publish = true\nbootstrap = true\nbootstrap_expect = 1";
const MANAGER_KEY: &str = "kv/rejoin-managers/swarm-manager/manager-token";
const READ_WORKER_KEY: &str = r#"key_prefix "rejoin/" { policy = "read" }"#;
const READ_MANAGER_KEY: &str = r#"key_prefix "rejoin-managers/" { policy = "read" }"#;

fn let_anonymous(consul: &Consul, rules: &str) {
    let name = format!("p{}", fastrand::u64(..));
    let policy = consul.put("acl/policy", &json!({"Name": name, "Rules": rules}));
    let token = json!({"Policies": [{"ID": policy["ID"]}]});
    consul.put("acl/token/00000000-0000-0000-0000-000000000002", &token);
}

fn set_default_token(consul: &Consul, rules: &str) {
    let body = json!({"Token": consul.token(rules).secret});
    consul.call("PUT", "agent/token/default", &body.to_string()).ok();
}

fn managers_token(consul: &Consul) -> String {
    let policy = |role| shipped(&format!("deploy/policies/consul-swarm-{role}.hcl"));
    consul.token(&(policy("manager") + &policy("bootstrap"))).secret
}

fn exists(consul: &Consul, key: &str) -> bool {
    consul.call("GET", key, "").code == 200
}

/// The tokens whose keys `doctor` calls public. The check needs no Docker, and no key.
fn public_tokens(lab: &Lab, keys: &str) -> Vec<&'static str> {
    lab.configure(&format!("[swarm]\nsocket = 'no-docker.sock'\n{keys}"));
    let shown = lab.rejoin(&["doctor"]).stdout;
    assert!(!shown.contains("in the check of who can read"), "{shown}");
    let is_named = |role: &&str| shown.contains(&format!("/{role}-token"));
    ["worker", "manager"].into_iter().filter(is_named).collect()
}

#[test]
fn keys_are_public_without_acls_and_under_a_default_of_allow() {
    lab(&["consul"], |lab| {
        for hcl in [String::new(), ACLS.replace("deny", "allow")] {
            let _consul = Consul::with(lab, &hcl);
            assert_eq!(public_tokens(lab, DEFAULTS), ["worker", "manager"]);
            assert_eq!(public_tokens(lab, "publish = true"), ["worker"]);
            assert_eq!(public_tokens(lab, "publish = true\ntoken_file = 'token'"), [""; 0]);
            assert_eq!(public_tokens(lab, BOOTSTRAP), [""; 0]);
        }
    });
}

#[test]
fn each_key_is_judged_for_the_anonymous_token_and_the_agents_default_token() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        lab.write("token", managers_token(&consul));
        let public = || public_tokens(lab, &format!("{DEFAULTS}\n[consul]\ntoken_file = 'token'"));
        assert_eq!(public(), [""; 0]);
        let_anonymous(&consul, READ_WORKER_KEY);
        assert_eq!(public(), ["worker"]);
        // This agent now hides the anonymous token's rights, but any other agent gives them.
        set_default_token(&consul, "");
        assert_eq!(public(), ["worker"]);
        let_anonymous(&consul, "");
        set_default_token(&consul, READ_MANAGER_KEY);
        assert_eq!(public(), ["manager"]);
    });
}

#[test]
fn an_answer_that_is_not_consuls_own_proves_nothing() {
    lab(&[], |lab| {
        let proxy = Fake::start("127.0.0.1:8500", |_, _| {});
        lab.configure(&format!("[swarm]\nsocket = 'no-docker.sock'\n{DEFAULTS}"));
        let answers =
            [(403, "Forbidden"), (404, ""), (200, "hello"), (403, "No known Consul servers")];
        for (code, page) in answers {
            proxy.play(move |request, stream| match request.path().contains("-token") {
                true => reply(stream, code, "", page),
                false => reply(stream, 200, "X-Consul-Index: 1\r\n", "[]"),
            });
            let doctor = lab.rejoin(&["doctor"]).says("in the check of who can read");
            assert!(!doctor.stdout.contains("tokens_public"), "{doctor:?}");
        }
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn without_acls_no_swarm_is_created_and_published_tokens_are_withdrawn() {
    lab(NEEDS, |lab| {
        let [manager, worker] = lab.docker_hosts([1, 2]);
        let consul = lab.hub_consul("");
        let waiting = manager.rejoin(DEFAULTS);
        waiting.await_problem("tokens_public", "manager-token");
        await_first_reason(&waiting, "not_a_manager");
        assert!(waiting.get("/health").body.contains("ACL"));
        holds_for(12, "there is no swarm", || manager.state() == "inactive");
        drop(waiting);

        // This leaves the keys as every earlier release did.
        let trusting = manager.rejoin(FOUNDER);
        until("both tokens", || exists(&consul, TOKEN_KEY) && exists(&consul, MANAGER_KEY));
        drop(trusting);
        lab.sh("rm -r h1/state");

        // The manager token goes too, although `bootstrap` is now off.
        let publisher = manager.rejoin("publish = true");
        let is_withdrawn = || !exists(&consul, TOKEN_KEY) && !exists(&consul, MANAGER_KEY);
        until("both to be withdrawn", is_withdrawn);
        publisher.await_health(429, "swarm: degraded tokens_public: no ACL");
        let hint = publisher.await_problem("tokens_public", "")["hint"].to_string();
        assert!(hint.contains("docker swarm join-token --rotate worker"), "{hint}");
        until("the advice", || lab.read("rejoin.h1.log").contains("--rotate manager"));
        run(&mut manager.cli(&["doctor"])).expect_code(1).says("tokens_public");
        assert_eq!(owner(&consul), manager.cluster());

        worker.rejoin("").await_problem("token_missing", "no ACL");
        lab.write("h2/token", manager.token("Worker"));
        await_managers_word(&worker.rejoin("token_file = 'token'"));
        assert!(is_withdrawn());
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn tokens_follow_acls_that_are_loosened_and_tightened() {
    lab(NEEDS, |lab| {
        let manager = lab.docker_host(1);
        let consul = lab.hub_consul(ACLS);
        lab.write("h1/token", managers_token(&consul));
        manager.init();
        let publisher = manager
            .rejoin(&format!("{DEFAULTS}\n[consul]\naddress = '{HUB}'\ntoken_file = 'token'"));
        until("both tokens", || exists(&consul, TOKEN_KEY) && exists(&consul, MANAGER_KEY));
        await_joined(&publisher);
        run(&mut manager.cli(&["doctor"])).expect_code(0).says("do not let an anonymous caller");

        // The next routine check is far off, so only the one before the write can stop this token.
        let_anonymous(&consul, READ_WORKER_KEY);
        manager.rotate_token();
        let rotated = manager.token("Worker");
        until("the old token to be withdrawn", || {
            assert_ne!(published_token(&consul), rotated);
            !exists(&consul, TOKEN_KEY)
        });
        let problem = publisher.await_problem("tokens_public", "worker-token");
        assert!(!problem.to_string().contains("manager-token") && exists(&consul, MANAGER_KEY));

        let_anonymous(&consul, "");
        until("the new token", || published_token(&consul) == rotated);
        await_joined(&publisher);

        let_anonymous(&consul, READ_MANAGER_KEY);
        until("a routine check to withdraw it", || !exists(&consul, MANAGER_KEY));
        assert_eq!(published_token(&consul), rotated);
    });
}
