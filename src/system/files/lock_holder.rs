//! Which process has locked a file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The ID of the process that holds the file's exclusive `flock`.
pub fn lock_holder(path: &Path) -> Option<u32> {
    let inode = format!(":{}", path.metadata().ok()?.ino());
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, "WRITE", process, file, ..] if file.ends_with(&inode) => {
            process.parse().ok()
        }
        _ => None,
    };
    fs::read_to_string("/proc/locks").ok()?.lines().find_map(holder)
}
