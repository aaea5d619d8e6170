//! What a template can name, what its filters print, and what its commands inherit.

use std::process::Command;

use serde_json::json;

use crate::lab::consul::Consul;
use crate::lab::docker::RELEASED;
use crate::lab::rejoin::BINARY;
use crate::lab::{lab, run};

/// Each is a line of a template, and what it prints.
const LINES: [(&str, &str); 11] = [
    ("{{ servers | map(attribute='address') | join(' ') }}", "127.0.0.2:80 [::1]:80"),
    ("{% set s = servers[1] %}{{ s.host }} {{ s.port + 1 }} {{ s.node }}", "::1 81 b"),
    ("{{ s.tags[0] }} {{ s.meta.zone }}", "tag z"),
    ("{{ values.key }} {{ values.variable }}", "from-key from-variable"),
    ("{{ values.file | safe }}", r#"it's "x""#),
    ("{{ values.file | shell }} {{ ['a', 1] | shell }}", r#"'it'\''s "x"' 'a' 1"#),
    ("{{ {'k': [values.file, 1, true]} | json }}", r#"{"k": ["it's \"x\"", 1, true]}"#),
    ("{{ {'k': [values.file, 1, true]} | yaml }}", r#"{"k": ["it's \"x\"", 1, true]}"#),
    ("{{ {'k': [values.file, 1, true]} | toml }}", r#"{"k" = ["it's \"x\"", 1, true]}"#),
    ("{{ {'k': [values.file, 1, true]} | hcl }}", r#"{"k" = ["it's \"x\"", 1, true]}"#),
    (
        "{% macro m() %}{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}{% endmacro %}{{ m() }}",
        "1",
    ),
];
/// These come from MiniJinja, so an upgrade or a change of its features could drop one.
const BUILT_IN_FILTERS: &str = "escape e lower upper title capitalize replace length count dictsort
    items reverse trim join split lines default d round abs int float attr first last min max sort
    list string bool batch slice sum indent select reject selectattr rejectattr map groupby unique
    chain zip pprint format";
const INHERITED: [&str; 6] = ["HOME", "USER", "LANG", "TZ", "TMPDIR", "XDG_RUNTIME_DIR"];
const CONFIG: &str = "[template.t]
    service = 's'
    source = 'source'
    file = 'out'
    reload = ['sh', '-c', 'env > inherited']
    values = { file = { file = 'value' }, key = { kv = 'k' }, variable = { env = 'V' } }";

#[test]
fn a_template_keeps_its_context_and_filters() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        for (node, address) in [("a", "127.0.0.2"), ("b", "::1")] {
            let service = json!({"Service": "s", "Address": address, "Port": 80, "Tags": ["tag"],
                "Meta": {"zone": "z"}});
            consul.register(node, service, "passing");
        }
        consul.call("PUT", "kv/k", "from-key").ok();
        lab.write("value", r#"it's "x""#);
        let lost = |name| format!("{{{{ '{name}' if '{name}' is not filter else '' }}}}");
        let lost: String = BUILT_IN_FILTERS.split_whitespace().map(lost).collect();
        lab.write("source", LINES.map(|(source, _)| source).join("\n") + &lost);
        lab.configure(CONFIG);
        let mut once = lab.command(&["once"]);
        let variables = INHERITED.map(|name| (name, lab.path("")));
        run(once.env("V", "from-variable").envs(variables.clone())).expect_code(0);
        assert_eq!(lab.read("out"), LINES.map(|(_, printed)| printed).join("\n"));
        for (name, value) in variables.into_iter().chain([("PATH", std::env::var("PATH").unwrap())])
        {
            let pair = format!("{name}={value}");
            assert!(lab.read("inherited").lines().any(|line| line == pair), "{name} is lost");
        }
    });
}

/// Each goes through every one of the `OPERATIONS`, in the place of `X`. A whole server is not
/// among them, because a release may add fields.
const SUBJECTS: [&str; 9] = [
    "(servers | map(attribute='meta') | list)",
    "s.address",
    "s.meta",
    "s.tags",
    "s.tags[1]",
    "s.port",
    "values",
    "values.plain",
    "values.odd",
];
const OPERATIONS: &str = r#"X ¦ X | json ¦ X | toml ¦ X | shell ¦ X | e ¦ X | safe | e ¦ X | string | json
    ¦ X | pprint | json ¦ X | length ¦ X | list | json ¦ X | first | json ¦ X | last | json
    ¦ X | reverse | json ¦ X | sort | json ¦ X | dictsort | json ¦ X | items | json ¦ X | join(",")
    ¦ X | unique | json ¦ X | chain({"k": 1}) | json ¦ dict(X, k=1) | json ¦ dict(**X) | json
    ¦ X | max | json ¦ ("a" ~ X) | json ¦ (X | json) ~ "b" ¦ "%s" | format(X) | json ¦ "zone" in X
    ¦ X is mapping ¦ X == X ¦ X == {"zone": "z"} ¦ not X ¦ X[0] | json ¦ X | attr("zone")
    ¦ X | map("json") | join(" ") ¦ X | map(attribute="zone", default="none") | join(",")
    ¦ X | groupby("zone", default="none") | json ¦ X | replace('"', "") | replace(";", "") | lines | join"#;

#[test]
#[ignore = "needs the released binary: make release-check"]
fn whatever_the_release_renders_gives_the_same_bytes() {
    lab(&["consul", RELEASED], |lab| {
        let consul = Consul::start(lab);
        for (node, address) in [("a", "127.0.0.2"), ("b", "::1")] {
            let service = json!({"Service": "s", "Address": address, "Port": 80,
                "Tags": ["t/1", "x;\"y\""], "Meta": {"zone": "z"}});
            consul.register(node, service, "passing");
        }
        lab.write("plain", "a/b c");
        lab.write("odd", "a;\n\"b\" & c");
        let cases: Vec<String> = (SUBJECTS.iter())
            .flat_map(|subject| OPERATIONS.split('¦').map(|it| it.trim().replace('X', subject)))
            .collect();
        let outputs = |binary: &str, folder: &str| {
            let section = |(number, case)| {
                let source = format!("={{% set s = servers[1] %}}{{{{ {case} }}}}");
                lab.write(&format!("{folder}/{number}.j2"), source);
                format!(
                    "[template.t{number}]\nservice = 's'\nfile = '{number}'\n\
                    source = '{number}.j2'\n\
                    values = {{ plain = {{ file = '../plain' }}, odd = {{ file = '../odd' }} }}\n"
                )
            };
            let sections: String = cases.iter().enumerate().map(section).collect();
            let config =
                lab.write(&format!("{folder}/config"), format!("state_dir = 'state'\n{sections}"));
            run(Command::new(binary).args(["once", "--config", &config])).says("render_failed");
            Vec::from_iter((0..cases.len()).map(|number| lab.read(&format!("{folder}/{number}"))))
        };
        let (old, new) = (outputs(RELEASED, "old"), outputs(BINARY, "new"));
        let rendered: Vec<usize> = (0..cases.len()).filter(|it| !old[*it].is_empty()).collect();
        assert!(rendered.len() > cases.len() / 2, "only {} rendered", rendered.len());
        let changed = rendered.iter().filter(|it| old[**it] != new[**it]);
        let changed: Vec<_> = changed.map(|it| (&cases[*it], &old[*it], &new[*it])).collect();
        assert!(changed.is_empty(), "{changed:#?}");
    });
}
