//! The tarball, with the commands in `docs/install.md`. Nomad and Consul are stand-ins.

use super::dist::{build_later, package};
use super::guest::{DEBIAN_13, Guest};
use super::host::{CONFIG, install_nomad, property, read, remove, upgrade, use_for_a_while};
use crate::lab::Lab;

const PAGE: &str = include_str!("../../../docs/install.md");

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_tarball_installs_upgrades_and_is_removed_as_the_manual_says() {
    Guest { prepare, ..DEBIAN_13 }.run(&[|lab| {
        install_nomad(lab);
        let shared_folders = || lab.sh("chmod -c 751 /usr/share/man");
        assert_ne!(shared_folders(), "");
        lab.sh(&documented("--skip-old-files"));
        assert_eq!(shared_folders(), "", "the tarball changed a folder of the host's");
        use_for_a_while();
        upgrade(lab, &format!("cd later\n{}", documented("--skip-old-files")));

        // This shows only that the file is valid. No older systemd is run.
        assert_eq!(property("rejoin", "ProtectSystem"), "strict");
        upgrade(lab, &documented("old-systemd.conf"));
        assert_eq!(property("rejoin", "ProtectSystem"), "yes");
        assert!(!property("rejoin", "SystemCallFilter").contains("read"));
        lab.sh("rm -r /etc/systemd/system/rejoin.service.d");

        let config = read(CONFIG);
        remove(lab, &documented("disable --now"));
        assert_eq!(read(CONFIG), config);
    }]);
}

fn prepare(lab: &Lab) {
    build_later(lab, "tar");
    lab.sh(&format!("cp '{}' root/lab", package("x86_64.tar.gz")));
}

/// The page's block of commands that has these words. The guest has no sudo, and needs none.
fn documented(words: &str) -> String {
    let mut blocks = PAGE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(words)).unwrap().replace("sudo ", "")
}
