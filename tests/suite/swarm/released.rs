//! A fleet in the middle of an upgrade from version 0.1.0.

use super::{BOOTSTRAP, PUBLISH, await_joined, await_managers_word, passing, record};
use crate::lab::docker::{NEEDS, RELEASED};
use crate::lab::rejoin::BINARY;
use crate::lab::{holds_for, lab, until};

#[test]
#[ignore = "needs root: make test-system"]
fn a_released_worker_joins_through_a_current_manager() {
    lab(&[NEEDS, &[RELEASED]].concat(), |lab| {
        let [manager, mut worker] = lab.docker_hosts([1, 2]);
        let _consul = lab.hub_consul("");
        worker.binary = RELEASED;
        let _publisher = manager.rejoin(BOOTSTRAP);
        let rejoin = worker.rejoin("");
        await_managers_word(&rejoin);
        manager.await_ready(&worker);

        let id = worker.id();
        drop(rejoin);
        worker.binary = BINARY;
        await_managers_word(&worker.rejoin(""));
        assert_eq!(worker.id(), id);
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_current_worker_joins_through_a_released_manager_and_mixed_managers_agree() {
    lab(&[NEEDS, &[RELEASED]].concat(), |lab| {
        let [mut manager, worker, second] = lab.docker_hosts([1, 2, 3]);
        let consul = lab.hub_consul("");
        manager.binary = RELEASED;
        manager.init();
        let released = manager.rejoin("publish = true");
        let rejoin = worker.rejoin("");
        await_managers_word(&rejoin);
        manager.await_ready(&worker);

        second.join_as_manager(&manager);
        let current = second.rejoin(PUBLISH);
        until("both to pass", || passing(&consul).len() == 2);
        until("the second to be on record", || {
            record(&consul, &format!("nodes/{}", second.id()))["state"] == "ready"
                && record(&consul, "cluster").to_string().contains(&second.ip)
        });
        [&released, &current].into_iter().for_each(await_joined);
        let keys = || consul.call("GET", "kv/?recurse", "").ok().body;
        let settled = keys();
        holds_for(8, "nothing is written", || keys() == settled);
        await_managers_word(&rejoin);
    });
}
