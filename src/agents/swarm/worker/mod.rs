//! Joins a worker to the published swarm, and, if the operator allows it, leaves a dead one.

mod io;
pub mod logic;

use futures_util::future::BoxFuture;
use io::WorkerExecutor;
use logic::WorkerReconciler;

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
    let leaves = executor.leaves.load(may_leave.then_some(settings.leave_min_interval));
    let reconciler =
        WorkerReconciler::new(&context.target, token, leaves, executor.local.load_history());
    context.run(reconciler, executor)
}
