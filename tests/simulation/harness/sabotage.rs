//! What the saboteurs of all kinds share.

use std::mem;

use rejoin::engine::{Describe, Inputs, Plan};

/// Undoes the pause, which no real reconciler can do by mistake.
pub fn ignore_the_pause<A: Describe>(inputs: &mut Inputs, plan: &mut Plan<A>) {
    (inputs.may_act, *plan) = (true, Plan::new(true));
}

/// Changes the actions of a plan. What is added still has to pass the pause.
pub fn tamper<A: Describe>(inputs: Inputs, plan: &mut Plan<A>, change: impl FnOnce(&mut Vec<A>)) {
    let mut actions = mem::replace(plan, Plan::new(inputs.may_act)).into_actions();
    change(&mut actions);
    plan.extend(actions);
}
