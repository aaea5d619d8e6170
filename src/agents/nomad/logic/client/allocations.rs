//! Notices that the cluster has gone back in time under a running client.
//!
//! The client ignores each list of allocations whose index is not above the last one that it saw.
//! After its cluster was rebuilt or restored, it is `ready` and starts no new work until it is
//! restarted. Nothing shows the client's own index, so this follows the cluster's.

use serde::{Deserialize, Serialize};

use super::ClientInfo;
use crate::agents::nomad::logic::ClusterId;
use crate::model::{Problem, Reason};

/// It is saved, because the operator may reload rejoin in order to set `restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewind {
    /// The process of the client that it happened to.
    process: Option<u32>,
    lasts: Lasts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Lasts {
    /// The index fell. Ends when it is back at this height.
    UntilIndex(u64),
    /// The cluster is a new one, and the client holds this many allocations of the old one, whose
    /// index we had not read yet. Ends when that number changes, because it has then taken a list.
    WhileHolding(u32),
}

#[derive(Debug, Default)]
pub struct AllocationIndex {
    process: Option<u32>,
    /// The highest index, and the cluster, that this process of the client has been seen with.
    highest: u64,
    cluster: Option<ClusterId>,
    pub rewind: Option<Rewind>,
}

impl AllocationIndex {
    pub fn new(saved: Option<Rewind>) -> Self {
        let rewind = saved.filter(|it| it.process.is_some());
        let highest = match rewind {
            Some(Rewind { lasts: Lasts::UntilIndex(index), .. }) => index,
            _ => 0,
        };
        Self { process: rewind.and_then(|it| it.process), highest, cluster: None, rewind }
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    /// Where its process cannot be told, a lost connection counts as a restart.
    pub fn client_reconnected(&mut self) {
        if self.process.is_none() {
            *self = Self::default();
        }
    }

    /// Says whether the client is a new process, for which the index must be read afresh.
    pub fn client_was_read(&mut self, client: &ClientInfo) -> bool {
        let is_new = client.process != self.process;
        if is_new {
            *self = Self { process: client.process, ..Self::default() };
        }
        self.rewind.take_if(
            |it| matches!(it.lasts, Lasts::WhileHolding(count) if count != client.allocations),
        );
        is_new
    }

    /// `index` is from the leader if it is below the highest.
    pub fn index_was_read(&mut self, index: u64) {
        if index < self.highest {
            self.rewind =
                Some(Rewind { process: self.process, lasts: Lasts::UntilIndex(self.highest) });
        } else {
            self.highest = index;
            self.rewind.take_if(|it| matches!(it.lasts, Lasts::UntilIndex(_)));
        }
    }

    /// `cluster` is the one that the client heartbeats to.
    pub fn cluster_was_found(&mut self, cluster: &ClusterId, client: &ClientInfo) {
        let before = self.cluster.replace(cluster.clone());
        let is_rebuilt = before.is_some_and(|old| old.is_surely_not(cluster));
        if is_rebuilt && client.allocations > 0 && self.rewind.is_none() {
            let lasts = Lasts::WhileHolding(client.allocations);
            self.rewind = Some(Rewind { process: self.process, lasts });
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        let message = "the cluster was rebuilt or restored to an older state, so this client may \
                       start no new work until it is restarted";
        self.rewind.map(|_| Problem::new(Reason::RestartNeeded, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(process: u32, allocations: u32) -> ClientInfo {
        ClientInfo { process: Some(process), allocations, ..ClientInfo::default() }
    }

    #[test]
    fn a_fall_lasts_through_a_restart_of_rejoin_until_the_index_is_back_or_the_client_restarts() {
        let cures: [fn(&mut AllocationIndex); 2] =
            [|it| it.index_was_read(50), |it| assert!(it.client_was_read(&client(2, 0)))];
        for cure in cures {
            let mut index = AllocationIndex::default();
            index.client_was_read(&client(1, 0));
            [50, 49].into_iter().for_each(|seen| index.index_was_read(seen));
            let mut index = AllocationIndex::new(index.rewind);
            index.client_reconnected();
            index.client_was_read(&client(1, 0));
            index.index_was_read(49);
            assert!(index.problem().is_some());
            cure(&mut index);
            assert_eq!(index.problem(), None);
        }
    }

    #[test]
    fn a_new_cluster_counts_only_if_it_is_certain_and_the_client_holds_old_work() {
        for (keys, allocations, is_rewound) in
            [(&["b"][..], 1, true), (&["b"], 0, false), (&["a"], 1, false), (&[], 1, false)]
        {
            let cluster =
                |keys: &[&str]| ClusterId::new(keys.iter().map(|it| it.to_string()).collect(), []);
            let mut index = AllocationIndex::default();
            index.cluster_was_found(&cluster(&["a"]), &client(1, allocations));
            index.cluster_was_found(&cluster(keys), &client(1, allocations));
            assert_eq!(index.problem().is_some(), is_rewound, "{keys:?}");
        }
    }
}
