//! Disks and files that get in the way.

use super::rig::replace;
use crate::lab::consul::Consul;
use crate::lab::rejoin::{DROP_IN, IP_FILE, Rejoin};
use crate::lab::{Lab, lab, until};

/// The drop-in and the state are on two small filesystems of their own.
fn watching(lab: &Lab) -> (Consul, Rejoin) {
    lab.sh("for folder in nomad.d state; do mkdir $folder; mount -t tmpfs -o size=64k none $folder; done");
    let consul = Consul::start(lab);
    consul.list_server("127.0.0.2", "passing");
    let rejoin = Rejoin::nomad(lab, "remove_after = 0");
    lab.await_drop_in(&["127.0.0.2"]);
    (consul, rejoin)
}

#[test]
fn a_full_read_only_or_bind_mounted_destination_keeps_its_file_and_recovers() {
    lab(&["consul"], |lab| {
        let (consul, rejoin) = watching(lab);
        let faults = [
            ("cat /dev/zero > nomad.d/filler || true", "No space left", "rm nomad.d/filler"),
            (
                "until mount -o remount,bind,ro nomad.d; do :; done",
                "Read-only",
                "mount -o remount,bind,rw nomad.d",
            ),
            (
                "mount --bind nomad.d/00* nomad.d/00*",
                "mount its folder instead",
                "umount -l nomad.d/00*",
            ),
        ];
        for (number, (cause, words, cure)) in (3..).zip(faults) {
            let (before, next) = (lab.read(DROP_IN), format!("127.0.0.{number}"));
            lab.sh(cause);
            replace(&consul, &next);
            rejoin.await_problem("write_failed", words);
            assert_eq!(lab.read(DROP_IN), before);
            // A waiting client can still find the new server.
            until("the IP file", || lab.read(IP_FILE).trim() == next);
            lab.sh(cure);
            lab.await_drop_in(&[&next]);
            rejoin.await_end_of("write_failed");
            assert_eq!(lab.list("nomad.d"), ["00-rejoin.hcl"]);
        }
        assert!(rejoin.metric("rejoin_writes_total{result=\"error\"") >= 3.0);
    });
}

#[test]
fn a_full_or_read_only_state_folder_does_not_hold_up_the_drop_in() {
    lab(&["consul"], |lab| {
        let (consul, rejoin) = watching(lab);
        until("the list to be saved", || lab.exists("state/nomad.servers.json"));
        lab.sh("cat /dev/zero > state/filler || true");
        replace(&consul, "127.0.0.3");
        rejoin.await_problem("write_failed", "state/nomad.");
        lab.await_drop_in(&["127.0.0.3"]);
        lab.remove("state/filler");
        rejoin.await_end_of("write_failed");
        assert!(lab.read("state/nomad.servers.json").contains("127.0.0.3"));

        drop(rejoin);
        lab.sh("rm state/lock; mount -o remount,bind,ro state");
        replace(&consul, "127.0.0.4");
        let rejoin = Rejoin::start(lab);
        rejoin.await_problem("write_failed", "Read-only");
        lab.await_drop_in(&["127.0.0.4"]);

        // The saved list is now the older one, and must not undo the drop-in.
        drop((consul, rejoin));
        Rejoin::start(lab).await_problem("consul_unreachable", "");
        assert!(lab.drop_in_servers().contains(&"127.0.0.4:4647".into()));
    });
}

#[test]
fn a_missing_folder_is_reported_and_a_symlink_stays_one() {
    lab(&["consul"], |lab| {
        let (consul, rejoin) = watching(lab);
        lab.sh("umount -l nomad.d; rmdir nomad.d");
        rejoin.await_problem("write_failed", "its folder does not exist");
        lab.sh("mkdir real new; ln -s ../real/join.hcl new/00-rejoin.hcl; mv new nomad.d");
        lab.await_drop_in(&["127.0.0.2"]);
        lab.sh("chmod 640 real/join.hcl");
        replace(&consul, "127.0.0.3");
        lab.await_drop_in(&["127.0.0.3"]);
        assert_eq!(
            lab.sh(&format!("readlink {DROP_IN}; stat -c %a real/join.hcl")),
            "../real/join.hcl\n640\n"
        );
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn owner_and_mode_survive_and_another_users_symlink_is_not_followed() {
    lab(&["root", "consul"], |lab| {
        let (consul, rejoin) = watching(lab);
        let attributes = || lab.sh(&format!("stat -c %u:%g:%a {DROP_IN}"));
        lab.sh(&format!("chown 1234:4321 {DROP_IN}; chmod 640 {DROP_IN}"));
        replace(&consul, "127.0.0.3");
        lab.await_drop_in(&["127.0.0.3"]);
        assert_eq!(attributes(), "1234:4321:640\n");
        lab.remove(DROP_IN);
        lab.await_drop_in(&["127.0.0.3"]);
        assert_eq!(attributes(), "1234:4321:640\n");

        lab.configure_nomad("owner = 77\ngroup = 'root'\nmode = '0600'");
        rejoin.process.signal(rustix::process::Signal::HUP);
        until("the configured attributes", || attributes() == "77:0:600\n");

        lab.write("precious", "root's");
        lab.sh(&format!(
            "ln -s ../precious nomad.d/link; chown -h 1234 nomad.d/link; mv nomad.d/link {DROP_IN}"
        ));
        rejoin.await_problem("write_failed", "another user's symlink");
        assert_eq!(lab.read("precious"), "root's");
    });
}
