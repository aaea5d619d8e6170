//! The language: its context, its errors, its guard and its filters.

use std::path::Path;
use std::sync::Arc;

use proptest::{prop_assert, prop_assert_eq, proptest};
use serde_json::json;

use super::*;
use crate::model::{Endpoint, Server};

fn template(source: &str) -> Template {
    Template { origin: "t.j2".into(), source: source.into() }
}

/// Renders with one server whose tag, and one value, are both `text`.
fn render(source: &str, file: &str, text: &str) -> Result<String, String> {
    let server =
        Server { tags: vec![text.into()], .."[fd00::1]:443".parse::<Endpoint>().unwrap().into() };
    let (servers, values) = (vec![Arc::new(server)].into(), [("v".into(), text.into())].into());
    let task = Task::Render(Facts { servers, values, ..Facts::default() });
    template(source).perform(&task, Path::new(file))
}

#[test]
fn the_context_is_as_documented_and_is_never_evaluated() {
    let source = "{% for s in servers %}{{ s.address }} {{ s.host }} {{ s.port }} {{ s | json }}{% endfor %}\n";
    let server = r#"{"address": "[fd00::1]:443", "host": "fd00::1", "meta": {}, "node": "", "port": 443, "tags": ["{{ 1 + 1 }}"]}"#;
    assert_eq!(
        render(source, "f", "{{ 1 + 1 }}").unwrap(),
        format!("[fd00::1]:443 fd00::1 443 {server}\n")
    );
    let composed = "{% macro m(x) %}[{{ x | shell }}];{% endmacro %}{{ m(values.v) }} {{ servers[0].tags | map('json') | join(', ') }}";
    assert_eq!(render(composed, "f", "a b").unwrap(), "['a b']; \"a b\"");
}

