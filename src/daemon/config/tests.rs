use std::collections::BTreeSet;

use super::*;
use crate::agents::KINDS;
use crate::agents::nomad::NomadSettings;
use crate::config::{Environment, Origin, credentials};
use crate::model::Secret;
use crate::model::time::secs;
use crate::system::http::TokenSource;

fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    let environment = variables.iter().copied().collect();
    let origin = Origin::File("/etc/r.toml".into());
    Config::parse(text, &origin, &Flags::default(), &environment).map_err(|error| error.to_string())
}

fn parse(text: &str) -> Result<Config, String> {
    parse_with(text, &[])
}

fn nomad_of(config: &Config) -> &NomadSettings {
    (&*config.targets[0].agent as &dyn std::any::Any).downcast_ref().unwrap()
}

#[test]
fn an_empty_nomad_section_has_the_documented_defaults() {
    let spelt_out = r#"
        listen = "127.0.0.1:4649"
        state_dir = "/var/lib/rejoin"
        [consul]
        address = "127.0.0.1:8500"
        wait = "55s"
        max_stale = "10s"
        [nomad]
        service = "nomad"
        tags = ["rpc"]
        file = "/etc/nomad.d/00-rejoin.hcl"
        address = "127.0.0.1:4646"
        fallback = []
        restart_min_interval = "30m"
        address_from = "service"
        accept_warning = false
        min_servers = 1
        remove_after = "30s"
        observe_only = false
    "#;
    assert_eq!(parse("[nomad]").unwrap(), parse(spelt_out).unwrap());
}

#[test]
fn loose_spellings_mean_the_same() {
    let pairs = [
        ("tags = ' a '", "tags = ['a']"),
        ("port = '4000'", "port = 4000"),
        ("observe_only = 'True'", "observe_only = true"),
        ("mode = 0o640", "mode = '0640'"),
        ("owner = 'root'", "owner = 0"),
        ("splay = '5 sec'", "splay = '5s'"),
        ("remove_after = 0", "remove_after = '0s'"),
        ("meta = { v = 2 }", "meta.v = '2'"),
        ("file = './nomad.d//x.json'", "file = '/etc/nomad.d/x.json'"),
        ("address = 'http://localhost:4646/'", "address = 'localhost'"),
    ];
    for (loose, strict) in pairs {
        let [loose, strict] =
            [loose, strict].map(|line| parse(&format!("[nomad]\n{line}")).unwrap());
        assert_eq!(loose, strict);
    }
}

#[test]
fn an_error_has_the_file_line_key_and_a_way_out() {
    let mistakes = [
        ("servce = 'x'", "nomad.servce: unknown key; did you mean `service`?"),
        ("token = 'hunter2'", "nomad.token: unknown key; did you mean `token_file`?"),
        ("token = hunter2", "token: "),
        ("listen = ':1'", "nomad.listen: unknown key; it belongs above the first [section]"),
        ("[nomda]", "nomda: unknown key; did you mean `nomad`?"),
        ("remove_after = 30", "nomad.remove_after: 30 has no unit"),
        ("remove_after = 30s", "need double quotes"),
        ("service = “x”", "service: the line has curly quotes"),
        ("service\u{a0}= 'x'", "U+00A0"),
        ("service: x", "service: this file is TOML"),
        ("service = ''", "nomad.service: it is empty"),
        ("service = '..'", "nomad.service: expected a name"),
        ("tags = 'a,b'", "nomad.tags: a comma is ambiguous"),
        ("mode = 644", "nomad.mode: a bare number could be decimal or octal"),
        ("min_servers = 0", "nomad.min_servers: expected a whole number from 1"),
        ("owner = 'no-such-user'", "nomad.owner: this host has no user"),
        ("file = '/etc/nomad.d/x.conf'", "nomad.file: Nomad loads only"),
        ("address = '192.0.2.1'", "nomad.address: 192.0.2.1 is not on any interface"),
        (
            "restart = 'systemctl restart nomad'",
            "nomad.restart: the command does not run in a shell",
        ),
        (
            "restart = ['systemctl restart nomad']",
            "nomad.restart: the command does not run in a shell",
        ),
        ("fallback = ['aws tag=x']", "nomad.fallback: expected HOST"),
        ("token_file = '~/token'", "nomad.token_file: ~ and variables are not expanded"),
    ];
    for (line, expected) in mistakes {
        let error = parse(&format!("# comment\n[nomad]\n{line}\n")).unwrap_err();
        assert!(
            error.starts_with("/etc/r.toml:3: ") && error.contains(expected),
            "{line}: {error}"
        );
        assert!(!error.contains("hunter2"));
    }
    assert!(parse("state_dir = '/a b'\n[nomad]").unwrap_err().contains(":1: state_dir: "));
    assert!(parse("[nomad]\ncert_file = '/c'").unwrap_err().contains(":1: nomad.key_file: "));
    assert!(parse("").unwrap().with_targets().is_err());
}

