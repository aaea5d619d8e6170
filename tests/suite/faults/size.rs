//! Replies and configs at the edge of what is allowed.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use super::rig::{
    A, HOSTS, await_reason, await_saved, listing, message, processor_time, section, stop,
    unchanging,
};
use crate::lab::fake::{Fake, Request, catalog, reply};
use crate::lab::rejoin::{DROP_IN, Rejoin};
use crate::lab::{Lab, lab, until, within};

/// The last reply that `churn` has begun to send. Each test is a process of its own.
static ROUND: AtomicUsize = AtomicUsize::new(0);

fn hosts(round: usize, megabytes: usize) -> impl Iterator<Item = String> {
    (1..=2 * megabytes).map(move |n| format!("127.1.{round}.{n}"))
}

/// A Consul that moves on at each long poll until `rounds`. Each reply has new servers with tags
/// of 500 KB.
fn churn(rounds: usize, megabytes: usize) -> impl Fn(&Request, &mut TcpStream) + Send + Sync {
    move |request, stream| {
        let mut round = ROUND.load(Ordering::Relaxed).max(1);
        match request.blocks() {
            true if round < rounds => round += 1,
            true => sleep(Duration::from_secs(50)),
            false => {}
        }
        ROUND.store(round, Ordering::Relaxed);
        let tags = format!(r#""rpc","{}""#, "x".repeat(500_000));
        let body = catalog(hosts(round, megabytes)).replace(r#""rpc""#, &tags);
        reply(stream, 200, &format!("X-Consul-Index: {round}\r\n"), body);
    }
}

/// After a restart with Consul down, the servers of this round come from the saved list.
fn the_saved_list_is_read_back(
    lab: &Lab,
    consul: &Fake,
    rejoin: Rejoin,
    round: usize,
    size: usize,
) {
    await_saved(lab, "nomad", &format!("127.1.{round}.1:"));
    rejoin.await_end_of("write_failed");
    stop(rejoin);
    consul.play(|_, _| {});
    // The drop-in is a second source of the list.
    lab.remove(DROP_IN);
    let rejoin = Rejoin::start(lab);
    await_reason(&rejoin, "nomad", "consul_unreachable");
    until("the saved servers", || {
        let servers = rejoin.target()["servers"].to_string();
        hosts(round, size).all(|host| servers.contains(&format!("{host}:4647")))
    });
    consul.play(unchanging(catalog([A])));
    await_saved(lab, "nomad", A);
    rejoin.await_end_of("write_failed");
}

#[test]
#[ignore = "slow: make release-check"]
fn servers_that_linger_are_bounded_in_bytes() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", churn(30, 20));
        let rejoin = Rejoin::nomad(lab, "remove_after = '1h'");
        within(300, "the last reply to be used", || {
            let (peak, round) = (rejoin.process.memory("VmHWM"), ROUND.load(Ordering::Relaxed));
            assert!(peak < 400 << 10, "it holds {peak} KiB after {round} replies");
            lab.read(DROP_IN).contains("127.1.30.1:").then_some(())
        });
        the_saved_list_is_read_back(lab, &consul, rejoin, 30, 20);
    });
}

#[test]
#[ignore = "slow: make release-check"]
fn two_replies_of_36_mb_leave_a_saved_list_that_can_be_read_back() {
    lab(&[], |lab| {
        let consul = Fake::start("127.0.0.1:8500", churn(2, 36));
        let rejoin = Rejoin::nomad(lab, "remove_after = '1h'");
        the_saved_list_is_read_back(lab, &consul, rejoin, 2, 36);
    });
}

/// The daemon watches 20 services of this size, and one small one, with at most 512 MiB.
fn refuses_20_services_of(instances: usize, cause: &str) {
    lab(&[], |lab| {
        let hosts = (0..instances)
            .map(|n| format!("127.{}.{}.{}", 1 + n / 62_500, n / 250 % 250, n % 250 + 1));
        let (large, small) = (unchanging(catalog(hosts)), unchanging(catalog([A])));
        let _consul = Fake::start("127.0.0.1:8500", move |request, stream| {
            if request.path().contains("/nomad?") {
                small(request, stream)
            } else {
                large(request, stream)
            }
        });
        let list = |n| format!("services.s{n} = {{ service = 's{n}' }}\n");
        let lists: String = (0..20).map(list).collect();
        lab.configure_nomad(&section("t", "out", "x", &lists));
        let rejoin = Rejoin::start(lab);
        within(300, "every service to be taken or refused", || {
            let peak = rejoin.process.memory("VmHWM");
            assert!(peak < 512 << 10, "it holds {peak} KiB");
            let requests =
                rejoin.metric(r#"rejoin_consul_requests_total{result="error",target="t""#);
            let is_named =
                message(&rejoin, "t", "consul_bad_reply").is_some_and(|it| it.contains(cause));
            (requests >= 40. && is_named).then_some(())
        });
        lab.await_drop_in(&[A]);
    });
}

#[test]
#[ignore = "slow: make release-check"]
fn twenty_replies_over_the_limit_are_not_in_memory_together() {
    refuses_20_services_of(100_000, "more than 50000 instances");
}

#[test]
#[ignore = "slow: make release-check"]
fn twenty_replies_under_the_limit_share_one_budget() {
    refuses_20_services_of(45_000, "all watches together are over the limit of 128 MiB");
}

fn configure_targets(lab: &Lab, count: usize) {
    std::fs::create_dir_all(lab.path("out")).unwrap();
    let target = |n| section(&format!("t{n}"), &format!("out/{n}"), HOSTS, "");
    lab.configure(&(0..count).map(target).collect::<String>());
}

#[test]
fn more_than_1000_targets_are_refused_and_the_limit_is_named() {
    lab(&[], |lab| {
        configure_targets(lab, 1001);
        let output = lab.rejoin(&["validate"]);
        assert_eq!(output.code, Some(2), "{}", output.stderr);
        // The last target's name has the same digits.
        let message = output.stderr.replace("t1000", "").replace(',', "");
        assert!(message.contains("1000"), "{}", output.stderr);
    });
}

#[test]
#[ignore = "slow: make release-check"]
fn the_time_to_load_a_config_is_linear_in_its_targets() {
    lab(&[], |lab| {
        // With its port taken, the daemon ends as soon as it has loaded the config.
        let _taken = TcpListener::bind("127.0.0.1:4649").unwrap();
        let [few, many] = [100, 1000].map(|count| {
            configure_targets(lab, count);
            let before = processor_time(std::process::id()).1;
            lab.rejoin(&["run"]).expect_code(1).says("cannot listen");
            processor_time(std::process::id()).1 - before
        });
        // Linear is 10 times and quadratic is 100. The addition covers the clock's coarseness.
        assert!(many < 30 * (few + 2), "100 targets took {few} ticks, and 1,000 took {many}");
    });
}

#[test]
#[ignore = "slow: make release-check"]
fn a_thousand_targets_join_on_fewer_than_64_threads() {
    lab(&["consul"], |lab| {
        let _consul = listing(lab);
        configure_targets(lab, 1000);
        let rejoin = Rejoin::start(lab);
        within(300, "every target to join", || {
            let has_joined = rejoin.get("/health").code == 200;
            let threads = lab.list(&format!("/proc/{}/task", rejoin.process.id())).len();
            assert!(threads < 64, "it has {threads} threads");
            has_joined.then_some(())
        });
        assert_eq!(lab.read("out/999").trim(), A);
    });
}
