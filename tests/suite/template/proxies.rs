//! The two proxy recipes, on the real proxies under traffic.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{list_api_server, use_recipe};
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::http::get;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, lab, until};

const PROBE: &str = "probe = [\"/usr/lib/rejoin/kubelet-lease\"]";
const BRISK: &str = "remove_after = 0\nreload_min_interval = '500ms'";

/// Sets the nginx recipe up with `probe` in place of its own.
pub fn nginx_recipe(lab: &Lab, probe: &str) {
    // The module lies beside the program, whether that is installed or only unpacked.
    let modules = lab.sh("realpath $(dirname $(realpath $(command -v nginx)))/../lib/nginx");
    let changes =
        [("/usr/lib/nginx", modules.trim()), ("user www-data", "user root"), (PROBE, probe)];
    use_recipe(lab, "kubelet-nginx", "nginx.conf.j2", &changes);
}

pub fn start_nginx(lab: &Lab) -> Process {
    until("the config", || lab.exists("etc/nginx/nginx.conf"));
    let config = lab.path("etc/nginx/nginx.conf");
    lab.spawn(
        "nginx",
        Command::new("nginx").args(["-e", "stderr", "-g", "daemon off;", "-c", &config]),
    )
}

/// Two servers are listed at a time, and every one stays up, so no request may fail.
fn fifty_changes(consul: &Consul, rejoin: &Rejoin) {
    let ip = |number: usize| format!("127.0.1.{number}");
    let backend = |number| {
        Fake::start(&format!("{}:6443", ip(number)), |_, stream| reply(stream, 200, "", "ok"))
    };
    let backends: Vec<Fake> = (1..=51).map(backend).collect();
    until("the proxy to serve", || get("127.0.0.1:6443/").code == 200);
    let (is_over, limit) = (AtomicBool::new(false), Instant::now() + Duration::from_secs(240));
    let send = || {
        let mut sent = 0;
        while !is_over.load(Ordering::Relaxed) && Instant::now() < limit {
            assert_eq!(get("127.0.0.1:6443/").body, "ok");
            std::thread::sleep(Duration::from_millis(5));
            sent += 1;
        }
        sent
    };
    std::thread::scope(|scope| {
        let traffic = [scope.spawn(send), scope.spawn(send)];
        for number in 2..=51 {
            list_api_server(consul, ["a", "b"][number % 2], &ip(number));
            until("traffic to reach the new server", || {
                !backends[number - 1].requests().is_empty()
            });
        }
        is_over.store(true, Ordering::Relaxed);
        assert!(traffic.into_iter().all(|sender| sender.join().unwrap() > 50));
    });
    assert!(rejoin.metric("rejoin_reloads_total{result=\"ok\"") >= 50.0);
}

#[test]
#[ignore = "needs nginx: make test-system"]
fn nginx_takes_fifty_changes_and_never_gets_a_bad_file() {
    lab(&["root", "consul", "nginx"], |lab| {
        let consul = Consul::start(lab);
        list_api_server(&consul, "b", "127.0.1.1");
        nginx_recipe(lab, BRISK);
        let rejoin = Rejoin::start(lab);
        let _nginx = start_nginx(lab);
        fifty_changes(&consul, &rejoin);

        let live = lab.read("etc/nginx/nginx.conf");
        lab.write("nginx.conf.j2", lab.read("nginx.conf.j2").replace("least_conn", "least_con"));
        rejoin.process.signal(rustix::process::Signal::HUP);
        let problem = rejoin.await_problem("check_failed", "`nginx` failed");
        assert!(problem["detail"].as_str().unwrap().contains("unknown directive \"least_con\""));
        lab.rejoin(&["doctor"]).expect_code(1).says("unknown directive \"least_con\"");
        assert_eq!(lab.read("etc/nginx/nginx.conf"), live);
    });
}

#[test]
#[ignore = "needs HAProxy: make test-system"]
fn haproxy_takes_fifty_changes() {
    lab(&["root", "consul", "haproxy"], |lab| {
        let consul = Consul::start(lab);
        list_api_server(&consul, "b", "127.0.1.1");
        // HAProxy ignores a signal during a reload, so this keeps the recipe's own interval.
        use_recipe(
            lab,
            "kubelet-haproxy",
            "haproxy.cfg.j2",
            &[("user haproxy", "user root"), (PROBE, "remove_after = 0")],
        );
        let rejoin = Rejoin::start(lab);
        until("the config", || lab.exists("etc/haproxy/haproxy.cfg"));
        let arguments = ["-W", "-f", "etc/haproxy/haproxy.cfg", "-p", "/run/haproxy.pid"];
        let _haproxy = lab.spawn("haproxy", Command::new("haproxy").args(arguments));
        fifty_changes(&consul, &rejoin);
    });
}
