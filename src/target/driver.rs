//! The loop that runs one target.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::feed::Feed;
use super::inspection::catalog_links;
use super::saved::{self, SavedList};
use super::{Context, Hands, Inspection, Mode, Proof, Reconciler, Scene, Target};
use crate::observe::journal::Journal;
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, secs};

/// The longest that a target goes without a turn, which is how it notices a pause.
const LONGEST_REST: Duration = secs(2);

enum Done<E> {
    Action(E),
    Save(saved::Outcome),
}

pub async fn drive<R: Reconciler, H: Hands<R>>(
    target: &Target,
    context: &Context,
    mut saved: SavedList,
    mut reconciler: R,
    hands: H,
) -> Inspection {
    let hands = Arc::new(hands);
    let observing = target.observe_only || matches!(context.mode, Mode::Inspect { .. });
    if let Some(file) = target.kind.file().filter(|_| !observing)
        && let Err(error) = context.state_dir.keep_original(&target.name, file)
    {
        tracing::warn!("keeping no copy of {}: {error}", file.path.display());
    }
    let pause_mark = context.state_dir.pause_mark(&target.name);
    let mut feed = Feed::new(&target.policy, context, std::mem::take(&mut saved.initial));
    let mut journal = Journal::new(context.meters.clone());
    let mut rng = fastrand::Rng::new();
    let mut running = JoinSet::new();
    let mut done = None;
    loop {
        let clock = &mut Clock::new(Instant::now(), &mut rng);
        match done.take() {
            Some(Done::Action(event)) => reconciler.observe(event, clock),
            Some(Done::Save(outcome)) => saved.finished(outcome, clock),
            None => {}
        }
        feed.advance(clock);
        feed.follow(reconciler.keys(feed.view()));

        // Checked on every turn, so nothing starts once `rejoin pause` has returned.
        let paused = pause_mark.exists();
        let scene = Scene { view: feed.view(), may_act: !observing && !paused };
        for action in reconciler.plan(scene, clock) {
            let work = Box::pin(hands.clone().perform(action));
            running.spawn(async { Done::Action(work.await) });
        }
        if !observing && let Some(work) = saved.plan(&scene.view.servers, clock) {
            running.spawn(async { Done::Save(work.await) });
        }

        let mut verdict = reconciler.verdict(scene, clock);
        verdict.problems.extend(saved.problem.clone());
        verdict
            .problems
            .extend(paused.then(|| Problem::new(Reason::Paused, "an operator paused it")));
        let is_over = match context.mode {
            Mode::Daemon => false,
            Mode::Once { deadline } | Mode::Inspect { deadline } => {
                (verdict.settled && scene.view.has_heard() && !saved.is_saving())
                    || clock.reached(deadline)
            }
        };
        let (prepared, provisional) =
            (verdict.prepared, verdict.proof == Proof::Pending && !is_over);
        let status = verdict.into_status(target, scene.view);
        if context.mode == Mode::Daemon && !provisional {
            journal.record(&status, clock.now);
        }
        context.board.post(status, provisional, prepared, clock.now);
        if is_over {
            break;
        }

        let latest = clock.now + LONGEST_REST;
        let alarm = clock.alarm().map_or(latest, |alarm| alarm.min(latest));
        tokio::select! {
            Some(ended) = running.join_next() => {
                done = Some(ended.unwrap_or_else(|bug| std::panic::resume_unwind(bug.into_panic())));
            }
            news = feed.listen() => if let Some((key, observation)) = news {
                reconciler.hear(&key, &observation);
            },
            () = sleep_until(alarm.into()) => {}
        }
    }
    if !matches!(context.mode, Mode::Inspect { .. }) {
        return Inspection::default();
    }
    let mut inspection = Box::pin(hands.inspect(target, &reconciler, feed.view())).await;
    inspection.links.splice(..0, catalog_links(target, &context.consul, feed.view()));
    inspection
}
