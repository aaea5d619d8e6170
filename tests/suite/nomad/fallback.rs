//! A client whose servers move while Consul cannot say where to.

use crate::lab::fleet::Fleet;
use crate::lab::rejoin::Rejoin;
use crate::lab::{holds_for, until};

slowly_on_fleets!(a_name_is_resolved_afresh_and_pushed: plain, locked);
fn a_name_is_resolved_afresh_and_pushed(fleet: &Fleet) {
    let lab = fleet.lab;
    lab.sh("echo '127.0.0.2 nomad.test' > hosts; mount --bind hosts /etc/hosts");
    let mut servers = fleet.servers(&["127.0.0.2"], "");
    let host = fleet.joined_host();
    drop(host.rejoin);
    // Only rejoin's own copy of the address is wrong, so that Nomad's services stay registered.
    let config = lab.read("rejoin.toml");
    let fallback = "fallback = ['provider=none', 'missing.test', 'nomad.test']";
    lab.write("rejoin.toml", format!("{config}\n{fallback}\n[consul]\naddress = '127.0.0.1:1'"));
    let rejoin = Rejoin::start(lab);
    until("rejoin to see the join", || rejoin.get("/ready").code == 200);

    servers.move_to("127.0.0.3");
    rejoin.await_problem("heartbeat_stale", "");
    holds_for(2, "the old address helps nobody", || rejoin.has("servers_unreachable"));
    lab.sh("printf '127.0.0.8 nomad.test\\n127.0.0.3 nomad.test\\n' > hosts");
    until("the client to heartbeat", || rejoin.get("/ready").code == 200);
    assert!(lab.read("rejoin.log").contains("pushed servers to the stranded client"));
    assert!(!lab.read("nomad.d/00-rejoin.hcl").contains("127.0.0.3"));
}
