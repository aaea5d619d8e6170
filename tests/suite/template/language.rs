//! Templates as people write them.

use std::io::Write;

use serde_json::{Value, json};

use super::{configure, list};
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::{Lab, lab};

const SERVICE: &str = "service = 's'";

/// Two servers, of which only the first has the meta key `weight`.
fn listing(lab: &Lab) -> Consul {
    let consul = Consul::start(lab);
    let tags = ["a", "b"];
    list(&consul, "s", 1, "passing", json!({"Tags": tags, "Meta": {"myid": "1", "weight": "5"}}));
    list(&consul, "s", 2, "passing", json!({"Tags": tags, "Meta": {"myid": "2"}}));
    consul
}

/// What `source` renders. `validate` must accept it too.
fn rendered(lab: &Lab, source: &str, more: &str) -> String {
    configure(lab, source, &format!("{SERVICE}\n{more}"));
    lab.rejoin(&["validate"]).expect_code(0);
    let once = lab.rejoin(&["once"]).expect_code(0);
    assert!(!once.stdout.contains("render_failed"), "{}", once.stdout);
    lab.read("out")
}

#[test]
fn an_if_with_no_else_gives_the_usual_comma() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let source = r#"{% for s in servers %}{{ s.host }}{{ "," if not loop.last }}{% endfor %}"#;
        assert_eq!(rendered(lab, source, ""), "127.0.1.1,127.0.1.2");
    });
}

#[test]
fn validate_accepts_what_only_the_real_catalog_renders() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let second = r#"{{ (servers | selectattr("meta.myid", "eq", "2") | first).host }}"#;
        assert_eq!(rendered(lab, second, ""), "127.0.1.2");
        lab.rejoin(&["validate"]).says("warning: template.t: it may work").says("--dry-run");
        assert_eq!(rendered(lab, "{% for s in servers %}{{ s.tags[1] }}{% endfor %}", ""), "bb");
        configure(lab, "\n{{ servers[0].adress }}", SERVICE);
        lab.rejoin(&["validate"]).expect_code(2).says("t.j2:2").says(r#"did you mean "address""#);
        configure(lab, "{{ servers[0].address }}", "");
        lab.rejoin(&["validate"]).expect_code(2).says("this target has no service");
    });
}

#[test]
fn only_outside_text_is_guarded() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let source = r#"{{ servers[0].tags | join(";") }} {{ servers[0].tags | join("\n") }}"#;
        assert_eq!(rendered(lab, source, ""), "a;b a\nb");
        for tag in ["a;admin", "a\nadmin"] {
            list(&consul, "s", 1, "passing", json!({"Tags": [tag, "b"]}));
            lab.rejoin(&["once"]).says("render_failed").says("add a filter");
            assert_eq!(lab.read("out"), "a;b a\nb");
        }
    });
}

#[test]
fn escape_escapes() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        lab.write("v", "a&b<c>\n\"d\"");
        let output = rendered(lab, "<v>{{ values.v | e }}</v>", "values.v = { file = 'v' }");
        assert_eq!(output, "<v>a&amp;b&lt;c&gt;&#10;&#34;d&#34;</v>");
    });
}

#[test]
fn a_missing_meta_key_is_named_with_its_server() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure(lab, "{% for s in servers %}{{ s.meta.weight }}{% endfor %}", SERVICE);
        let words = r#"the server 127.0.1.2:80 on the node n2 has no meta key "weight""#;
        lab.rejoin(&["once"]).expect_code(1).says(words);
        let source = "{% for s in servers %}{{ s.meta.weight | default(1) }}{% endfor %}";
        assert_eq!(rendered(lab, source, ""), "51");
    });
}

#[test]
fn a_template_that_could_only_guess_keeps_the_old_file() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let source = "{{ servers | map(attribute='meta.weight', default=1) | join(',') }}";
        assert_eq!(rendered(lab, source, ""), "5,1");
        for (source, words) in [
            ("{{ servers | map(attribute='meta.weight') | join(',') }}", "n2 has no meta key"),
            ("{{ servers[0].meta.weight > 10 }}", "text is compared with a number"),
        ] {
            configure(lab, source, SERVICE);
            lab.rejoin(&["once"]).says("render_failed").says(words);
            assert_eq!(lab.read("out"), "5,1");
        }
        configure(lab, "{{ servers | selectattr('helthy') | length }}", SERVICE);
        lab.rejoin(&["validate"]).expect_code(2).says(r#"did you mean "healthy""#);
    });
}

#[test]
fn json_prints_every_field_of_a_server() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let servers: Value =
            serde_json::from_str(&rendered(lab, "{{ servers | json }}", "")).unwrap();
        let fields = Vec::from_iter(servers[0].as_object().unwrap().keys().map(String::as_str));
        let all = "address datacenter healthy host id meta node node_meta port tags weight";
        assert_eq!(fields.join(" "), all);
    });
}

#[test]
fn a_doubled_port_and_a_go_template_each_get_a_hint() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        let doubled = "{% set s = servers[0] %}\n{{ s.address }}:{{ s.port }}";
        assert_eq!(rendered(lab, doubled, ""), "\n127.0.1.1:80:80");
        for command in [&["validate"][..], &["once", "--dry-run"], &["doctor"]] {
            lab.rejoin(command).says("t.j2:2: a server's address already has the port");
        }
        for go in [r#"{{ range service "s" }}{{ .Address }}{{ end }}"#, r#"{{key "a/b"}}"#] {
            configure(lab, go, SERVICE);
            lab.rejoin(&["validate"]).expect_code(2).says("a template for consul-template");
        }
    });
}

#[test]
fn a_probe_passes_whatever_the_size_of_its_page() {
    lab(&[], |lab| {
        let agent =
            Fake::start("127.0.0.1:8000", |_, stream| reply(stream, 200, "", vec![b'x'; 2 << 20]));
        configure(lab, "text", "probe = 'http://127.0.0.1:8000/'");
        lab.rejoin(&["once"]).expect_code(0).says("evidence: the probe");
        agent.play(|_, stream| {
            let mut sent = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            while sent.is_ok() {
                sent = stream.write_all(&[b'x'; 4096]);
            }
        });
        lab.rejoin(&["once"]).expect_code(0);
        agent.play(|_, stream| reply(stream, 503, "", "down ".repeat(1 << 20)));
        lab.rejoin(&["once", "--dry-run"]).expect_code(1).says("HTTP 503").says("down down");
    });
}
