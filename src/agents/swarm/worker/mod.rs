//! Joins a worker to the published swarm. If the operator allows it, it also repairs a node that is
//! stuck, or has it leave a dead swarm.

mod io;
pub mod logic;
mod start_files;

use futures_util::future::BoxFuture;
use io::WorkerExecutor;
use logic::{Options, WorkerReconciler};

use super::SwarmSettings;
use crate::agents::target::Context;
use crate::engine::{Inspection, Mode, SecretSource};

pub fn start(settings: &SwarmSettings, context: Context) -> BoxFuture<'static, Inspection> {
    let executor = WorkerExecutor::new(settings, &context);
    let may_leave = settings.allow_leave && !matches!(context.mode, Mode::Once { .. });
    let token = match &settings.token_file {
        Some(path) => SecretSource::File(path.clone()),
        None => SecretSource::Key(settings.token_key.clone()),
    };
    let options = Options {
        token,
        dead_after: settings.dead_after,
        leaves: executor.leaves.load(may_leave.then_some(settings.leave_min_interval)),
        restarts: executor.restarter.budget,
        history: executor.local.load_history(),
    };
    let reconciler = WorkerReconciler::new(&context.target, options);
    context.run(reconciler, executor)
}
