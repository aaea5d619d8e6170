//! The last good list on disk, so that a host can boot and join while Consul is down.

use serde::{Deserialize, Serialize};

use super::ListOrigin;
use crate::model::{ServerSet, StateFormat};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedList {
    pub servers: ServerSet,
    /// The `selection_id` that it belongs to. Release 0.1.0 writes none, and ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
}

impl StateFormat for SavedList {
    const KIND: &str = "servers";
    const VERSION: u64 = 1;
}

/// What an earlier process has left.
#[derive(Debug, Default)]
pub struct Leftovers {
    pub saved: Option<SavedList>,
    /// The servers in the agent's own file, for a kind that can read them back.
    pub written: ServerSet,
    /// The agent's file was changed after the list was last saved.
    pub is_file_newer: bool,
}

impl Leftovers {
    /// The list to start from.
    pub fn initial_list(&self, selection_id: &str) -> (SavedList, ListOrigin) {
        let mut list = self.saved.clone().unwrap_or_default();
        let is_other = list.selection.as_deref().is_some_and(|saved| saved != selection_id);
        let mut origin =
            if self.is_file_newer { ListOrigin::SavedBeforeFile } else { ListOrigin::Saved };
        if !self.written.is_empty() && (self.is_file_newer || list.servers.is_empty()) {
            // A save failed, or never happened. The file has only addresses, so keep any details.
            let known = list.servers.iter().filter(|server| self.written.contains(&server.address));
            let new = self.written.without(&list.servers);
            list.servers = known.chain(new).cloned().collect::<Vec<_>>().into();
            origin = ListOrigin::Saved;
        }
        (list, if is_other { ListOrigin::OtherSelection } else { origin })
    }
}
