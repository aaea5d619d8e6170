//! The `.rpm`, with the real rpm and Debian 13's systemd. Nomad and Consul are stand-ins.

use std::fs;
use std::path::Path;

use super::dist::{build_later, package};
use super::guest::{DEBIAN_13, Guest};
use super::host::{
    CONFIG, DROP_IN, have_started_before_nomad, install_nomad, read, remove, upgrade,
    use_for_a_while,
};
use crate::lab::{Lab, REPOSITORY};

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn the_rpm_installs_upgrades_boots_and_is_erased() {
    Guest { needs: &["rpmbuild"], prepare, ..DEBIAN_13 }.run(&[
        |lab| {
            install_nomad(lab);
            lab.sh("rpm --install host.rpm rejoin.rpm; rpm --verify rejoin");
            use_for_a_while();
            upgrade(lab, "rpm --upgrade later/*.rpm; rpm --query rejoin | grep -e -2.x86_64");
            assert_eq!(lab.sh("rpm --query --configfiles rejoin"), format!("{CONFIG}\n"));
            fs::remove_file(DROP_IN).unwrap();
        },
        |lab| {
            have_started_before_nomad(lab);
            let config = read(CONFIG);
            remove(lab, "rpm --erase rejoin");
            assert_eq!(read(&format!("{CONFIG}.rpmsave")), config);
            assert!(!Path::new(CONFIG).exists());
        },
    ]);
}

fn prepare(lab: &Lab) {
    build_later(lab, "rpm");
    lab.sh(&format!(
        "cp '{}' root/lab/rejoin.rpm
        rpmbuild -bb --quiet '{REPOSITORY}/tests/fixtures/rpm-host.spec'
        cp rpmbuild/RPMS/noarch/*.rpm root/lab/host.rpm",
        package("x86_64.rpm")
    ));
}
