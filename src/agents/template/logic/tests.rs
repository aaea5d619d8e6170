//! The reconciler's rules on simulated time.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use super::values::redact;
use super::*;
use crate::engine::{Inputs, Plan, Reconciler, ServerView, StateFileStatus};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Problem, Reason, Secret, ServerSet};

fn plan(reconciler: &mut TemplateReconciler, inputs: Inputs, clock: &mut Clock) -> Vec<Action> {
    let mut plan = Plan::new(true);
    reconciler.plan(inputs, &mut plan, clock);
    plan.into_actions()
}

#[test]
fn a_commands_output_loses_every_word_of_a_value() {
    let secrets = [Secret::new("first\"second third"), Secret::new("e")];
    assert_eq!(redact("bad \"second\" in x", secrets.iter()), "bad \"[redacted]\" in x");
}

/// The times, in tenths of a second, at which reloads start in the first minute. The list changes
/// at each of `changes`. A reload takes one second, and the first `failures` fail.
fn reloads(options: Options, changes: &[u64], mut failures: usize, seed: u64) -> Vec<u64> {
    let mut reconciler = TemplateReconciler::new(options, None, BTreeMap::new());
    let (start, mut rng, mut starts) = (Instant::now(), fastrand::Rng::with_seed(seed), Vec::new());
    let (mut staged, mut on_disk) = (None, None);
    for tick in 0..600 {
        let clock = &mut Clock::new(start + millis(100 * tick), &mut rng);
        let version = changes.iter().filter(|at| **at <= tick).count();
        let servers: ServerSet = [format!("a:{version}").parse().unwrap()].into_iter().collect();
        let view = &ServerView { servers, ..ServerView::default() };
        if starts.last().is_some_and(|last| last + 10 == tick) {
            let outcome =
                if failures > 0 { Err(Problem::new(Reason::ReloadFailed, "no")) } else { Ok(()) };
            failures = failures.saturating_sub(1);
            reconciler.observe(Event::Reloaded(outcome), clock);
        }
        // File work takes no time.
        let inputs = Inputs { view, may_act: true, state_file: StateFileStatus::Present };
        let mut actions = plan(&mut reconciler, inputs, clock);
        while let Some(action) = actions.pop() {
            let event = match action {
                Action::Install(action) => Event::Install(match action {
                    InstallAction::Render(input) => {
                        let lists = ListDigests::of(&input.facts);
                        InstallEvent::Rendered(Ok(Rendered::new(version.to_string(), lists, input)))
                    }
                    InstallAction::Stage(contents) => {
                        staged = Some(FileState {
                            sha256: contents.sha256.clone(),
                            modified: SystemTime::UNIX_EPOCH,
                        });
                        InstallEvent::Staged(Ok(match on_disk.clone() {
                            Some(found) if staged == on_disk => Staged::NotNeeded(found),
                            found => Staged::Over(found),
                        }))
                    }
                    InstallAction::Replace => {
                        on_disk = staged.take();
                        InstallEvent::Replaced(Ok(()))
                    }
                    InstallAction::ReadFile => InstallEvent::FileRead(on_disk.clone()),
                    InstallAction::Check(_) => unreachable!(),
                }),
                Action::SaveRecord(_) => Event::RecordSaved(Ok(())),
                _ => {
                    starts.push(tick);
                    continue;
                }
            };
            reconciler.observe(event, clock);
            actions.extend(plan(&mut reconciler, inputs, clock));
        }
    }
    starts
}

fn reloading(min_interval: u64, splay: u64) -> Options {
    let (reload_min_interval, splay) = (secs(min_interval), secs(splay));
    Options { has_reload: true, reload_min_interval, splay, ..Options::default() }
}

#[test]
fn a_change_reloads_at_once_and_changes_during_a_reload_cause_one_more() {
    assert_eq!(reloads(reloading(2, 0), &[0, 300], 0, 1), [0, 300]);
    assert_eq!(reloads(reloading(5, 0), &[0, 3, 5, 20], 0, 1), [0, 60]);
}

#[test]
fn a_failed_reload_is_retried_until_it_succeeds() {
    assert_eq!(reloads(reloading(2, 0), &[0], 4, 1).len(), 5);
}

#[test]
fn splay_spreads_every_reload() {
    let second_reloads: Vec<u64> =
        (0..50).map(|seed| reloads(reloading(2, 10), &[0, 300], 0, seed)[1]).collect();
    assert!(second_reloads.iter().all(|at| (300..=300 + secs(10).as_secs() * 10 + 1).contains(at)));
    assert!(second_reloads.iter().any(|at| *at < 320) && second_reloads.iter().any(|at| *at > 380));
}
