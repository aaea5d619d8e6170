//! Runs the commands of `docs/secure-cluster.md`, as they are written there.

use std::fs;

use super::site::{NEEDS, PAGE, Site};
use super::{code_blocks, package};
use crate::lab::lab;

#[test]
#[ignore = "needs root and the package: make release-check"]
fn the_commands_on_the_page_join_a_host_with_acls_and_mutual_tls() {
    lab(NEEDS, |lab| {
        let site = Site::start(lab);
        fs::copy(package("amd64.deb"), lab.path("rejoin.deb")).unwrap();
        site.host.sudo("dpkg --install /lab/rejoin.deb");
        site.host.ssh("rejoin wait --timeout 1s").expect_code(1);

        // Only the first two steps may use a management token.
        let blocks = code_blocks(PAGE, "sh");
        let (for_the_cluster, for_the_host) = blocks.split_at(2);
        site.host.ssh(&(site.management_variables() + &for_the_cluster.concat())).expect_code(0);
        site.host.ssh(&for_the_host.concat()).expect_code(0).says("nomad: joined");
        site.await_ready_node_and_passing_check();

        let report = site.host.ssh("sudo rejoin doctor --json").expect_code(0).json();
        assert_eq!(report["targets"][0]["state"], "joined", "{report:#}");
        let files = "/etc/rejoin/{consul,nomad}-token /etc/consul.d/rejoin.hcl";
        let modes = site.host.sudo(&format!("stat -c '%U:%G %a' {files}; ls /home/admin"));
        assert_eq!(modes, "root:root 600\nroot:root 600\nroot:consul 640\n");
    });
}
