//! Tokens beside the config, and those that systemd passes as credentials.

use crate::lab::fake::{Fake, catalog, reply, steady};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab, run, until, until_some};

/// A client that has no server, and refuses every call that needs a token.
pub fn locked_client() -> Fake {
    Fake::start("127.0.0.1:4646", |request, stream| match request.path() {
        "/v1/agent/health?type=client" => {
            reply(stream, 500, "", r#"{"client": {"ok": false, "message": "no known servers"}}"#);
        }
        _ => reply(stream, 403, "", "Permission denied"),
    })
}

/// The token in the first request for `path` that comes after the first `seen` requests.
#[track_caller]
pub fn token_sent(fake: &Fake, seen: usize, path: &str) -> Option<String> {
    let next = || fake.requests().into_iter().skip(seen).find(|one| one.path().starts_with(path));
    let head = until_some(&format!("a request for {path}"), next).head;
    head.lines().find_map(|line| Some(line.split_once("-token: ")?.1.to_owned()))
}

/// The tokens that Consul and Nomad get from a new daemon. Each `round` has ports of its own.
fn tokens(lab: &Lab, round: u16, keys: &str, variables: &[(&str, &str)]) -> [Option<String>; 2] {
    let [consul_address, nomad_address] =
        [8000, 9000].map(|port| format!("127.0.0.1:{}", port + round));
    let consul = Fake::start(&consul_address, steady(catalog(["127.0.0.2"])));
    let nomad = Fake::start(&nomad_address, |_, stream| {
        reply(stream, 200, "", r#"{"client": {"ok": true, "message": "ok"}}"#);
    });
    lab.configure_nomad(&format!(
        "address = '{nomad_address}'\n{keys}\n[consul]\naddress = '{consul_address}'\n{keys}"
    ));
    let mut command = lab.command(&["run"]);
    command.env("CREDENTIALS_DIRECTORY", lab.path("credentials")).envs(variables.iter().copied());
    let _rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
    [token_sent(&consul, 0, "/v1/health"), token_sent(&nomad, 0, "/v1/agent/self")]
}

#[test]
fn a_credential_is_the_token_when_nothing_else_names_one() {
    lab(&[], |lab| {
        let both = |consul: &str, nomad: &str| [Some(consul.to_owned()), Some(nomad.to_owned())];
        assert_eq!(tokens(lab, 0, "", &[]), [None, None]);
        lab.write("credentials/consul-token", "\n");
        lab.write("credentials/nomad-token", "");
        assert_eq!(tokens(lab, 1, "", &[]), [None, None]);

        lab.write("credentials/consul-token", "for-consul\n");
        lab.write("credentials/nomad-token", "for-nomad");
        assert_eq!(tokens(lab, 2, "", &[]), both("for-consul", "for-nomad"));
        let variables = [("CONSUL_HTTP_TOKEN", "c"), ("NOMAD_TOKEN", "n")];
        assert_eq!(tokens(lab, 3, "", &variables), both("c", "n"));
        lab.write("named", "named");
        assert_eq!(tokens(lab, 4, "token_file = 'named'", &[]), both("named", "named"));
        assert!(!lab.read("rejoin.log").contains("for-"));
    });
}

#[test]
fn a_file_beside_the_config_is_the_token_even_if_it_comes_later_or_is_replaced() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2"])));
        lab.configure_nomad("");
        let _rejoin = Rejoin::start(lab);
        assert_eq!(token_sent(&consul, 0, "/v1/health"), None);
        for token in ["first", "second"] {
            lab.write("consul-token", format!("{token}\n"));
            until("the token to be used", || {
                consul.requests().iter().any(|it| it.head.contains(token))
            });
        }
        lab.rejoin(&["doctor"]).says("Consul did not refuse the token");
    });
}

#[test]
fn a_malformed_credential_is_reported_and_not_passed_over() {
    lab(&[], |lab| {
        lab.configure_nomad("");
        for contents in [&b"Access Denied"[..], b"\xff\x00", &[b'x'; 100_000]] {
            let path = lab.write("credentials/consul-token", contents);
            run(lab.command(&["validate"]).env("CREDENTIALS_DIRECTORY", lab.path("credentials")))
                .says(&format!("cannot use the token file {path}"));
        }
    });
}
