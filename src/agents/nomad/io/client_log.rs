//! Reads the end of the client's log, from its `log_file` or else from the journal.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::model::time::secs;
use crate::system::command::Command;
use crate::system::files::off_thread;

const MAX_BYTES: u64 = 128 << 10;

pub async fn tail(log_file: Option<PathBuf>) -> String {
    let look =
        move || (log_file.as_deref().and_then(end_of), Path::new("/run/systemd/system").exists());
    let (in_file, has_journal) = off_thread(look).await;
    match in_file {
        Some(text) => text,
        None if has_journal => journal().await.unwrap_or_default(),
        None => String::new(),
    }
}

fn end_of(path: &Path) -> Option<String> {
    let size = path.metadata().ok().filter(|it| it.is_file())?.len();
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(size.saturating_sub(MAX_BYTES))).ok()?;
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

async fn journal() -> Option<String> {
    // Newest first, because only the start of a command's output is kept.
    let arguments =
        ["--unit=nomad", "--boot", "--reverse", "--lines=200", "--output=cat", "--quiet"];
    let command =
        Command { program: "journalctl".into(), arguments: arguments.map(str::to_owned).into() };
    let newest_first = command.output(secs(3)).await?;
    Some(newest_first.lines().rev().collect::<Vec<_>>().join("\n"))
}
