//! Targets: the agents that rejoin keeps joined.
//!
//! Each kind is a [`Reconciler`], which decides and does no I/O, and its [`Hands`], which do the
//! I/O and decide nothing. One driver connects them to Consul, the clock and the status board.

mod cooldown;
mod driver;
mod feed;
mod inspection;
pub mod nomad;
mod probe;
mod ration;
mod report;
mod saved;
pub mod swarm;
pub mod template;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use inspection::{Change, Inspection, Link, Outcome};
pub use ration::Ration;
pub use report::{Heartbeat, Proof, Verdict};

use crate::consul::{Consul, Observation, kv};
use crate::disk::{Destination, StateDir};
use crate::observe::board::Board;
use crate::observe::metrics::Meters;
use crate::schedule::Clock;
use crate::servers::{Policy, View};

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub policy: Policy,
    /// When absent, the kind's own default.
    pub splay: Option<Duration>,
    pub observe_only: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Nomad(nomad::Settings),
    Swarm(swarm::Settings),
    Template(template::Settings),
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Nomad(_) => "nomad",
            Self::Swarm(_) => "swarm",
            Self::Template(_) => "template",
        }
    }

    pub fn file(&self) -> Option<&Destination> {
        match self {
            Self::Nomad(settings) => Some(&settings.file),
            Self::Swarm(_) => None,
            Self::Template(settings) => Some(&settings.file),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// Stops when there is nothing more to do, or at the deadline.
    Once {
        deadline: Instant,
    },
    /// The same, but changes nothing.
    Inspect {
        deadline: Instant,
    },
}

/// What a running target is connected to.
#[derive(Clone)]
pub struct Context {
    pub mode: Mode,
    pub consul: Arc<Consul>,
    pub state_dir: StateDir,
    pub board: Board,
    pub meters: Meters,
}

/// What a reconciler is told on every turn.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub view: &'a View,
    /// False while paused or observing. No action may then change anything.
    pub may_act: bool,
}

pub trait Reconciler: 'static {
    type Action: Send + 'static;
    type Event: Send + 'static;

    /// Takes in how an action ended.
    fn observe(&mut self, event: Self::Event, clock: &mut Clock);

    /// The Consul keys to watch.
    fn keys(&self, _view: &View) -> Vec<kv::Key> {
        Vec::new()
    }

    /// Takes in news of one of those keys.
    fn hear(&mut self, _key: &str, _observation: &Observation<kv::Value>) {}

    /// The actions that are due. Each runs alongside the others, and ends in one event.
    fn plan(&mut self, scene: Scene, clock: &mut Clock) -> Vec<Self::Action>;

    fn verdict(&self, scene: Scene, clock: &mut Clock) -> Verdict;
}

pub trait Hands<R: Reconciler>: Send + Sync + 'static {
    fn perform(self: Arc<Self>, action: R::Action) -> impl Future<Output = R::Event> + Send;

    /// What to show a person at the end of a pass that changed nothing. It takes at most 3 s.
    fn inspect(
        &self,
        target: &Target,
        reconciler: &R,
        view: &View,
    ) -> impl Future<Output = Inspection> + Send;
}

/// Keeps one target joined. It returns only in the modes that make a single pass.
pub async fn run(mut target: Target, context: Context) -> Inspection {
    if context.mode != Mode::Daemon {
        // A single pass cannot sit out a timer.
        target.policy.remove_after = Duration::ZERO;
        target.splay = Some(Duration::ZERO);
    }
    let saved = saved::SavedList::load(&target, &context.state_dir);
    match &target.kind {
        Kind::Nomad(settings) => {
            let hands = nomad::NomadHands::new(settings, &context);
            let reconciler = hands.reconciler(target.splay, context.mode);
            let saved = saved.including(&hands.servers_in_drop_in());
            Box::pin(driver::drive(&target, &context, saved, reconciler, hands)).await
        }
        Kind::Template(settings) => {
            let hands = template::TemplateHands::new(settings, &target, &context);
            let reconciler = hands.reconciler(target.splay);
            Box::pin(driver::drive(&target, &context, saved, reconciler, hands)).await
        }
        Kind::Swarm(settings) => {
            let hands = swarm::SwarmHands::new(settings, &target, &context);
            let reconciler = hands.reconciler(&target, context.mode);
            Box::pin(driver::drive(&target, &context, saved, reconciler, hands)).await
        }
    }
}
