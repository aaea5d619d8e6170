//! What the operating system offers: HTTP, TLS, files, commands and sockets.

pub mod capabilities;
pub mod command;
pub mod files;
pub mod http;
pub mod pid_file;
pub mod sockets;
pub mod tcp;
pub mod timer;
pub mod tls;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Ours guard single assignments, so a poisoned one still holds a whole value.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
