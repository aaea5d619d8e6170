//! What a host gets from the package: the unit, the `.deb`, and rejoin's side of systemd.

mod completions;
mod credentials;
mod dead_server;
mod files;
mod guest;
mod installed;
mod notify;
mod recipes;
