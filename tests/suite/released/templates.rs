//! What a template can name, what its filters print, and what its commands inherit.

use serde_json::json;

use crate::lab::consul::Consul;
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
