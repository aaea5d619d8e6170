//! Through each fault the file stays whole, the process stays up, the reason is right, and
//! recovery needs no hand.

mod consul_bad;
mod consul_down;
mod disk;
mod host;
