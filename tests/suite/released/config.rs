//! Every config key, in each documented form. A line is one case, and `;` separates its keys.

use crate::lab::{Lab, lab};

const TOP: &str = "listen = '0.0.0.0:4649'; state_dir = '/var/lib/rejoin'";
const CREDENTIALS: &str = "token_file = 'f'; ca_file = 'f'; cert_file = 'f'; key_file = 'f'
    tls_server_name = 'server.dc1.consul'";
const CONSUL: &str = "address = 'localhost:8500'; namespace = 'n'; partition = 'p'
    address = 'http://localhost'; wait = '1s'; max_stale = '1s'
    address = 'https://localhost:8501/prefix'; wait = '10m'; max_stale = '24h'
    address = 'unix:///run/consul.sock'";
const EVERY_TARGET: &str = "tags = ['a', 'b']; datacenters = ['a', 'b']; meta = { zone = 'a' }
    tags = 'a'; datacenters = 'a'; port = 1; min_servers = 3
    address_from = 'service'; accept_warning = true; observe_only = true
    address_from = 'node'; mode = '0640'; owner = 'root'; group = 'root'
    address_from = 'wan'; mode = 0o640; owner = 0; group = 0
    remove_after = '500ms'; splay = '5 s'
    remove_after = '5sec'; splay = '1h 30m'
    remove_after = '7d'; splay = 0";
const NOMAD: &str = "service = 's'; file = 'a.hcl'; address = '127.0.0.1:4646'
    file = 'a.json'; address = 'https://127.0.0.1:4646'; fallback = 'host'
    fallback = ['host:4647', 'provider=p tag_key=k', 'exec=/bin/true']
    restart = ['true', 'word']; restart_min_interval = '1m'";
const SWARM: &str = "service = 's'; socket = 'docker.sock'; token_key = 'a/b'; publish = true
    token_file = 'f'; allow_leave = true; leave_min_interval = '1m'
    listen_addr = '0.0.0.0:2377'; advertise_addr = '127.0.0.1'; data_path_addr = '127.0.0.1'
    listen_addr = 'eth1'; advertise_addr = 'eth1'; data_path_addr = 'eth1'";
const TEMPLATE: &str = "values.a = { file = 'f' }; values.b = { kv = 'a/b' }
    values.c = { env = 'C' }; check = ['true', '{file}']; reload = ['true']; probe = ['true']
    reload = { signal = 'HUP', pid_file = 'f' }; probe = 'http://localhost/ready'
    reload = { signal = 'INT', pid_file = 'f' }; probe = 'https://localhost:8443'
    reload = { signal = 'QUIT', pid_file = 'f' }; reload_min_interval = '2s'
    reload = { signal = 'TERM', pid_file = 'f' }; timeout = '100ms'; probe_timeout = '1h'
    reload = { signal = 'USR1', pid_file = 'f' }; timeout = '1h'; probe_interval = '100ms'
    reload = { signal = 'USR2', pid_file = 'f' }; probe_timeout = '100ms'; probe_interval = '1h'";

/// Puts each case in the place of the `@` in `frame`.
fn accepts(lab: &Lab, frame: &str, cases: &[&str]) {
    let expect = |code, case: &str| {
        lab.write("rejoin.toml", frame.replace('@', case).replace(';', "\n"));
        let output = lab.rejoin(&["validate"]);
        assert_eq!(output.code, Some(code), "{case} in {frame}: {output:?}");
    };
    // If unknown keys passed, so would a key that had been dropped.
    expect(2, "no_such_key = 1");
    cases.iter().flat_map(|cases| cases.lines()).for_each(|case| expect(0, case));
}

#[test]
fn every_key_is_accepted_in_each_form() {
    lab(&[], |lab| {
        lab.write("a.j2", "text");
        accepts(lab, "@; [swarm]", &[TOP]);
        accepts(lab, "[swarm]; [consul]; @", &[CONSUL, CREDENTIALS]);
        accepts(lab, "[nomad]; @", &[NOMAD, CREDENTIALS, EVERY_TARGET]);
        accepts(lab, "[swarm]; @", &[SWARM, EVERY_TARGET]);
        for text in ["source = 'a.j2'", "contents = 'text'"] {
            let frame = format!("[template.A-b_1]; service = 's'; file = 'out'; {text}; @");
            accepts(lab, &frame, &[TEMPLATE, EVERY_TARGET]);
        }
    });
}
