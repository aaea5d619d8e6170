//! A template gives what it gives in Jinja and Ansible, or fails.

use std::path::Path;
use std::sync::Arc;

use super::{Facts, ListShape, Shape, Task, Template};
use crate::model::{Endpoint, Server};

fn perform(source: &str, task: Task) -> Result<String, String> {
    Template { origin: "t.j2".into(), source: source.into() }.perform(&task, Path::new("f"))
}

/// Only the first of the two servers has a zone.
fn evaluate(expression: &str) -> Result<String, String> {
    let server = |address: &str, meta: &[(&str, &str)]| {
        let meta = meta.iter().map(|(key, text)| (key.to_string(), text.to_string())).collect();
        Arc::new(Server { meta, ..address.parse::<Endpoint>().unwrap().into() })
    };
    let servers = vec![
        server("10.0.0.1:1", &[("w", "9"), ("zone", "a")]),
        server("10.0.0.2:2", &[("w", "100")]),
    ];
    let values = [("n", "256"), ("off", "false"), ("odd", "a;\nb")];
    let values = values.map(|(name, text)| (name.into(), text.into())).into();
    let facts = Facts { servers: servers.into(), values, ..Facts::default() };
    perform(&format!("\n={{{{ {expression} }}}}"), Task::Render(facts)).map(|text| text[2..].into())
}

/// The expressions are one on a line.
#[track_caller]
fn assert_refused(expressions: &str, words: &str) {
    for expression in expressions.lines() {
        let error = evaluate(expression).expect_err(expression);
        assert!(error.starts_with("t.j2:2: ") && error.contains(words), "{expression}: {error}");
    }
}

#[track_caller]
fn assert_prints(cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(evaluate(expression).as_deref(), Ok(*expected), "{expression}");
    }
}

#[test]
fn bool_reads_the_words_that_ansible_reads() {
    assert_prints(&[
        ("values.off | bool | ternary('a', 'b')", "b"),
        ("['True', 'YES', 'on', '1', 1, true] | map('bool') | unique | json", "[true]"),
        (
            "['False', 'no', 'OFF', '0', 0, false, '', none] | map('bool') | unique | json",
            "[false]",
        ),
    ]);
    assert_refused("'ture' | bool\nvalues.n | bool\n2 | bool\n[1] | bool", "bool takes");
}

#[test]
fn text_is_never_compared_with_a_number() {
    let comparisons = "values.n > 1000
        1000 <= values.n
        values.n == 256
        values.n != 256
        values.off == false
        1000 > values.n > 1
        [values.n] < [1000]
        values.n in [256]
        256 not in [values.n]
        2 in values.n
        values.n is gt(5)
        values.n is in([256])
        [256] is contains(values.n)
        [values.n] | select('>', 5) | length
        servers | rejectattr('port', 'eq', '1') | length
        servers | selectattr('meta.w', 'in', [9]) | length
        [values.n, 5] | sort | join
        [values.n, 5] | min
        [values.n, 5] | max
        [values.n, 256] | unique | join
        servers | groupby('meta.zone', default=0) | length
        {'a': values.n, 'b': 5} | dictsort(by='value') | length
        servers | map(attribute='port') | difference(['1']) | join";
    assert_refused(comparisons, "text is compared with a number");
    assert_refused("values.n * 2\nvalues.n is even\nvalues.n is divisibleby(2)", "takes numbers");
    assert_refused("servers > 1\nvalues.n > none", "cannot compare");
    assert_prints(&[
        ("values.n | int > 1000", "False"),
        ("[1 < values.n | int < 300, 300 < values.n | int < 400] | json", "[true, false]"),
        ("values.n in [256, '256']", "True"),
        ("values.n != none and values.n not in [] and 'n' in values", "True"),
        ("servers | map(attribute='meta.w') | map('int') | max", "100"),
        ("servers | length - 1", "1"),
        ("'0' * servers[1].port ~ servers[1].port * 3", "006"),
    ]);
}

#[test]
fn no_filter_passes_over_an_undefined_attribute() {
    let filters = "map(attribute='meta.zone') | join(',')
        map(attribute='meta.zone')
        map(attribute='meta.zone') | list | string | json
        map(attribute='meta.zone') | map('upper') | join
        map(attribute='meta.zone') | select | join
        map(attribute='meta.zone') | unique | length
        map(attribute='meta.zone') | union([]) | length
        map(attribute='meta.zone') ~ ''
        map(attribute='meta.zone') is contains('b')
        map(attribute='meta') | map('attr', 'zone') | join
        selectattr('meta.zone') | length
        rejectattr('meta.zone') | length
        selectattr('meta.zone', 'eq', 'a') | length
        rejectattr('meta.zone', 'in', ['a']) | length
        unique(attribute='meta.zone') | length
        sort(attribute='meta.zone') | length
        sort(attribute='port, meta.zone') | length
        groupby('meta.zone') | length
        groupby(attribute='meta.zone') | length
        join(',', attribute='meta.zone')
        join(',', 'meta.zone')
        sum(attribute='meta.zone')
        min(attribute='meta.zone') | length
        max(attribute='meta.zone') | length";
    for filter in filters.lines() {
        assert_refused(
            &format!("servers | {filter}"),
            r#"10.0.0.2:2 on the node  has no meta key "zone""#,
        );
    }
    let others = "['a', values.none] | join
        ['a', 'b'] | join(values.none)
        1.5 | round(precision=values.none)
        ['a'] | chain(values.none) | join
        ['a'] | zip(values.none) | length
        values.none is eq(1)
        [] | first
        [] | max";
    assert_refused(others, "undefined value");
}

