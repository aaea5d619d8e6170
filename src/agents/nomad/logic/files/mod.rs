//! The drop-in, the IP file that it names, and the operator's own files beside it.

pub mod drop_in;
pub mod other_files;
mod sync;

pub use sync::{Files, WantedDropIn, ips};
