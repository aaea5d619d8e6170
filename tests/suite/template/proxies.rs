//! The two proxy recipes, on the real proxies under traffic.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{list_api_server, use_recipe};
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::http::get;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, REPOSITORY, holds_for, lab, run, until};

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
    // The last one serves a moment before it is counted.
    until("fifty reloads", || rejoin.metric("rejoin_reloads_total{result=\"ok\"") >= 50.0);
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

const HAPROXY: &[&str] = &["root", "consul", "haproxy", "pgrep"];
const HAPROXY_CONFIG: &str = "etc/haproxy/haproxy.cfg";

/// Sets the HAProxy recipe up with `global` added to that section, and starts both programs.
fn start_haproxy(lab: &Lab, global: &str) -> (Rejoin, Process) {
    let (user, helpers) = (format!("user root\n{global}"), format!("{REPOSITORY}/deploy/recipes"));
    let changes = [("user haproxy", &*user), (PROBE, BRISK), ("/usr/lib/rejoin", &helpers)];
    use_recipe(lab, "kubelet-haproxy", "haproxy.cfg.j2", &changes);
    let rejoin = Rejoin::start(lab);
    until("the config", || lab.exists(HAPROXY_CONFIG));
    let mut command = Command::new("haproxy");
    command.args(["-W", "-f", HAPROXY_CONFIG, "-p", "/run/haproxy.pid"]).env("IS_LIVE", "1");
    (rejoin, lab.spawn("haproxy", &mut command))
}

#[test]
#[ignore = "needs HAProxy: make test-system"]
fn haproxy_takes_fifty_changes() {
    lab(HAPROXY, |lab| {
        let consul = Consul::start(lab);
        list_api_server(&consul, "b", "127.0.1.1");
        let (rejoin, _haproxy) = start_haproxy(lab, "");
        fifty_changes(&consul, &rejoin);
    });
}

#[test]
#[ignore = "needs HAProxy: make test-system"]
fn a_change_during_a_slow_haproxy_reload_is_not_lost() {
    lab(HAPROXY, |lab| {
        let consul = Consul::start(lab);
        list_api_server(&consul, "a", "127.0.1.1");
        // It holds HAProxy, but not the check, while it is reading its config.
        let hold = "while os.getenv('IS_LIVE') and os.rename('hold', 'hold') do io.open('held', 'w'):close() end";
        lab.write("hold.lua", hold);
        let (rejoin, _haproxy) = start_haproxy(lab, &format!("lua-load {}", lab.path("hold.lua")));
        rejoin.await_health(200, "api-proxy: joined");

        lab.write("hold", "");
        list_api_server(&consul, "a", "127.0.1.2");
        until("the reload to start", || lab.exists("held"));
        let _last = Fake::start("127.0.1.3:6443", |_, stream| reply(stream, 200, "", "last"));
        list_api_server(&consul, "a", "127.0.1.3");
        until("the last list", || lab.read(HAPROXY_CONFIG).contains("127.0.1.3"));
        let reloads = || rejoin.metric("rejoin_reloads_total{result=\"ok\"");
        let before = reloads();
        holds_for(2, "no reload counts as done", || reloads() == before);
        lab.remove("hold");
        until("traffic to reach the last server", || get("127.0.0.1:6443/").body == "last");
    });
}

#[test]
fn the_haproxy_helper_signals_no_other_process() {
    lab(&[], |lab| {
        let mut other = lab.spawn("other", Command::new("sh").args(["-c", "sleep 600; :"]));
        for contents in [format!("{}\n", other.id()), "-1\n".into(), "self\n".into()] {
            let helper = format!("{REPOSITORY}/deploy/recipes/haproxy-reload");
            run(Command::new(helper).arg(lab.write("pid", contents)))
                .expect_code(1)
                .says("does not name a running HAProxy");
        }
        assert!(other.is_running());
    });
}
