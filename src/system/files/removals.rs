//! Notices that something keeps removing an agent's file, as a tool that purges a config folder does.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::model::time::secs;
use crate::model::{Warning, WarningReason};
use crate::system::lock;

/// A removal is forgotten after this long. It covers a tool that runs every 30 or 60 minutes.
const QUIET_TIME: Duration = secs(2 * 60 * 60);

/// The removals of one target's file. Clones share them, so a target that restarts misses none.
#[derive(Clone, Debug, Default)]
pub struct Removals(Arc<Mutex<History>>);

#[derive(Debug, Default)]
struct History {
    /// The file, if it existed when we last looked or wrote.
    present: Option<PathBuf>,
    last: Option<LastRemoval>,
}

#[derive(Debug)]
struct LastRemoval {
    path: PathBuf,
    at: Instant,
    is_repeat: bool,
}

impl LastRemoval {
    /// The path differs after the config has named another file.
    fn is_recent(&self, path: &Path, now: Instant) -> bool {
        self.path == path && now < self.at + QUIET_TIME
    }
}

impl Removals {
    pub(super) fn note_present(&self, path: &Path) {
        lock(&self.0).present = Some(path.to_owned());
    }

    pub(super) fn note_missing(&self, path: &Path, now: Instant) {
        let mut history = lock(&self.0);
        if let Some(path) = history.present.take().filter(|present| present == path) {
            let is_repeat = history.last.as_ref().is_some_and(|last| last.is_recent(&path, now));
            history.last = Some(LastRemoval { path, at: now, is_repeat });
        }
    }

    pub fn warning(&self, path: &Path, now: Instant) -> Option<Warning> {
        lock(&self.0).last.as_ref().filter(|last| last.is_repeat && last.is_recent(path, now))?;
        let path = path.display();
        let message = format!("another program keeps removing {path}");
        Some(Warning::new(WarningReason::FileKeepsVanishing, message).hint(format!(
            "Exclude the file from the tool that purges its folder, which may also restart the \
             agent on each run. In Puppet, declare file {{ '{path}': }} or set \
             purge_config_dir => false."
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remove(removals: &Removals, path: &Path, now: Instant) {
        removals.note_present(path);
        removals.note_missing(path, now);
    }

    /// Whether there is a warning at minute `now`, after removals at these minutes.
    fn warns(removed_at: &[u64], now: u64) -> bool {
        let (removals, start, path) = (Removals::default(), Instant::now(), Path::new("/a"));
        removed_at.iter().for_each(|minute| remove(&removals, path, start + secs(60 * minute)));
        removals.warning(path, start + secs(60 * now)).is_some()
    }

    #[test]
    fn it_warns_from_the_second_removal_until_two_quiet_hours_have_passed() {
        assert!(!warns(&[], 0));
        assert!(!warns(&[0], 1));
        assert!(warns(&[0, 30], 30));
        assert!(warns(&[0, 60, 120, 180], 299));
        assert!(!warns(&[0, 60, 120, 180], 300));
        assert!(!warns(&[0, 30, 150], 151));
    }

    #[test]
    fn removals_of_an_earlier_path_do_not_count() {
        let (removals, now) = (Removals::default(), Instant::now());
        let (old, new) = (Path::new("/old"), Path::new("/new"));
        remove(&removals, old, now);
        remove(&removals, old, now);
        removals.note_present(old);
        removals.note_missing(new, now);
        assert_eq!(removals.warning(new, now), None);
        remove(&removals, new, now);
        assert_eq!(removals.warning(new, now), None);
    }
}
