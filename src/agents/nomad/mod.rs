//! Keeps a Nomad client joined.
//!
//! Nomad reads its join file only at start, a push alone leaves it asleep in its backoff, and its
//! health endpoint says OK with every server dead. So rejoin writes the file for the next start,
//! pushes and wakes for this one, and believes only heartbeats.

pub mod agent_config;
mod config;
mod defaults;
mod io;
pub mod logic;

pub use config::{NomadSettings, read_defaults};
pub use defaults::{Defaults, Freshness};
use futures_util::future::BoxFuture;
use io::NomadExecutor;
use logic::{Closing, NomadReconciler, Options};

use super::{Agent, Context, Kind, Sections};
use crate::config::credentials;
use crate::consul::ConsulSettings;
use crate::engine::{Inspection, Mode};
use crate::model::ClusterNode;
use crate::system::files::Destination;
use crate::system::http::ClientSettings;
use crate::system::sockets;

pub const KIND: Kind = Kind {
    name: "nomad",
    sections: Sections::One,
    keys: &[config::KEYS, credentials::KEYS],
    read: config::read,
    verify: |_| Ok(()),
};

impl Agent for NomadSettings {
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection> {
        let executor = NomadExecutor::new(self, &context);
        let is_daemon = context.mode == Mode::Daemon;
        let reconciler = NomadReconciler::new(Options {
            splay: context.target.splay,
            restarts: executor.restarter.budget,
            closing: closing(self.close_dead_connections),
            fallback: self.fallback_servers(),
            acls: self.acls(context.mode),
            is_single_pass: !is_daemon,
            is_observe_only: context.target.observe_only,
            client: self.agent.client.clone(),
            selection: context.target.policy.selection_id(),
            record: executor.record.load(),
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
        !self.defaults.is_off()
    }

    fn cluster_nodes(&self) -> Option<BoxFuture<'static, Result<Vec<ClusterNode>, String>>> {
        Some(Box::pin(io::list_nodes(self.api.clone())))
    }

    fn api(&self) -> Option<&ClientSettings> {
        Some(&self.api)
    }
}

fn closing(is_wanted: bool) -> Closing {
    match is_wanted.then(sockets::can_close) {
        None => Closing::TurnedOff,
        Some(Ok(())) => Closing::Possible,
        Some(Err(why)) => Closing::Impossible(why.to_string()),
    }
}
