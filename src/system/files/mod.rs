//! Files that are whole or untouched.

mod atomic;
mod boot_time;
mod managed;
mod read;
mod state_dir;
mod state_file;

pub use atomic::{Attributes, StagedFile, WriteError};
pub use boot_time::BootTime;
pub use managed::{Destination, ManagedFile};
pub use read::{decode, read_bytes, read_text};
pub use state_dir::{Lock, LockError, StateDir};
pub use state_file::StateFile;

/// Runs file work off the main thread, so that a slow disk delays nothing else.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
