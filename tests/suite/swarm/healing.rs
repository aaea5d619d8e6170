//! Managers are replaced, and a worker that missed it is repaired in place.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::{BOOTSTRAP, LEAVE, await_hint, await_joined, await_managers_word, owner};
use crate::lab::docker::NEEDS;
use crate::lab::{holds_for, lab, until};

/// The test is dockerd's supervisor, so this asks it for the restart and waits.
const RESTART: &str =
    "restart = ['sh', '-c', 'touch restart; while [ -e restart ]; do sleep 0.1; done']";

#[test]
#[ignore = "needs root: make test-system"]
fn a_drained_worker_that_was_off_while_all_managers_were_replaced_keeps_its_id() {
    lab(NEEDS, |lab| {
        let [first, second, third, mut worker] = lab.docker_hosts([1, 2, 3, 9]);
        let consul = lab.hub_consul("");
        first.init();
        let cluster = first.cluster();
        let mut managers = VecDeque::from([first, second, third].map(|host| {
            let rejoin = host.rejoin(BOOTSTRAP);
            await_joined(&rejoin);
            (host, rejoin)
        }));
        await_managers_word(&worker.rejoin(""));
        let id = worker.id();
        managers[0].0.update(&format!("/nodes/{id}"), "", |spec| {
            spec["Availability"] = "drain".into();
            spec["Labels"] = json!({"rack": "7"});
        });
        worker.stop_docker();

        for number in 4..=6 {
            let (old, its_rejoin) = managers.pop_front().unwrap();
            let old_id = old.id();
            old.vanish();
            drop((old, its_rejoin));
            for (_, rejoin) in &managers {
                until("the warning", || {
                    rejoin.warning("manager_unreachable").is_some_and(|text| text.contains(&old_id))
                });
            }
            let (survivor, rejoin) = &managers[0];
            let path = format!("/nodes/{old_id}");
            survivor.update(&path, "", |spec| spec["Role"] = "worker".into());
            until("the removal", || {
                survivor.api("DELETE", &format!("{path}?force=true"), &json!(null)).is_null()
            });
            until("the warning to end", || rejoin.warning("manager_unreachable").is_none());

            let new = lab.docker_host(number);
            let rejoin = new.rejoin(BOOTSTRAP);
            await_joined(&rejoin);
            assert_eq!(new.cluster(), cluster);
            managers.push_back((new, rejoin));
        }
        assert_eq!(owner(&consul), cluster);

        // Its first join was slow, and through a name that is gone. Docker reads that at its next start.
        let file = "h9/data/swarm/docker-state.json";
        let mut start: Value = serde_json::from_str(&lab.read(file)).unwrap();
        worker.start_docker();
        (start["RemoteAddr"], start["JoinInProgress"]) = ("gone.invalid:2377".into(), true.into());
        lab.write(file, start.to_string());
        let rejoin = worker.rejoin("");
        await_hint(&rejoin, "state.json");
        holds_for(5, "Docker alone stays stranded", || worker.state() == "pending");
        drop(rejoin);

        // A repair is preferred to the leave that this allows.
        let rejoin = worker.rejoin(&format!("{LEAVE}\n{RESTART}"));
        until("the restart", || lab.exists("h9/restart"));
        worker.restart_docker();
        lab.remove("h9/restart");
        await_managers_word(&rejoin);
        assert_eq!(worker.id(), id);
        let node = managers[0].0.node(&id);
        assert_eq!(node["Status"]["State"], "ready");
        assert_eq!(node["Spec"]["Availability"], "drain");
        assert_eq!(node["Spec"]["Labels"]["rack"], "7");
        assert_eq!(rejoin.metric("rejoin_restarts_total"), 1.0);
    });
}
