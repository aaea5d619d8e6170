//! Registers a manager in Consul, and publishes its swarm's worker token and nodes. With
//! `bootstrap`, it also creates the swarm or joins it.

mod io;
pub mod logic;

use futures_util::future::BoxFuture;
use io::ManagerExecutor;
use logic::{ManagerReconciler, Options};

use super::SwarmSettings;
use crate::agents::target::Context;
use crate::engine::Inspection;

pub fn start(settings: &SwarmSettings, context: Context) -> BoxFuture<'static, Inspection> {
    let executor = ManagerExecutor::new(settings, &context);
    let options = Options {
        token_key: settings.token_key.clone(),
        guarded_keys: executor.guarded_keys.clone(),
        prune_after: settings.prune_after,
        bootstrap_expect: settings.bootstrap.then_some(settings.bootstrap_expect),
        history: executor.local.load_history(),
    };
    let reconciler = ManagerReconciler::new(&context.target, options);
    context.run(reconciler, executor)
}
