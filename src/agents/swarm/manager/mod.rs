//! Registers a manager in Consul, and publishes its swarm's worker token and nodes.

mod io;
pub mod logic;

use futures_util::future::BoxFuture;
use io::ManagerExecutor;
use logic::ManagerReconciler;

use super::SwarmSettings;
use crate::agents::target::Context;
use crate::engine::Inspection;

pub fn start(settings: &SwarmSettings, context: Context) -> BoxFuture<'static, Inspection> {
    let executor = ManagerExecutor::new(settings, &context);
    let reconciler =
        ManagerReconciler::new(&context.target, &settings.token_key, executor.local.load_history());
    context.run(reconciler, executor)
}
