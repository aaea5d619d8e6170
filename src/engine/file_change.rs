//! A file as it is and as it would be, both safe to print.
//!
//! `file` may name the operator's own config by mistake, and anybody may add a line to ours. So a
//! line of the old file is shown only if rejoin wrote that very file, or would write the line too.
//! The fields are private, so that no kind of agent can forget this.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::model::text::sha256_hex;
use crate::system::files::ManagedFile;

#[derive(Debug)]
pub struct FileChange {
    path: PathBuf,
    before: String,
    after: String,
}

impl FileChange {
    /// `recorded` is the digest of the last write, if the target keeps one. `may_be_secret` judges
    /// the lines that rejoin itself writes, or once wrote. It may block.
    pub fn new(
        file: &ManagedFile,
        after: &str,
        recorded: Option<&str>,
        may_be_secret: impl Fn(&str) -> bool,
    ) -> Self {
        let before = file.text();
        let is_ours =
            file.was_written_with(&before) || recorded == Some(&sha256_hex(before.as_bytes()));
        let wanted: HashSet<&str> = after.lines().map(str::trim).collect();
        let is_foreign = |line: &str| !is_ours && !wanted.contains(line.trim());
        Self {
            path: file.path().to_owned(),
            before: masked(&before, after, "old", |line| is_foreign(line) || may_be_secret(line)),
            after: masked(after, &before, "new", &may_be_secret),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The hunks of a unified diff. There are none if no line changes.
    pub fn hunks(&self) -> Vec<String> {
        let patch = diffy::create_patch(&self.before, &self.after).to_string();
        // Its first two lines name the files in its own way. `lines` would hide a carriage return.
        patch.split_terminator('\n').skip(2).map(str::to_owned).collect()
    }
}

/// A hidden line that `other` lacks gets the `label`, so that the diff still shows a change there.
fn masked(text: &str, other: &str, label: &str, is_hidden: impl Fn(&str) -> bool) -> String {
    let shared: HashSet<&str> = other.lines().collect();
    let mask = |whole: &str| {
        let (line, ending) = whole.split_at(whole.trim_end_matches(['\r', '\n']).len());
        match (is_hidden(line), shared.contains(line)) {
            (false, _) => whole.to_owned(),
            (true, true) => format!("[hidden]{ending}"),
            (true, false) => format!("[hidden: {label} line]{ending}"),
        }
    };
    text.split_inclusive('\n').map(mask).collect()
}
