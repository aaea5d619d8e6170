//! Joins Docker Swarm workers, and on managers publishes what they need for that.
//!
//! Docker calls a worker `active` with its managers dead, its swarm re-created and itself removed.
//! Only a manager knows, so managers publish a record for each node.

mod config;
mod io;
pub mod logic;

pub use config::SwarmSettings;
use futures_util::future::BoxFuture;
use io::SwarmExecutor;
use logic::{ManagerOptions, Options, SwarmReconciler};

use super::{Agent, Context, Kind, Sections};
use crate::engine::{Inspection, Mode, SecretSource};
use crate::model::ClusterNode;

pub const KIND: Kind = Kind {
    name: "swarm",
    sections: Sections::One,
    keys: &[config::KEYS],
    read: config::read,
    verify: |_| Ok(()),
};

impl Agent for SwarmSettings {
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection> {
        let executor = SwarmExecutor::new(self, &context);
        let may_leave = self.allow_leave && !matches!(context.mode, Mode::Once { .. });
        let options = Options {
            worker_token: match &self.token_file {
                Some(path) => SecretSource::File(path.clone()),
                None => SecretSource::Key(self.token_key.clone()),
            },
            manager: self.publish.then(|| ManagerOptions {
                token_key: self.token_key.clone(),
                guarded_keys: executor.guarded_keys.clone(),
                prune_after: self.prune_after,
                bootstrap_expect: self.bootstrap.then_some(self.bootstrap_expect),
            }),
            dead_after: self.dead_after,
            leaves: executor.leaves.load(may_leave.then_some(self.leave_min_interval)),
            restarts: executor.restarter.budget,
            history: executor.load_history(),
        };
        let reconciler = SwarmReconciler::new(&context.target, options);
        context.run(reconciler, executor)
    }

    fn cluster_nodes(&self) -> Option<BoxFuture<'static, Result<Vec<ClusterNode>, String>>> {
        Some(Box::pin(io::Docker::new(self.socket.clone()).cluster_nodes()))
    }
}