#[test]
fn a_template_can_say_what_to_do_about_an_undefined_attribute() {
    assert_prints(&[
        ("servers | map(attribute='meta.zone', default='z') | join", "az"),
        ("servers | map(attribute='meta.zone') | map('default', 'z') | join", "az"),
        ("servers | map(attribute='meta.zone') | select('defined') | join", "a"),
        ("servers | selectattr('meta.zone', 'defined') | join(attribute='port')", "1"),
        ("servers | rejectattr('meta.zone', 'defined') | sum(attribute='port')", "2"),
        ("servers | groupby('meta.zone', default='z') | map('first') | join", "az"),
        ("servers[1].meta | attr('zone') | default('z')", "z"),
        ("[] | first | default('z')", "z"),
        ("true | ternary('a', values.none)", "a"),
        ("['a', 'b' if values.n == ''] | select | join(',')", "a"),
    ]);
}

#[test]
fn no_argument_is_ignored_and_no_result_is_made_up() {
    assert_prints(&[
        ("['Ab'] | map('regex_replace', 'a', 'x', ignorecase=true) | join", "xb"),
        ("['ff'] | map('int', base=16) | join", "255"),
        ("['a', 'b'] | join(*['-'])", "a-b"),
        (r"'a,b' | regex_replace(',', '\\n')", "a\nb"),
        (r"'a\nb\n' | indent(1)", "a\n b\n"),
        ("'1, 2' | split(',') | map('int', 0) | sum", "3"),
        ("'%s%%' | format(1) ~ '%(a)s' | format(a=2)", "1%2"),
        ("none is iterable", "False"),
        ("[1, none, [2]] | flatten | join", "12"),
        ("['::1', 'a'] | ipwrap | join", "[::1]a"),
        ("servers[1:] is sequence and values.n is sequence", "True"),
    ]);
    assert_refused(r"'a' | regex_replace('(a)', '\\2')", "no such group");
    assert_refused("'{}:{}' | format(1, 2)\n'%s' | format(1, 2)", "for each argument");
    assert_refused("'a' | regex_search('(b)', '\\\\1') | join\nnone | list", "none is not a list");
    assert_refused("'nan' | int\n'inf' | float", "not a finite number");
    assert_refused("values | dictsort(by='valeu') | length", "by key or by value");
}

#[test]
fn quoted_text_is_guarded_again_once_its_quotes_are_edited() {
    let edits = r#"values.odd | json | trim('"')
        values.odd | json | replace('"', '')
        values.odd | json | replace('\\n', '\n')
        values.odd | shell | split("'") | join
        values.odd | shell | lines | first
        (values.odd | shell)[1:-1]"#;
    assert_refused(edits, "add a filter");
    assert_prints(&[
        ("values.odd | json | replace('a', 'b') | trim", r#""b;\nb""#),
        (r#"values.n | json | trim('"')"#, "256"),
    ]);
}

#[test]
fn a_trial_refuses_a_field_that_no_server_has_wherever_it_is() {
    let trial = |source: &str| {
        let (servers, values) = (Some(ListShape::default()), vec!["v".into()]);
        perform(source, Task::Trial(Shape { servers, values, ..Shape::default() }))
    };
    for source in [
        "{{ servers | map(attribute='adress') | join }}",
        "{{ servers | map(attribute='adress', default='') | join }}",
        "{{ servers | selectattr('adress', 'defined') | length }}",
        "{{ servers | sort(attribute='adress') | length }}",
        "{{ servers[0].adress | default('a') }}",
        "a{% for s in servers if s.meta.role == 'db' %}{{ s.adress }}{% endfor %}",
        "a{{ servers | selectattr('meta.role', 'eq', 'db') | join(attribute='adress') }}",
    ] {
        assert!(trial(source).expect_err(source).contains(r#"did you mean "address""#), "{source}");
    }
    assert_eq!(
        trial("{{ values.v | bool }} {{ servers[0].meta.backup | bool }}").as_deref(),
        Ok("")
    );
    assert!(trial("{{ servers[0][values.v] }}").is_ok_and(|it| it.contains("it may work")));
}
