//! Files as people make them.

use super::rig::{A, Client, HOSTS, VALUE, assert_lacks, configure, fake_client, listing, section};
use crate::lab::consul::{ACLS, Consul, MASTER_TOKEN};
use crate::lab::{Lab, lab};
use crate::locked_consul::{TLS_KEYS, tls};

/// Asserts that `once` succeeds with each of these in the file `token`, and prints no secret.
#[track_caller]
fn each_form_works(lab: &Lab, forms: &[(&str, String)], secret: &str) {
    let failure = |(name, contents): &(&str, String)| {
        lab.write("token", contents);
        let output = lab.rejoin(&["once"]);
        assert_lacks(&format!("{output:?}"), secret);
        // A saved list makes a target ready without Consul, so the exit code is not enough.
        (!output.stdout.contains(": joined")).then(|| format!("{name}: {}", output.stdout))
    };
    let failures: String = forms.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

const TOKEN: &str = "2e796874-0c3a-4e18-8d7f-8d7679a8d33e";

#[test]
fn consuls_token_is_taken_from_what_its_tools_print() {
    lab(&["consul"], |lab| {
        let consul = Consul::with(lab, ACLS);
        consul.list_server(A, "passing");
        let cli = |words: &str| lab.sh(&format!("CONSUL_HTTP_TOKEN={MASTER_TOKEN} consul {words}"));
        let create = "acl token create -policy-name global-management";
        let json = cli(&format!("{create} -format=json"));
        let one_line = serde_json::from_str::<serde_json::Value>(&json).unwrap().to_string();
        let forms = [
            ("the table", cli(&format!("{create} -secret {TOKEN}"))),
            ("JSON", json),
            ("JSON on one line", one_line),
            ("a variable", format!("CONSUL_HTTP_TOKEN={TOKEN}\n")),
            ("an export", format!("export CONSUL_HTTP_TOKEN=\"{TOKEN}\"\n")),
        ];
        configure(lab, HOSTS, "[consul]\ntoken_file = 'token'");
        each_form_works(lab, &forms, TOKEN);
    });
}

#[test]
fn nomads_token_is_taken_from_what_its_tools_print() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let _client = fake_client(Client::Joined(TOKEN));
        // Both are as `nomad acl token create` prints them in Nomad 1.11.
        let table = format!(
            "Accessor ID  = ad0118ca-2b6c-4617-e446-dbefb11742f7\n\
            Secret ID    = {TOKEN}\n\
            Name         = rejoin\n\
            Type         = client\n\
            Global       = false\n\
            Create Time  = 2026-01-02 03:04:05.623113323 +0000 UTC\n\
            Expiry Time  = <none>\n\
            Create Index = 9\n\
            Modify Index = 9\n\
            Policies     = [rejoin]\n\nRoles\n<none>\n"
        );
        let json = serde_json::json!({
            "ExpirationTTL": "", "AccessorID": "ad0118ca-2b6c-4617-e446-dbefb11742f7",
            "SecretID": TOKEN, "Name": "rejoin", "Type": "client", "Policies": ["rejoin"],
            "Roles": null, "Global": false, "CreateTime": "2026-01-02T03:04:05.813445501Z",
            "CreateIndex": 10, "ModifyIndex": 10,
        });
        let forms = [
            ("the table", table),
            ("JSON", format!("{json}\n")),
            ("a variable", format!("NOMAD_TOKEN={TOKEN}\n")),
            ("an export", format!("export NOMAD_TOKEN=\"{TOKEN}\"\n")),
        ];
        lab.configure_nomad("token_file = 'token'");
        each_form_works(lab, &forms, TOKEN);
    });
}

/// A Consul that demands our certificate, and a config that works with it.
fn behind_tls(lab: &Lab) -> Consul {
    let consul = Consul::with(lab, tls(lab));
    consul.list_server(A, "passing");
    configure(lab, HOSTS, TLS_KEYS);
    consul
}

#[test]
fn a_ca_in_der_works() {
    lab(&["consul", "openssl"], |lab| {
        let _consul = behind_tls(lab);
        lab.sh("openssl x509 -in ca.crt -outform der -out ca.der; mv ca.der ca.crt");
        lab.rejoin(&["once"]).expect_code(0).says("t: joined");
    });
}

#[test]
fn a_client_certificate_in_x509_version_1_works() {
    lab(&["consul", "openssl"], |lab| {
        let _consul = behind_tls(lab);
        // OpenSSL before 3.2 lacks the flag, and makes version 1 when there is no extension.
        lab.sh("signed='-CA ca.crt -CAkey ca.key -days 2 -out client.crt'
            request='req -new -config /dev/null -key client.key -subj /CN=client'
            openssl $request -x509v1 $signed || openssl $request | openssl x509 -req $signed");
        assert!(lab.sh("openssl x509 -in client.crt -noout -text").contains("Version: 1 "));
        lab.rejoin(&["once"]).expect_code(0).says("t: joined");
    });
}

#[test]
fn a_key_on_the_curve_p_521_is_named_as_the_cause() {
    lab(&["consul", "openssl"], |lab| {
        let _consul = behind_tls(lab);
        lab.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -days 2 \
            -subj /CN=client -CA ca.crt -CAkey ca.key -keyout client.key -out client.crt");
        let says_the_curve = || {
            let output = lab.rejoin(&["once"]).says("P-521");
            assert_lacks(&output.stdout, "does not match the key");
        };
        says_the_curve();
        // Consul's and Nomad's own tools write a key in this older form.
        lab.sh("openssl ec -in client.key -out sec1.key; mv sec1.key client.key");
        says_the_curve();
    });
}

/// A target may not write `precious`, by that name or through a symlink.
fn is_refused_as_a_destination(lab: &Lab, precious: &str) {
    let _consul = listing(lab);
    lab.write("secret", "hunter2");
    lab.sh(&format!("ln -s {precious} link"));
    for file in [precious, "link"] {
        lab.configure(&section("t", file, "token = {{ values.t | toml }}", VALUE));
        let before = lab.read(precious);
        let output = lab.rejoin(&["once"]);
        assert_eq!(lab.read(precious), before, "it was overwritten as {file}");
        output.expect_code(2).says("file");
        lab.rejoin(&["validate"]).expect_code(2);
    }
}

#[test]
fn a_target_cannot_write_rejoins_own_config() {
    lab(&["consul"], |lab| is_refused_as_a_destination(lab, "rejoin.toml"));
}

#[test]
fn a_target_cannot_write_its_own_value_file() {
    lab(&["consul"], |lab| is_refused_as_a_destination(lab, "secret"));
}
