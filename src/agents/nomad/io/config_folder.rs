//! Reads what the files that Nomad loads beside the drop-in say about joining. Nothing else polls
//! them.

use std::path::{Path, PathBuf};

use crate::agents::nomad::agent_config::{File, Reader};
use crate::agents::nomad::defaults::Defaults;
use crate::agents::nomad::logic::RPC_PORT;
use crate::agents::nomad::logic::files::drop_in;
use crate::agents::nomad::logic::files::other_files::{List, OtherFile, OtherFiles, Role};
use crate::config::value_of;

pub struct ConfigFolder {
    drop_in: PathBuf,
    /// The files that `agent_config` names.
    named: Defaults,
    /// Even with no `agent_config`, the drop-in must not displace a list beside it.
    beside: Reader,
}

impl ConfigFolder {
    pub fn new(drop_in: &Path, defaults: &Defaults) -> Self {
        let folder = drop_in.parent().map(Path::to_owned);
        Self {
            drop_in: drop_in.to_owned(),
            named: defaults.clone(),
            beside: Reader::new(folder.into_iter().collect(), drop_in.to_owned()),
        }
    }

    /// Also gives the defaults that the files hold now. It may block.
    pub fn read(&self) -> (OtherFiles, Defaults) {
        let defaults = self.named.read_again();
        (self.other_files(&defaults), defaults)
    }

    fn other_files(&self, defaults: &Defaults) -> OtherFiles {
        let named = (!defaults.is_off()).then(|| defaults.snapshot.clone());
        let with_ours = named.clone().filter(|named| named.drop_in_place.is_some());
        let snapshot = with_ours.unwrap_or_else(|| self.beside.read());
        let place = snapshot.drop_in_place.unwrap_or_default();
        let files = snapshot.files.iter().enumerate().map(|(at, file)| describe(file, at < place));
        let found = OtherFiles::of(&self.drop_in, &files.collect::<Vec<_>>());
        let Some(named) = named else { return found };
        // A file that we cannot read may enable the client.
        let is_whole = named.unreadable().next().is_none();
        let role = match named.drop_in_place {
            _ if is_whole && named.merged.is_server && !named.merged.is_client => Role::OnlyAServer,
            None if is_whole => Role::ClientWithoutDropIn,
            _ => Role::Client,
        };
        let rpc_port = value_of(&named.merged.rpc_port);
        let has_other_rpc_port = rpc_port.is_some_and(|port| port != i64::from(RPC_PORT.get()));
        let needs_no_drop_in = role == Role::OnlyAServer && !self.drop_in.exists();
        OtherFiles { role, needs_no_drop_in, has_other_rpc_port, ..found }
    }
}

fn describe(file: &File, loads_before_ours: bool) -> OtherFile {
    let list = match file.config.as_ref().map(|config| &config.retry_join) {
        Err(_) => List::Unknown,
        Ok(None) => List::Absent,
        Ok(Some(list)) if list.value.iter().any(|it| drop_in::is_our_entry(it.expose())) => {
            List::OnceOurs
        }
        Ok(Some(_)) => List::Operators,
    };
    let retry_max = file.config.as_ref().ok().and_then(|config| value_of(&config.retry_max));
    OtherFile {
        path: file.path.clone(),
        loads_before_ours,
        list,
        retry_max: retry_max.unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const LIST: &str = "client { server_join { retry_join = [\"a\"] } }";

    fn beside(files: &[(&str, &str)]) -> OtherFiles {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let ours = folder.path().join("10-rejoin.hcl");
        let defaults = Defaults::read(vec![folder.path().into()], ours.clone());
        ConfigFolder::new(&ours, &defaults).read().0
    }

    #[test]
    fn a_lone_retry_max_is_not_set_off_and_our_own_earlier_file_does_not_count() {
        let displaces = |text: &str| beside(&[("00-other.hcl", text)]).would_be_displaced;
        assert!(displaces("client { server_join { retry_max = 3 } }"));
        assert!(!displaces("client { server_join { retry_max = 0 } }"));
        assert!(!displaces(&LIST.replace("\"a\"", "\"exec=/bin/cat /s/nomad.ips\"")));
    }

    #[test]
    fn the_last_list_is_the_one_in_force() {
        assert_eq!(beside(&[("10-rejoin.hcl", LIST), ("old.hcl.bak", LIST)]).own_list_in, None);
        assert!(beside(&[("00-base.hcl", LIST)]).would_be_displaced);
        let found = beside(&[("00-base.hcl", LIST), ("nomad.hcl", LIST)]);
        assert!(found.may_set_retries && !found.would_be_displaced);
        assert!(found.own_list_in.unwrap().ends_with("nomad.hcl"));
    }

    #[test]
    fn a_file_that_cannot_be_read_may_say_anything() {
        let server = ("server.hcl", "server { enabled = true }");
        assert_eq!(beside(&[server]).role, Role::OnlyAServer);
        let found = beside(&[server, ("more.hcl", "client {")]);
        assert!(found.role == Role::Client && found.may_set_retries);
    }
}
