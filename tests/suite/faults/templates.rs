//! Templates that crash or exhaust their renderer. Only their own target fails.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::rig::{
    A, B, HOSTS, await_file, await_reason, joined, listing, listing_50_000, message,
    processor_time, replace, section, stop,
};
use crate::lab::consul::Consul;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab, until, until_some, within};

/// Configures the target `bad`, which is the first, and a harmless one beside it.
fn configure_beside_another(lab: &Lab, file: &str, contents: &str) {
    let other = section("good", "good", HOSTS, "remove_after = 0");
    lab.configure(&(section("bad", file, contents, "") + &other));
}

#[track_caller]
fn the_other_target_goes_on(lab: &Lab, consul: &Consul, rejoin: &Rejoin) {
    replace(consul, B);
    until("the other target to follow", || {
        lab.read("good").contains(B) && rejoin.get("/health/good").code == 200
    });
}

#[track_caller]
fn validate_does_not_crash(lab: &Lab) {
    let output = lab.rejoin(&["validate"]);
    assert!(matches!(output.code, Some(0 | 2)), "{output:?}");
}

#[test]
fn a_cycle_over_no_tags_fails_only_its_render_and_again_after_a_restart() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let cycle = "{% for s in servers %}{{ loop.cycle(*s.tags) }}{% endfor %}";
        configure_beside_another(lab, "out", cycle);
        let rejoin = Rejoin::start(lab);
        await_file(lab, "out", "rpc");
        let untagged = json!({"Service": "nomad", "Address": "127.0.0.4", "Port": 4647});
        consul.register("untagged", untagged, "passing");
        await_reason(&rejoin, "bad", "render_failed");
        stop(rejoin);
        let rejoin = Rejoin::start(lab);
        await_reason(&rejoin, "bad", "render_failed");
        the_other_target_goes_on(lab, &consul, &rejoin);
        assert_eq!(lab.read("out"), "rpc");
    });
}

#[test]
fn a_namespace_that_holds_itself_fails_only_its_render() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let circle = "{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}";
        configure_beside_another(lab, "out", circle);
        let rejoin = Rejoin::start(lab);
        await_reason(&rejoin, "bad", "render_failed");
        the_other_target_goes_on(lab, &consul, &rejoin);
        validate_does_not_crash(lab);
    });
}

/// The daemon's only child, while that waits for a job.
fn idle_renderer(rejoin: &Rejoin) -> Option<i32> {
    let threads = fs::read_dir(format!("/proc/{}/task", rejoin.process.id())).unwrap();
    let children =
        threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    children.collect::<String>().trim().parse().ok()
}

fn is_running(id: i32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn an_idle_renderer_may_die_without_failing_a_render_and_ends_with_the_daemon() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        let mut rejoin = joined(lab, HOSTS, "remove_after = 0");
        let mut addresses = [B, A].into_iter().cycle();
        let mut render = |rejoin: &Rejoin| {
            until_some("a renderer to stay", || {
                let address = addresses.next().unwrap();
                replace(&consul, address);
                until("the file to follow", || lab.read("out").contains(address));
                idle_renderer(rejoin)
            })
        };
        let first = render(&rejoin);
        kill_process(Pid::from_raw(first).unwrap(), Signal::KILL).unwrap();
        until("it to die", || !is_running(first));
        let second = render(&rejoin);
        assert!(!lab.read("rejoin.log").contains("render_failed"));
        rejoin.process.kill();
        until("the renderer to end", || !is_running(second));
    });
}

fn configure_5000_elifs(lab: &Lab) {
    let branches = "{% elif not servers %}no".repeat(5000);
    let chain = format!("{{% if not servers %}}no{branches}{{% else %}}last{{% endif %}}");
    configure_beside_another(lab, "out", &chain);
}

#[track_caller]
fn await_failed_or_rendered(lab: &Lab, rejoin: &Rejoin) {
    until("the render to end", || {
        message(rejoin, "bad", "render_failed").is_some() || lab.read("out") == "last"
    });
}

#[test]
fn the_daemon_starts_with_5000_elifs() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        configure_5000_elifs(lab);
        let rejoin = Rejoin::start(lab);
        await_failed_or_rendered(lab, &rejoin);
        the_other_target_goes_on(lab, &consul, &rejoin);
        validate_does_not_crash(lab);
    });
}

#[test]
fn the_daemon_survives_a_reload_with_5000_elifs() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        configure_beside_another(lab, "out", HOSTS);
        let rejoin = Rejoin::start(lab);
        await_file(lab, "out", A);
        configure_5000_elifs(lab);
        rejoin.process.signal(Signal::HUP);
        await_failed_or_rendered(lab, &rejoin);
        the_other_target_goes_on(lab, &consul, &rejoin);
    });
}

/// Starts the daemon, and waits for the render to be refused at no cost to its memory.
#[track_caller]
fn await_limit(lab: &Lab, file: &str) -> Rejoin {
    let rejoin = Rejoin::start(lab);
    // This reads the log, because serving a huge status would add to the daemon's time.
    within(300, "the render to end", || {
        let has_ended = lab.read("rejoin.log").contains("render_failed");
        assert!(rejoin.process.memory("VmHWM") < 400 << 10, "the daemon holds over 400 MiB");
        assert!(!lab.exists(file), "it was rendered");
        has_ended.then_some(())
    });
    let message = await_reason(&rejoin, "bad", "render_failed");
    assert!(message.contains("limit"), "{message}");
    rejoin
}

#[test]
#[ignore = "slow: make test-system"]
fn a_list_that_is_built_up_over_50_000_servers_is_refused_at_a_limit() {
    lab(&[], |lab| {
        let _consul = listing_50_000();
        let quadratic = "{% set ns = namespace(l=[]) %}\
            {% for s in servers %}{% set ns.l = ns.l + [s.host] %}{% endfor %}{{ ns.l | length }}";
        configure_beside_another(lab, "out", quadratic);
        let rejoin = await_limit(lab, "out");
        // A fast machine reaches the limit of steps first. Either way a child did the work, in
        // its 10 s and a little more for the other render.
        let (own, children) = processor_time(rejoin.process.id());
        assert!(
            own < children && children < 1500,
            "the daemon took {own}, its children {children}"
        );
        until("the other target to join", || rejoin.get("/health/good").code == 200);
    });
}

#[test]
#[ignore = "slow: make test-system"]
fn nested_yaml_aliases_are_refused_at_a_limit() {
    lab(&["consul"], |lab| {
        let consul = listing(lab);
        // Each line has ten of the one before, so the last has ten million strings.
        let line = |n: usize| {
            let item = n.checked_sub(1).map_or("text".to_owned(), |last| format!("*a{last}"));
            format!("a{n}: &a{n} [{}]\n", vec![item; 10].join(", "))
        };
        configure_beside_another(lab, "out.yaml", &(0..7).map(line).collect::<String>());
        let rejoin = await_limit(lab, "out.yaml");
        the_other_target_goes_on(lab, &consul, &rejoin);
    });
}
