//! The stored formats. Editing a fixture to suit new code would hide that old data no longer opens.

use super::{SWARM, TEMPLATE};
use crate::lab::rejoin::Rejoin;
use crate::lab::{REPOSITORY, lab, shipped, until};

const DIGESTS: &str = "\
0c3776c89217444a682addd888c94111a72999fd2ed7c16029d1166d3a3cbeb0  kv-v1/cluster
9bfec89385b0f66f364efb196056ba832cbf8e132ac9d8ab29e60b6d0dfa9308  kv-v1/node
80d03304d77f7010d45b4d8419e4a562247a7f50402d86cea3a47eba9520077f  kv-v1/worker-token
50208d78350a7a160dec59a82df1499b6ca7da33e54c5eb11c97e342118e68bb  state-v1/nomad.paused
f63e1510ab3dee5bcbda477e6e80a50189a924f54570a3d7944743581d60defa  state-v1/nomad.restart.json
250cb053ecfba7ac16a14f1693ccab32861665c201e999771cb327ffc7c70a75  state-v1/nomad.servers.json
b3ad658dfbb06c35a8a78c390b42927839a7c92f46b3c2b21c108668270f48dd  state-v1/swarm.membership.json
5f5128e2b302741bef2a3a8a871a46122742e96f6df1bd317284940d3cbc526d  state-v1/t.applied.json
";

#[test]
fn the_fixtures_are_unchanged() {
    lab(&[], |lab| {
        let digests = lab.write("digests", DIGESTS);
        lab.sh(&format!("cd '{REPOSITORY}/tests/fixtures'; sha256sum --strict --check {digests}"));
    });
}

#[test]
fn the_records_of_restarts_membership_and_reloads_open() {
    lab(&[], |lab| {
        lab.configure_nomad(&format!("restart = ['true']\n{SWARM}{TEMPLATE}"));
        let records = ["nomad.restart.json", "swarm.membership.json", "t.applied.json"];
        // A file that does not open is named in the log, once its target has started.
        let refused = || {
            lab.write("rejoin.log", "");
            let rejoin = Rejoin::start(lab);
            until("every target to report", || {
                rejoin.get("/health").body.matches(": not_joined").count() == 3
            });
            records.map(|name| lab.read("rejoin.log").contains(name))
        };
        for name in records {
            lab.write(
                &format!("state/{name}"),
                shipped(&format!("tests/fixtures/state-v1/{name}")),
            );
        }
        assert_eq!(refused(), [false; 3]);
        // Damaged copies show that the silence came from reading the files.
        for name in records {
            lab.write(&format!("state/{name}"), "{");
        }
        assert_eq!(refused(), [true; 3]);
    });
}
