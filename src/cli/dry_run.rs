//! What `rejoin once --dry-run` prints: the diffs, the status, and a last line that sums them up.

use std::io::{self, ErrorKind};

use rustix::fs::{Access, access};

use super::{Failure, output};
use crate::engine::{FileChange, Inspection};
use crate::model::text::some_of;
use crate::model::{Reason, Status};

/// With one of these, a real run would leave the old file.
const BLOCKERS: [Reason; 2] = [Reason::CheckFailed, Reason::WriteFailed];

pub fn report(status: &Status, inspections: &[Inspection]) -> Result<(), Failure> {
    let (mut changes, mut failed) = (0, Vec::new());
    for (target, found) in status.targets.iter().zip(inspections) {
        let shown = found.changes.iter().filter(|change| print_diff(change)).count();
        let is_blocked = target.problems.iter().any(|problem| BLOCKERS.contains(&problem.reason));
        if found.is_undecided || is_blocked || shown < found.changes.len() {
            failed.push(&target.name);
        } else {
            changes += shown;
        }
    }
    output::status(status);
    output::say(summary(changes, &failed));
    if failed.is_empty() { output::readiness(status) } else { Err(Failure::NotReady) }
}

fn summary(changes: usize, failed: &[&String]) -> String {
    let files = if changes == 1 { "file" } else { "files" };
    let failure = format!("The dry run failed for {}: see above.", some_of(failed));
    match (changes, failed.is_empty()) {
        (0, true) => "No file would change.".to_owned(),
        (_, true) => format!("{changes} {files} would change."),
        (0, false) => failure,
        (_, false) => format!("{failure} {changes} other {files} would change."),
    }
}

/// False if the old file cannot be read, because a diff would then show every line as new.
fn print_diff(change: &FileChange) -> bool {
    let obstacle = access(change.path(), Access::READ_OK).err().map(io::Error::from);
    let path = change.path().display();
    if let Some(error) = obstacle.filter(|error| error.kind() != ErrorKind::NotFound) {
        output::say(format_args!("Cannot compare with {path}: {error}"));
        return false;
    }
    output::say(format_args!("--- {path}"));
    output::say(format_args!("+++ {path}"));
    let hunks = change.hunks();
    hunks.iter().for_each(output::say);
    if hunks.is_empty() {
        output::say("(only its mode, its owner or a hidden line would change)");
    }
    true
}
