//! What a host gets from the package: the unit, each format, and rejoin's side of systemd.

mod completions;
mod credentials;
mod dead_server;
pub mod dist;
mod files;
mod from_released;
mod guest;
mod host;
mod installed;
mod notify;
mod recipes;
mod rpm;
mod tarball;