#[test]
fn a_templates_mistakes_are_named() {
    let mistakes = [
        ("check = ['nginx', '-t']", "template.a.check: one argument must contain {file}"),
        ("reload = 'nginx -s reload'", "template.a.reload: the command does not run in a shell"),
        ("reload = { signal = 'HUP' }", "template.a.reload: a signal needs both"),
        ("reload = { signal = 'KILL', pid_file = '/p' }", "template.a.reload.signal: expected HUP"),
        ("probe = 'localhost:80'", "template.a.probe: expected an http://"),
        ("values.v = 'hunter2'", "template.a.values.v: expected one of"),
        (
            "values.v = { key = 'k' }",
            "template.a.values.v.key: unknown key; the valid keys here are file, kv, env",
        ),
        ("values.v = { kv = 'a/../b' }", "expected one key"),
        ("source = 't.j2'", "set exactly one of source and contents"),
        ("[template.nomad]", "cannot be nomad or swarm"),
        ("[template.'../b']", "a name may contain only letters"),
        ("[template.b]", "template.b.file: this key is required"),
        ("[template.b]\ntags = 'x'", "template.b.tags: this key needs `service`"),
        ("services = ['db']", "template.a.services: expected services.NAME = {"),
        ("services.db = 'postgres'", "template.a.services.db: expected services.NAME = {"),
        ("services.'../db' = {}", "a name may have up to 64 letters"),
        ("services.db = { tag = 'x' }", "services.db.tag: unknown key; did you mean `tags`?"),
        ("values.v = { kv = 'k', secret = 'no' }", "values.v.secret: expected true or false"),
        ("values.v = { kv = 'k', default = [] }", "values.v.default: expected text"),
        ("values.v = { default = 1 }", "values.v: expected one of"),
        (
            "[nomad]\nfile = '/etc/./f.json'",
            "template.a.file: the target nomad writes this file too",
        ),
    ];
    for (line, expected) in mistakes {
        let error =
            parse(&format!("[template.a]\nservice = 's'\ncontents = 'x'\nfile = 'f.json'\n{line}"))
                .unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{line}: {error}");
    }
}

#[test]
fn deep_nesting_is_refused_without_overflowing_the_stack() {
    assert!(parse(&format!("listen = {}", "[".repeat(500_000))).is_err());
    assert!(parse(&format!("{}b = 1", "a.".repeat(400_000))).is_err());
}

#[test]
fn a_flag_beats_the_file_which_beats_the_environment() {
    let variables = [("CONSUL_HTTP_ADDR", "env:1"), ("NOMAD_ADDR", "http://server:4646")];
    let consul = |text| parse_with(text, &variables).unwrap().consul.http.location.to_string();
    assert_eq!(consul(""), "http://env:1");
    assert_eq!(consul("consul.address = 'file:2'"), "http://file:2");
    let config = parse_with("[nomad]", &variables).unwrap();
    assert_eq!(nomad_of(&config).api.location.to_string(), "http://127.0.0.1:4646");

    let flags = Flags { listen: "[::1]:9".parse().ok(), ..Flags::default() };
    let config =
        Config::parse("listen = '0.0.0.0:1'", &Origin::Defaults, &flags, &Environment::default());
    assert_eq!(Some(config.unwrap().listen), flags.listen);
}

#[test]
fn a_token_file_beats_a_token() {
    let token = |variables| parse_with("", variables).unwrap().consul.http.token.unwrap().1;
    let both = [("CONSUL_HTTP_TOKEN", " t\n"), ("CONSUL_HTTP_TOKEN_FILE", "/f")];
    assert_eq!(token(&both[..1]), TokenSource::Fixed(Secret::new("t")));
    assert_eq!(token(&both), TokenSource::File("/f".into()));
}

#[test]
fn an_unreadable_variable_never_weakens_tls() {
    let with = |verify, skip| {
        let variables = [
            ("CONSUL_HTTP_SSL", "yes"),
            ("CONSUL_HTTP_SSL_VERIFY", verify),
            ("NOMAD_SKIP_VERIFY", skip),
        ];
        let config = parse_with("[nomad]", &variables).unwrap();
        assert!(config.consul.http.location.uses_tls());
        assert_eq!(config.warnings.len(), 3);
        (config.consul.http.tls.skip_verify, nomad_of(&config).api.tls.skip_verify)
    };
    assert_eq!(with("no", "yes"), (false, false));
    assert_eq!(with("false", "1"), (true, true));
}

#[test]
fn tls_settings_imply_https_when_there_is_no_scheme() {
    let config = parse_with("consul.ca_file = '/ca'\n[nomad]", &[("NOMAD_CACERT", "/ca")]).unwrap();
    assert!(config.consul.http.location.uses_tls());
    assert!(nomad_of(&config).api.location.uses_tls());
    assert_eq!(config.consul.wait, secs(55));
}

#[test]
fn the_reference_lists_exactly_the_keys_of_each_section() {
    use crate::engine::config::{OTHER_KEYS, SELECTION_KEYS};
    let page = include_str!("../../../docs/configuration.md");
    let mut sections = vec![
        ("Top level".to_owned(), vec!["listen", "remote_details", "state_dir"]),
        ("`[consul]`".to_owned(), [consul::config::KEYS, credentials::KEYS].concat()),
        ("Every target".to_owned(), [SELECTION_KEYS, OTHER_KEYS].concat()),
    ];
    for kind in KINDS {
        sections.push((
            format!("`{}`", kind.heading()),
            [kind.keys.concat(), vec!["service"]].concat(),
        ));
    }
    for (heading, keys) in sections {
        let text = page.split("\n## ").find(|text| text.starts_with(&heading));
        let text = text.unwrap_or_else(|| panic!("docs/configuration.md has no section {heading}"));
        let first_cells = text.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
        let listed = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(keys), "{heading}");
    }
}
