//! Through each fault the file stays whole, the process stays up, the reason is right, and
//! recovery needs no hand.

mod commands;
mod consul_bad;
mod consul_down;
mod current_consul;
mod disk;
mod files;
mod hangs;
mod host;
mod neighbours;
mod ranks;
mod remote;
mod rig;
mod secrets;
mod size;
mod stale_state;
mod templates;
