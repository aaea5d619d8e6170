//! Keeps the host's Consul agent joined.
//!
//! Consul runs `retry_join` only at start, so an agent whose servers were all replaced stays out
//! for good. rejoin finds servers without the catalog, and tells the running agent to join one. Only
//! an agent that cannot be told gets them in a drop-in, for its next start.

mod agent_config;
mod config;
mod defaults;
mod io;
mod local_agent;
pub mod logic;

use config::ConsulAgentSettings;
use defaults::Defaults;
use futures_util::future::BoxFuture;
use io::ConsulAgentExecutor;
pub use local_agent::{LocalAgent, read_local_agent};
use logic::{ConsulAgentReconciler, Options};

use super::{Agent, Context, Kind, Sections};
use crate::consul::ConsulSettings;
use crate::engine::{Inspection, Mode};
use crate::system::files::Destination;
use crate::system::http::ClientSettings;

pub const KIND: Kind = Kind {
    name: "consul_agent",
    sections: Sections::One,
    keys: &[config::KEYS],
    read: config::read,
    verify: |_| Ok(()),
};

impl Agent for ConsulAgentSettings {
    fn start(&self, mut context: Context) -> BoxFuture<'static, Inspection> {
        // `port` is the one to join. The list keeps the RPC port, where a server can be questioned.
        let gossip_port = context.target.policy.selector.port.take();
        let executor = ConsulAgentExecutor::new(self, &context);
        let reconciler = ConsulAgentReconciler::new(Options {
            fallback: self.fallback.clone(),
            has_commands: !self.commands.is_empty(),
            gossip_port: gossip_port.or(self.fallback.iter().find_map(|entry| entry.port)),
            written_port: executor.written_port(),
            memory: executor.memory.load(),
            dead_after: self.dead_after,
            closes_connections: self.close_dead_connections,
            is_single_pass: context.mode != Mode::Daemon,
            splay: context.target.splay,
            restarts: executor.restarter.budget,
        });
        context.run(reconciler, executor)
    }

    fn file(&self) -> Option<&Destination> {
        Some(&self.file)
    }

    fn consul(&self) -> Option<&ConsulSettings> {
        Some(&self.consul)
    }

    fn inherits(&self) -> bool {
        true
    }

    fn api(&self) -> Option<&ClientSettings> {
        Some(&self.api)
    }
}
