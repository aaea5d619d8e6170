//! Rendering, and the reconciler's rules on simulated time.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use proptest::{prop_assert_eq, proptest};
use serde_json::json;

use super::values::redact;
use super::*;
use crate::engine::{Inputs, Reconciler, ServerView, StateFileStatus};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Endpoint, Problem, Reason, Secret, Server, ServerSet};

/// Renders with one server whose tag, and one value, are both `text`.
fn render(source: &str, file: &str, text: &str) -> Result<String, String> {
    let server =
        Server { tags: vec![text.into()], .."[fd00::1]:443".parse::<Endpoint>().unwrap().into() };
    let values = Values::from([("v".into(), Secret::new(text))]);
    let template = Template { origin: "t.j2".into(), source: source.into() };
    template.perform(&Task::render(&vec![Arc::new(server)].into(), &values), Path::new(file))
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
fn a_trial_render_finds_undefined_names_but_allows_any_metadata() {
    let try_render = |source: &str| {
        let task = Task::Trial { count: 3, tags: Vec::new(), meta: Vec::new(), names: Vec::new() };
        Template { origin: "t".into(), source: source.into() }
            .perform(&task, Path::new("f"))
            .map(drop)
    };
    assert_eq!(try_render("{{ servers[2].meta.weight | int }}"), Ok(()));
    assert!(try_render("{{ servers[0].adress }}").unwrap_err().contains("t:1: undefined"));
}

#[test]
fn a_commands_output_loses_every_word_of_a_value() {
    let secrets = [Secret::new("first\"second third"), Secret::new("e")];
    assert_eq!(redact("bad \"second\" in x", secrets.iter()), "bad \"[redacted]\" in x");
}

proptest! {
    #![proptest_config(crate::seeded())]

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

/// The times, in tenths of a second, at which reloads start in the first minute. The list changes
/// at each of `changes`. A reload takes one second, and the first `failures` fail.
fn reloads(options: Options, changes: &[u64], mut failures: usize, seed: u64) -> Vec<u64> {
    let mut reconciler = TemplateReconciler::new(options, None);
    let (start, mut rng, mut starts) = (Instant::now(), fastrand::Rng::with_seed(seed), Vec::new());
    let (mut staged, mut on_disk) = (None, None);
    for tick in 0..600 {
        let clock = &mut Clock::new(start + millis(100 * tick), &mut rng);
        let version = changes.iter().filter(|at| **at <= tick).count();
        let servers: ServerSet = [format!("a:{version}").parse().unwrap()].into_iter().collect();
        let view = &ServerView { servers, ..ServerView::default() };
        if starts.last().is_some_and(|last| last + 10 == tick) {
            let outcome =
                if failures > 0 { Err(Problem::new(Reason::ReloadFailed, "no")) } else { Ok(()) };
            failures = failures.saturating_sub(1);
            reconciler.observe(Event::Reloaded(outcome), clock);
        }
        // File work takes no time.
        let inputs = Inputs { view, may_act: true, state_file: StateFileStatus::Present };
        let mut actions = reconciler.plan(inputs, clock);
        while let Some(action) = actions.pop() {
            let event = match action {
                Action::Install(action) => Event::Install(match action {
                    InstallAction::Render(input) => {
                        InstallEvent::Rendered(Ok(Rendered::new(version.to_string(), input)))
                    }
                    InstallAction::Stage(contents) => {
                        staged = Some(FileState {
                            sha256: contents.sha256.clone(),
                            modified: SystemTime::UNIX_EPOCH,
                        });
                        InstallEvent::Staged(Ok(match on_disk.clone() {
                            Some(found) if staged == on_disk => Staged::NotNeeded(found),
                            found => Staged::Over(found),
                        }))
                    }
                    InstallAction::Replace => {
                        on_disk = staged.take();
                        InstallEvent::Replaced(Ok(()))
                    }
                    InstallAction::ReadFile => InstallEvent::FileRead(on_disk.clone()),
                    InstallAction::Check(_) => unreachable!(),
                }),
                Action::SaveRecord(_) => Event::RecordSaved(Ok(())),
                _ => {
                    starts.push(tick);
                    continue;
                }
            };
            reconciler.observe(event, clock);
            actions.extend(reconciler.plan(inputs, clock));
        }
    }
    starts
}

fn reloading(min_interval: u64, splay: u64) -> Options {
    let (reload_min_interval, splay) = (secs(min_interval), secs(splay));
    Options { has_reload: true, reload_min_interval, splay, ..Options::default() }
}

#[test]
fn a_change_reloads_at_once_and_changes_during_a_reload_cause_one_more() {
    assert_eq!(reloads(reloading(2, 0), &[0, 300], 0, 1), [0, 300]);
    assert_eq!(reloads(reloading(5, 0), &[0, 3, 5, 20], 0, 1), [0, 60]);
}

#[test]
fn a_failed_reload_is_retried_until_it_succeeds() {
    assert_eq!(reloads(reloading(2, 0), &[0], 4, 1).len(), 5);
}

#[test]
fn splay_spreads_every_reload() {
    let second_reloads: Vec<u64> =
        (0..50).map(|seed| reloads(reloading(2, 10), &[0, 300], 0, seed)[1]).collect();
    assert!(second_reloads.iter().all(|at| (300..=300 + secs(10).as_secs() * 10 + 1).contains(at)));
    assert!(second_reloads.iter().any(|at| *at < 320) && second_reloads.iter().any(|at| *at > 380));
}
