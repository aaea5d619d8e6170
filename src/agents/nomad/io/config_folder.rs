//! Reads the files that Nomad loads beside the drop-in.

use std::fs;
use std::path::{Path, PathBuf};

use crate::agents::nomad::logic::drop_in::Syntax;
use crate::agents::nomad::logic::other_files::OtherFiles;
use crate::system::files::read_bytes;

const MAX_BYTES: u64 = 4 << 20;

pub fn other_files(drop_in: &Path) -> OtherFiles {
    let entries = drop_in.parent().and_then(|folder| fs::read_dir(folder).ok());
    let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    let mut loaded: Vec<_> = paths
        .filter(|path| path != drop_in && Syntax::of(path).is_some() && path.is_file())
        .collect();
    loaded.sort();
    let with_text = |path: PathBuf| {
        let bytes = read_bytes(&path, MAX_BYTES).ok();
        (path, bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    };
    OtherFiles::of(drop_in, loaded.into_iter().map(with_text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "client { server_join { retry_join = [\"a\"] } }";

    #[test]
    fn a_lone_retry_max_is_not_set_off_and_our_own_old_file_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let beside = |text: &str| {
            fs::write(folder.path().join("00-other.hcl"), text).unwrap();
            other_files(&folder.path().join("10-rejoin.hcl")).would_be_displaced
        };
        assert!(beside("client { server_join { retry_max = 3 } }"));
        assert!(!beside("client { server_join { retry_max = 0 } }"));
        assert!(!beside(&LIST.replace("\"a\"", "\"exec=/bin/cat /s/nomad.ips\"")));
    }

    #[test]
    fn the_last_list_is_the_one_in_force() {
        let folder = tempfile::tempdir().unwrap();
        let ours = folder.path().join("00-rejoin.hcl");
        let after_adding = |name: &str| {
            fs::write(folder.path().join(name), LIST).unwrap();
            other_files(&ours)
        };
        assert_eq!(after_adding("00-rejoin.hcl"), OtherFiles::default());
        assert_eq!(after_adding("old.hcl.bak"), OtherFiles::default());
        assert!(after_adding("00-base.hcl").would_be_displaced);
        let found = after_adding("nomad.hcl");
        assert!(found.mention_retries && !found.would_be_displaced);
        assert!(found.own_list_in.unwrap().ends_with("nomad.hcl"));
    }
}
