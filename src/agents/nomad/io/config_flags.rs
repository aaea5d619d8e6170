//! The running client's `-config` flags. Its API shows only the files that it found through them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::agents::nomad::logic::ClientInfo;
use crate::system::files::{lock_holder, off_thread};
use crate::system::lock;

/// It remembers them for one process, because a read of the kernel's locks delays all other locks.
#[derive(Default)]
pub struct ConfigFlags(Mutex<Option<(u32, Vec<PathBuf>)>>);

impl ConfigFlags {
    pub async fn of(&self, client: &ClientInfo) -> Vec<PathBuf> {
        let (Some(process), Some(folder)) = (client.process, client.state_dir.clone()) else {
            return Vec::new();
        };
        if let Some((_, paths)) = lock(&self.0).as_ref().filter(|(then, _)| *then == process) {
            return paths.clone();
        }
        let paths = off_thread(move || read(&folder).unwrap_or_default()).await;
        *lock(&self.0) = Some((process, paths.clone()));
        paths
    }
}

/// The client keeps its database locked, which gives its process ID.
fn read(state_dir: &Path) -> Option<Vec<PathBuf>> {
    let id = lock_holder(&state_dir.join("state.db"))?;
    Some(parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{id}/cmdline")).ok()?)))
}

fn parse(command_line: &str) -> Vec<PathBuf> {
    let mut words = command_line.split('\0');
    let mut paths = Vec::new();
    while let Some(word) = words.next() {
        let path = match word.trim_start_matches('-').strip_prefix("config") {
            Some("") => words.next(),
            rest => rest.and_then(|it| it.strip_prefix('=')),
        };
        paths.extend(path.map(PathBuf::from));
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_the_flag_is_read() {
        let line = "nomad\0agent\0-config\0/a\0-data-dir\0/b\0--config=/c/\0-config";
        assert_eq!(parse(line), ["/a", "/c"].map(PathBuf::from));
    }
}
