//! Finds a file that this command can use, and that the daemon's sandbox hides from the daemon.

use std::path::{Path, PathBuf};

use crate::agents::Target;
use crate::system::files::StateDir;

/// It may block.
pub fn hidden_file(target: &Target, state_dir: &StateDir) -> Option<PathBuf> {
    // The kernel shows each process's own view of the file system here, to root.
    let root = PathBuf::from(format!("/proc/{}/root", state_dir.lock_holder()?));
    root.read_dir().ok()?;
    let clients = target.agent.api().into_iter().chain([&target.consul.http]);
    let credentials = clients.flat_map(|client| {
        let identity = client.tls.identity.iter().flat_map(|(cert, key)| [cert, key]);
        client.tls.ca.iter().chain(identity).map(PathBuf::as_path).chain(client.token_file())
    });
    let folder = target.agent.file().and_then(|file| file.path.parent());
    let files = credentials.chain(target.agent.input_files()).chain(folder);
    let is_hidden = |path: &Path| path.strip_prefix("/").is_ok_and(|it| !root.join(it).exists());
    files.filter_map(|path| path.canonicalize().ok()).find(|path| is_hidden(path))
}
