//! Outages of a real Consul.

use rustix::process::Signal;

use crate::lab::consul::Consul;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, lab};

fn watching(lab: &Lab, consul: &Consul, more: &str) -> Rejoin {
    consul.list_server("127.0.0.2", "passing");
    let rejoin = Rejoin::nomad(lab, &format!("remove_after = 0\n[consul]\nwait = '2s'\n{more}"));
    lab.await_drop_in(&["127.0.0.2"]);
    rejoin
}

#[test]
fn consul_is_killed_and_returns_with_its_state_lost() {
    lab(&["consul"], |lab| {
        let consul = Consul::start(lab);
        // This raises the index far above where the next Consul's will be.
        (0..50)
            .for_each(|round| consul.list_server("127.0.0.2", ["critical", "passing"][round % 2]));
        let rejoin = watching(lab, &consul, "");
        drop(consul);
        rejoin.await_problem("consul_unreachable", "refused");
        let consul = Consul::start(lab);
        rejoin.await_problem("no_such_service", "");
        assert_eq!(lab.drop_in_servers(), ["127.0.0.2:4647"]);
        consul.list_server("127.0.0.3", "passing");
        lab.await_drop_in(&["127.0.0.3"]);
    });
}

#[test]
fn consul_is_frozen_and_then_partitioned() {
    lab(&["consul", "nft"], |lab| {
        let consul = Consul::launch(lab, "127.0.0.10", &["-dev"], "").ready();
        let rejoin = watching(lab, &consul, "address = '127.0.0.10'");
        let is_noticed = || {
            rejoin.await_problem("consul_unreachable", "no answer in time");
            assert_eq!(lab.drop_in_servers(), ["127.0.0.2:4647"]);
            assert_eq!(rejoin.get("/live").code, 200);
        };
        consul.process.signal(Signal::STOP);
        is_noticed();
        consul.process.signal(Signal::CONT);
        rejoin.await_end_of("consul_unreachable");
        lab.black_hole("127.0.0.10");
        is_noticed();
        lab.heal_black_holes();
        consul.list_server("127.0.0.3", "passing");
        lab.await_drop_in(&["127.0.0.2", "127.0.0.3"]);
    });
}

#[test]
fn consul_loses_its_leader() {
    lab(&["consul"], |lab| {
        let server = |ip: &str| {
            let flags = [
                "-server",
                "-bootstrap-expect=2",
                "-retry-join=127.0.0.1",
                "-retry-interval=1s",
                "-data-dir",
                &lab.path(ip),
            ];
            Consul::launch(lab, ip, &flags, "")
        };
        let (first, second) = (server("127.0.0.1"), server("127.0.0.11"));
        let first = first.ready();
        let rejoin = watching(lab, &first, "");
        drop(second);
        rejoin.await_problem("consul_stale", "no leader");
        assert_eq!(lab.drop_in_servers(), ["127.0.0.2:4647"]);
        let _second = server("127.0.0.11");
        rejoin.await_end_of("consul_stale");
    });
}

#[test]
fn a_flapping_server_and_a_briefly_shrunken_list_cause_no_write_or_push() {
    lab(crate::nomad::AGENTS, |lab| {
        let cluster = crate::nomad::Cluster::joined(lab, "");
        cluster.consul.list_server("127.0.0.3", "passing");
        lab.await_drop_in(&["127.0.0.2", "127.0.0.3"]);
        let pushes = cluster.nomad.pushes();
        let inode = || lab.sh("stat -c %i.%y nomad.d/00-rejoin.hcl");
        let before = inode();
        for round in 0..50 {
            cluster.consul.list_server("127.0.0.3", ["critical", "passing"][round % 2]);
            cluster
                .consul
                .call("PUT", &format!("agent/maintenance?enable={}", round % 4 == 0), "")
                .ok();
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        assert!(cluster.rejoin.metric("rejoin_consul_requests_total") > 15.0);
        assert_eq!((inode(), cluster.nomad.pushes()), (before, pushes));
    });
}
