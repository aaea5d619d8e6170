//! The I/O that workers and managers have in common.

mod activation;
mod docker;
mod docker_replies;
mod handshake;
mod identity;
mod local_node;

pub use local_node::LocalNode;
