//! Hosts with a network namespace each, and the faults between them.
//!
//! rejoin closes every socket to a dead server in its namespace, so no two agents may share one.
//! The lab routes between the hosts, so a lost packet brings its sender no error.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::lab::Lab;

/// The lab's own address.
pub const ROUTER: &str = "10.78.0.254";

const RULES: &str = "table ip faults {
    set vanished { type ipv4_addr; }
    set dropped { type ipv4_addr . ipv4_addr; }
    set refused { type ipv4_addr . ipv4_addr; }
    chain prerouting {
        type filter hook prerouting priority 0
        ip saddr @vanished drop
        ip daddr @vanished drop
        ip saddr . ip daddr @dropped drop
        ip daddr . ip saddr @dropped drop
    }
    chain forward {
        type filter hook forward priority 0
        ip saddr . ip daddr @refused tcp dport 4647 reject with tcp reset
    }
}
";

pub struct Network<'a> {
    lab: &'a Lab,
    hosts_added: Cell<u8>,
}

#[derive(Clone)]
pub struct Host {
    pub name: String,
    pub ip: String,
}

impl<'a> Network<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let rules = lab.write("faults.nft", RULES);
        lab.sh(&format!(
            "ip address add {ROUTER}/32 dev lo; echo 1 > /proc/sys/net/ipv4/ip_forward
            nft -f {rules}"
        ));
        Self { lab, hosts_added: Cell::new(0) }
    }

    /// The host has a route only to the others. Its link takes the largest packets, so that the
    /// relay never has to split one.
    pub fn add_host(&self) -> Host {
        let number = self.hosts_added.get() + 1;
        self.hosts_added.set(number);
        let (name, ip) = (format!("host-{number}"), format!("10.78.1.{number}"));
        self.lab.sh(&format!(
            "ip netns add {name}
            ip link add {name} mtu 65535 up type veth peer name eth0 mtu 65535 netns {name}
            ip address add {ROUTER} peer {ip} dev {name}"
        ));
        let host = Host { name, ip };
        let setup = format!(
            "ip link set lo up; ip link set eth0 up; ip address add {} peer {ROUTER} dev eth0
            ip route add 10.78.1.0/24 via {ROUTER}",
            host.ip
        );
        host.enter(|| self.lab.sh(&setup));
        host
    }

    /// Drops every packet to or from the hosts, as if their machines had vanished.
    pub fn black_hole(&self, ips: &[&str]) {
        self.add("vanished", ips.join(", "));
    }

    /// Drops every packet between each pair of addresses.
    pub fn cut(&self, pairs: &[(&str, &str)]) {
        let elements: Vec<_> = pairs.iter().map(|(from, to)| format!("{from} . {to}")).collect();
        self.add("dropped", elements.join(", "));
    }

    /// Resets one client's connections to one server's RPC port.
    pub fn refuse(&self, client: &str, server: &str) {
        self.add("refused", format!("{client} . {server}"));
    }

    pub fn stop_refusing(&self) {
        self.lab.sh("nft flush set ip faults refused");
    }

    pub fn heal(&self) {
        self.lab.sh("nft flush set ip faults vanished; nft flush set ip faults dropped");
    }

    fn add(&self, set: &str, elements: String) {
        self.lab.sh(&format!("nft add element ip faults {set} '{{ {elements} }}'"));
    }
}

impl Host {
    /// The sockets that `work` opens, and the programs that it starts, are on this host.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/run/netns/{}", self.name)).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}