#[test]
fn mistakes_are_errors_with_their_line_and_without_the_value() {
    let mistakes = [
        ("a\n{{ sevrers }}", "f", "t.j2:2: undefined value, in {{ sevrers }}"),
        ("{{ values.w | json }}", "f", "t.j2:1: undefined value"),
        ("{% for s in nothing %}{% endfor %}", "f", "t.j2:1: undefined value"),
        ("\n\n{% if %}", "f", "t.j2:3: "),
        ("{{ values.v | int }}", "f", "t.j2:1: invalid operation"),
        ("{{ values.v | jsno }}", "f", "jsno"),
        (
            "hunter2 {{ 1 }} hunter2 {{ 'hunter2' ~ servers[0].meta['z'] }} hunter2",
            "f",
            ", in {{ '...' ~ servers[0].meta['z'] }}",
        ),
        ("{{ a }, hunter2, {b: {}}", "f", "t.j2:1: "),
        (" \n", "f", "the output is empty"),
        ("{\n{{ values.v }}}", "f.json", "line 2 of the output is not valid JSON"),
        ("a: 1\na: {{ values.v }}", "f.yaml", "not valid YAML"),
        ("a: [", "f.YML", "not valid YAML"),
        ("{{ '- ' * 100000 }}a", "f.yml", "not valid YAML"),
        ("\na = {{ values.v }}", "f.toml", "line 2 of the output is not valid TOML"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "f",
            "limit of work",
        ),
        ("{% for a in range(17) %}{{ 'x' * 1048576 }}{% endfor %}", "f", "limit of 16 MiB"),
        ("{{ servers[0].meta[values.v] }}", "f", "t.j2:1: undefined value"),
        ("{{ servers[0].adress }}", "f", r#"no field "adress"; did you mean "address"?"#),
        ("{% set z = servers[0].meta['z'] %}\n{{ z }}", "f", r#"[fd00::1]:443 on the node"#),
        ("{{ servers[0].id }}", "f", "the saved list has no id"),
        ("{{ services.db }}", "f", "the config has no services.db"),
        ("{{ host.name }}", "f", "Consul has not given this host's name"),
        ("{{ servers[0].meta.items() }}", "f", "use a filter such as items"),
        ("{{ '%s' % values.v }}", "f", "use the filter format"),
        ("{{ 'a' if host is defined else 'b' }}", "f", "Consul has not given this host's name"),
        ("{{ values.v | b64decode }}", "f", "not text in base64"),
        ("{{ values.v | from_json }}", "f", "not valid JSON"),
        ("{{ 'a' | regex_replace(values.v ~ '(', '') }}", "f", "expression is invalid"),
        ("{{ nothing | mandatory | default(1) }}", "f", "undefined value"),
        ("{{ nothing | b64encode }}", "f", "undefined value"),
        ("{{ none }}", "f", "undefined value"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "f", "t.j2:1"),
    ];
    for (source, file, expected) in mistakes {
        let error = render(source, file, "hunter2").unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{source}: {error}");
    }
}

#[test]
fn an_unquoted_value_cannot_add_a_line_or_a_key() {
    let sources = [
        "{{ values.v }}",
        "{{ servers[0].tags | join }}",
        "{{ ('a' | json) ~ values.v }}",
        "{{ [values.v, 'a' | json] | join }}",
        r#"{{ [values.v, 'a'] | join("\n;'\"$\r\u2028") }}"#,
        "{{ values.v | b64encode | b64decode }}",
        "{{ values.v | json | from_json }}",
        "{{ values.v | regex_replace('x', ';') }}",
        "{{ servers[0].tags }}",
    ];
    for text in ["a\nb: c", "a\", \"b", "a'", "a; b", "a\rb", "a\u{2028}b", "$(b)"] {
        for source in sources {
            assert!(
                render(source, "f", text).unwrap_err().contains("add a filter"),
                "{source} {text:?}"
            );
        }
        assert_eq!(render("{{ values.v | safe }}", "f", text).unwrap(), text);
    }
}

#[test]
fn the_templates_own_text_is_not_guarded() {
    let cases = [
        (r#"{{ ["a", servers[0].port] | join(";") }}"#, "x;y", "a;443"),
        (r#"{{ values.v | lines | join(";") }}{{ "\n" | first if 0 }}"#, "a\nb", "a;b"),
        (r#"{{ values.v | json }}{{ ["a", "b"] | join("\n") }}"#, "x\ny", "\"x\\ny\"a\nb"),
        (r#"{{ '"%s";' | format(values.v) }} {{ "{" ~ values.v ~ "}" }}"#, "a", "\"a\"; {a}"),
        (r#"{{ "?a=" ~ values.v | urlencode ~ "&b" }}"#, "x&y", "?a=x%26y&b"),
        (r#"{{ (values.v | from_json).a | join("\n") }}"#, "{\n\"a\": [1,\n2]}", "1\n2"),
        (
            r#"{{ servers[0].meta.z | default("$z") }}{{ ";" ~ (values.v | json) }}"#,
            ";",
            "$z;\";\"",
        ),
    ];
    for (source, text, expected) in cases {
        assert_eq!(render(source, "f", text).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn outside_text_cannot_pass_for_the_templates_own() {
    let cases = [
        // The same text is also printed by right.
        ("{{ ['a', 'b'] | join(';') }}\n{{ values.v }}", "a;b", "t.j2:2: "),
        ("{{ values.v }}\n{{ ['a', 'b'] | join(';') }}", "a;b", "t.j2:"),
        (r#"{{ values.v | lines | join("\n") }}"#, "a\nb", "t.j2:1: "),
        ("{{ values.v if ';' in values.v }}", "a;b", "t.j2:1: "),
        ("{{ values.v | b64decode }}", "YQpi", "t.j2:1: "),
        ("{{ (values.v | from_json)[0] }}", r#"["a\u000ab"]"#, "t.j2:1: "),
        ("{{ values.v | format(10) }}", "a%1cb", "t.j2:1: "),
    ];
    for (source, text, place) in cases {
        let error = render(source, "f", text).unwrap_err();
        assert!(error.starts_with(place) && error.contains("add a filter"), "{source}: {error}");
    }
}

#[test]
fn the_filters_of_jinja_and_ansible_print_what_they_print_there() {
    let cases = [
        ("values.v | e", "a/b &amp; &lt;&#39;é&#34;&gt;&#10;"),
        ("values.v | trim | safe | escape", "a/b & <'é\">"),
        ("'&' | safe | forceescape", "&amp;"),
        ("values.v | tojson", r#""a/b \u0026 \u003c\u0027é\"\u003e\n""#),
        ("values.v | to_json", r#""a/b & <'é\">\n""#),
        ("{'b': [], 'a': [1]} | tojson(indent=1)", "{\n \"a\": [\n  1\n ],\n \"b\": []\n}"),
        ("[1] | to_nice_json", "[\n    1\n]"),
        ("[1, 'a'] | to_yaml", "[1, \"a\"]"),
        ("'a b' | quote", "'a b'"),
        ("values.v | urlencode", "a/b%20%26%20%3C%27%C3%A9%22%3E%0A"),
        ("{'a': 'x/ y', 'b': 1} | urlencode", "a=x%2F+y&b=1"),
        ("values.v | b64encode", "YS9iICYgPCfDqSI+Cg=="),
        ("'w6k=\\n' | b64decode", "é"),
        ("'{\"a\": [1, 1.5, null]}' | from_json | json", "{\"a\": [1, 1.5, null]}"),
        ("[servers[0].host, 'a'] | map('ipwrap') | join(' ')", "[fd00::1] a"),
        (r"['a', 'b'] | map('regex_replace', '^(.*)$', 'x\\1:1') | join(',')", "xa:1,xb:1"),
        (r"'Ab' | regex_replace('(?P<n>a)', '\\g<n>0', ignorecase=true)", "A0b"),
        (r"'a1' | regex_replace('(\d)', '-\1')", "a-1"),
        ("'node-12' | regex_search('[0-9]+')", "12"),
        (r"'node-12' | regex_search('-(.)', '\\1') | first", "1"),
        ("(servers[0].port > 1) | ternary('up', 'down')", "up"),
        ("[1, [2, [3]]] | flatten | join", "123"),
        ("[2, 1, 2] | union([3, 1]) | join", "213"),
        ("[2, 1] | intersect([1, 3]) | join ~ [2, 1] | difference([1]) | join", "12"),
        ("['ab', 'ba'] | select('match', 'a') | join ~ ('ba' is search('a')) | json", "abtrue"),
        ("[{'t': [1]}, {'t': [2]}] | selectattr('t', 'contains', 2) | list | length", "1"),
    ];
    for (expression, expected) in cases {
        let output = render(&format!("{{{{ {expression} }}}}"), "f", "a/b & <'é\">\n");
        assert_eq!(output.as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn the_manual_lists_every_filter() {
    let page = include_str!("../../../../../docs/templates.md");
    let engine = format!("{:?}", engine(&Arc::default()).unwrap());
    let filters = engine.split("filters: [").nth(1).unwrap().split(']').next().unwrap();
    let names: Vec<&str> = filters.split('"').skip(1).step_by(2).collect();
    assert!(names.contains(&"join") && names.contains(&"tojson"), "{names:?}");
    let unlisted =
        names.iter().filter(|name| !name.starts_with('(') && !page.contains(&format!("`{name}`")));
    assert_eq!(unlisted.collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn a_trial_refuses_only_what_is_wrong_for_every_catalog() {
    let trial = |source: &str| {
        let (servers, values) = (Some(ListShape::default()), vec!["v".into()]);
        let task = Task::Trial(Shape { servers, values, ..Shape::default() });
        template(source).perform(&task, Path::new("f.json"))
    };
    let sound = [
        "{{ servers[0].meta.weight | int + servers[0].node_meta.rack | int }}",
        "{{ servers[0].tags[1] | json }}",
        "{{ (servers | selectattr('node', 'eq', host.name) | first).id | json }}",
        "[{% for s in servers %}{{ s.host | json }}{{ ',' if not loop.last }}{% endfor %}]",
    ];
    let doubtful = [
        "{{ (servers | selectattr('meta.myid', 'eq', '2') | first).host | json }}",
        "{{ servers[4].port }}",
        "{{ servers[0].tags[9] }}",
        "{% for s in servers if s.port == 80 %}1{% endfor %}",
        "{ {{ values.v | safe }} }",
        "{{ (values.v | from_json).a.b }}",
        "{{ nothing | default(servers[0].tags[9]) }}",
        "{{ 1 if servers | length > 5 else too_few_servers }}",
    ];
    let wrong = [
        "{{ servers[0].adress }}",
        "{% for s in sevrers %}{% endfor %}",
        "{{ values.w | json }}",
        "{{ services.db[0].port }}",
        "{{ host.port }}",
        "{{ 1 | jsno }}",
        "[{% for s in servers %}{{ s.meta.a | json }},{% endfor %}]",
        "{\"a\": {{ values.v | json }},}",
    ];
    sound.iter().for_each(|it| assert_eq!(trial(it).as_deref(), Ok(""), "{it}"));
    doubtful.iter().for_each(|it| assert!(trial(it).expect(it).contains("it may work"), "{it}"));
    wrong.iter().for_each(|it| assert!(trial(it).is_err(), "{it}: {:?}", trial(it)));
}

#[test]
fn a_port_after_an_address_is_noticed() {
    for source in [
        "{{ s.address }}:{{ s.port }}",
        "{{servers[0].address}}:80",
        "{{ s.address ~ ':' ~ s.port }}",
    ] {
        assert!(template(source).doubled_port().is_some(), "{source}");
    }
    for source in ["{{ host.address }}:80", "{{ s.host }}:{{ s.port }}", "{{ s.address }}: up"] {
        assert_eq!(template(source).doubled_port(), None, "{source}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn outside_text_is_printed_exactly_when_it_has_no_syntax(text in "[ab;\n\"#]{0,4}") {
        let source = r#"{{ ["a", "b"] | join(";") }} {{ [values.v, "b"] | join("\n") }}"#;
        match render(source, "f", &text) {
            Ok(output) => prop_assert_eq!(output, format!("a;b {}\nb", text.replace([';', '\n', '"', '#'], ""))),
            Err(_) => prop_assert!(text.contains([';', '\n', '"', '#'])),
        }
    }

    #[test]
    fn each_filter_parses_back(characters: Vec<char>, syntax in "[\"'\\\\${}%\n#: ]{0,9}") {
        let text = syntax + &String::from_iter(characters);
        let output = |source| render(source, "f", &text).unwrap();
        let nested = json!({"k": {"a": [text]}});
        prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(&output("{\"k\": {{ {'a': [values.v]} | json }} }")).unwrap(), &nested);
        prop_assert_eq!(&toml::from_str::<serde_json::Value>(&output("k = {{ {'a': [values.v]} | toml }}")).unwrap(), &nested);
        prop_assert_eq!(&hcl::from_str::<serde_json::Value>(&output("k = {{ {'a': [values.v]} | hcl }}")).unwrap(), &nested);
        let yaml = yaml_rust2::YamlLoader::load_from_str(&output("k: {{ values.v | yaml }}")).unwrap();
        prop_assert_eq!(yaml[0]["k"].as_str(), Some(text.as_str()));
        if !text.contains('\0') {
            let shell = std::process::Command::new("sh").args(["-c", &output("printf %s {{ values.v | shell }}")]).output();
            prop_assert_eq!(shell.unwrap().stdout, text.as_bytes());
        }
    }
}
