//! Files that are whole or untouched.

mod atomic;
mod backup;
mod boot_time;
mod lock_holder;
mod managed;
mod pause;
mod read;
mod removals;
mod rotating;
mod stamp;
mod state_dir;
mod state_file;
mod state_thread;

pub use atomic::{Attributes, StagedFile, WriteError};
pub use backup::Backup;
pub use boot_time::BootTime;
pub use lock_holder::lock_holder;
pub use managed::{Destination, ManagedFile, real_path};
pub use pause::{ChangeGuard, PauseFiles};
pub use read::{decode, read_bytes, read_text};
pub use removals::Removals;
pub use rotating::{Rotating, RotatingByFiles};
pub use stamp::Stamp;
pub use state_dir::{Lock, LockError, StateDir};
pub use state_file::StateFile;
pub use state_thread::{on_state_thread, write_state};

/// Runs file work on a thread of its own, so that a slow disk delays nothing else.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
