//! Runs the commands of `docs/secure-cluster.md`, as they are written there.

use std::fs;

use super::site::{NEEDS, NOMAD_SERVER, Site};
use super::{code_blocks, package};
use crate::lab::{lab, until};
use crate::monitoring::prometheus::{Prometheus, UPSTREAM};

#[test]
#[ignore = "needs root and the package: make release-check"]
fn the_commands_on_the_page_lead_from_the_package_to_fleet_and_prometheus() {
    lab(&[NEEDS, &[UPSTREAM]].concat(), |lab| {
        let site = Site::start(lab);
        let (host, nomad) = (&site.host, "systemctl show -p MainPID nomad consul");
        fs::copy(package("amd64.deb"), lab.path("rejoin_0.deb")).unwrap();
        // The operator's machine is this host too, so it gets the policies early.
        host.sudo(&format!(
            "cp /lab/rejoin_0.deb /home/admin
            dpkg-deb --fsys-tarfile /lab/rejoin_0.deb | tar -x -C / ./usr/share/rejoin/policies
            echo 'client {{ servers = [\"{NOMAD_SERVER}\"] }}' > /etc/nomad.d/servers.hcl
            systemctl restart nomad"
        ));
        until("the node to join by itself", || site.has_a_ready_node());
        let agents = host.sudo(nomad);

        let blocks = code_blocks("docs/secure-cluster.md", "sh");
        let [for_the_cluster, for_the_host, for_the_fleet] = &blocks[..] else { panic!() };
        assert!(for_the_host.lines().count() <= 3);
        host.ssh(&(site.management_variables() + for_the_cluster)).expect_code(0);
        host.ssh(for_the_host).expect_code(0);
        until("fleet to list the host, with no warning and no gap", || {
            let fleet = host.ssh(&(site.management_variables() + for_the_fleet));
            lab.write("fleet.log", format!("{}{}", fleet.stdout, fleet.stderr));
            fleet.stdout == "1 hosts: 1 joined, 0 degraded, 0 unknown, 0 not_joined\n"
                && fleet.stderr.is_empty()
        });
        site.await_ready_node_and_passing_check();
        let doctor = host.ssh("sudo rejoin doctor").expect_code(0).says("consul_agent: joined");
        // This site's agent knows its server only by an address, which deserves a warning.
        let warnings: Vec<_> = doctor.stdout.lines().filter(|it| it.contains("warning")).collect();
        assert!(matches!(warnings[..], [only] if only.contains("fallback")), "{warnings:?}");
        assert_eq!(host.sudo(nomad), agents);
        let modes = host.sudo("stat -c '%U:%G %a' /etc/rejoin/{consul,nomad}-token");
        assert_eq!(modes, "root:root 600\nroot:root 600\n");

        lab.write("consul.token", host.sudo("cat /home/admin/fleet-token"));
        let prometheus = Prometheus::with_tls(lab, true);
        for target in ["nomad", "consul_agent"] {
            let series =
                prometheus.await_series(&format!("rejoin_joined{{target={target:?}}} == 1"));
            assert_eq!(series["node"], "host");
        }
    });
}
