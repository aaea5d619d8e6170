//! Which swarm owns the service's name, and when ours may take it over.
//!
//! The real managers may be silent for a long time and still come back. So only a swarm that was
//! created to replace them takes the name by itself, and never one that ran beside them.

use std::time::{Duration, Instant};

use super::SwarmSnapshot;
use super::keys::KvSnapshot;
use crate::agents::swarm::logic::records::{self, Alive, Cluster};
use crate::agents::swarm::logic::{
    LivenessWatch, NameHistory, ProbeResult, Standing, Swarm, listing,
};
use crate::engine::ServerView;
use crate::model::time::secs;
use crate::model::{Problem, Reason};

/// After a longer gap between two probes, the other swarm may have been alive in between.
const MAX_PROBE_GAP: Duration = secs(10);
/// If we first look at the owner later than this after our creation, we cannot tell when it died.
const SUCCESSOR_MAX_AGE: Duration = secs(120);
/// A dead manager passes for up to 10 s more.
const CHECK_LAG: Duration = secs(20);

/// Any phase ends when the keys name a different swarm.
#[derive(Debug, Default)]
enum Phase {
    /// The keys have not been read, or name no swarm. Ends with the next round.
    #[default]
    Unknown,
    /// It lasts through a loss of quorum, so that the manager can report that.
    Ours(Swarm),
    /// Another swarm has it. `silence` is for how long none of its managers has passed, answered or
    /// shown life. Ends with a handover, or with a long enough silence if we are its successor.
    Other { owner: Cluster, silence: Option<Silence> },
    /// We write our claim with check-and-set. Ends with the next round, which shows who won.
    TakingOver,
}

#[derive(Clone, Copy, Debug)]
struct Silence {
    since: Instant,
    last_probe: Instant,
}

#[derive(Debug)]
pub struct Ownership {
    service: String,
    dead_after: Duration,
    phase: Phase,
    /// When the keys last named our swarm.
    owned_at: Option<Instant>,
    /// Of the other swarm.
    liveness: LivenessWatch,
    /// Our swarm's ID as of the last round, and its standing if the owner turns out to be silent.
    candidate: Option<(String, Standing)>,
    /// Saved by the reconciler, so that neither a restart nor a loss of Consul's keys changes it.
    pub history: Option<NameHistory>,
}

impl Ownership {
    pub fn new(service: &str, dead_after: Duration, history: Option<NameHistory>) -> Self {
        let (phase, owned_at, liveness, candidate) = Default::default();
        Self {
            service: service.to_owned(),
            dead_after,
            phase,
            owned_at,
            liveness,
            candidate,
            history,
        }
    }

    /// Our swarm as it was at the last round, if the name is ours.
    pub fn owned(&self) -> Option<&Swarm> {
        match &self.phase {
            Phase::Ours(swarm) => Some(swarm),
            _ => None,
        }
    }

    /// The other swarm that has the name.
    pub fn other(&self) -> Option<&Cluster> {
        match &self.phase {
            Phase::Other { owner, .. } => Some(owner),
            _ => None,
        }
    }

    /// Whether this swarm had the name when we last saw it.
    pub fn was_with(&self, cluster: &str) -> bool {
        self.history.as_ref().is_some_and(|history| history.owner.id == cluster)
    }

    /// A manager without quorum cannot follow the other swarm.
    pub fn lose_sight(&mut self) {
        if self.other().is_some() {
            self.phase = Phase::Unknown;
        }
    }

    /// Takes in one round. Returns false if it cannot tell yet whether the name is free.
    pub fn learn(
        &mut self,
        keys: &KvSnapshot,
        snapshot: &SwarmSnapshot,
        view: &ServerView,
        now: Instant,
    ) -> bool {
        let own = &snapshot.swarm;
        // A key that is lost must not hand the name of a live swarm to whoever writes first.
        let remembered = self.history.as_ref().map(|it| it.owner.clone());
        let owner = (keys.owner())
            .or_else(|| listing::other_passing_swarm(view, &own.id))
            .or(remembered.filter(|owner| owner.id != own.id));
        let Some(owner) = owner else {
            // Nobody can have taken the name this soon. Our watch may need a minute to answer
            // again, and a new host would meanwhile find the name unused.
            let is_still_ours = self.owned().is_some_and(|owned| owned.id == own.id)
                && self.owned_at.is_some_and(|at| now < at + self.dead_after);
            if is_still_ours {
                return true;
            }
            self.phase = Phase::Unknown;
            return view.current.is_some();
        };
        self.remember(&owner, &own.id);
        if owner.id == own.id {
            (self.phase, self.owned_at) = (Phase::Ours(own.clone()), Some(now));
        } else if keys.is_handed_over_to(&own.id) {
            self.phase = Phase::TakingOver;
        } else {
            self.follow(owner, keys, snapshot, view, now);
        }
        true
    }

    pub fn remember(&mut self, owner: &Cluster, own: &str) {
        let kept = self.history.take().filter(|history| history.owner.id == owner.id);
        if kept.is_none() {
            self.liveness = LivenessWatch::default();
        }
        let ours = kept.and_then(|history| history.ours).filter(|(id, _)| id == own);
        self.history =
            Some(NameHistory { service: self.service.clone(), owner: owner.clone(), ours });
    }

    fn follow(
        &mut self,
        owner: Cluster,
        keys: &KvSnapshot,
        SwarmSnapshot { swarm, read_at, .. }: &SwarmSnapshot,
        view: &ServerView,
        now: Instant,
    ) {
        let alive_key = records::alive_key(&self.service, &owner.id);
        let age = read_at.duration_since(swarm.created_at).unwrap_or_default();
        let standing = if age <= SUCCESSOR_MAX_AGE { Standing::Successor } else { Standing::Stray };
        self.candidate = Some((swarm.id.clone(), standing));

        let value = keys.entry(&alive_key).map(|entry| entry.value.clone());
        let shows_life = self.liveness.observe(Some(&value));
        let is_passing = listing::has_passing_manager(view, &owner.id);
        let has_lived_beside_us = shows_life
            || (is_passing && age > CHECK_LAG)
            || keys
                .decoded::<Alive>(&alive_key)
                .is_some_and(|it| it.is_later_than(swarm.created_at));
        if has_lived_beside_us {
            self.judge(Standing::Stray);
        }
        let may_live = shows_life || is_passing || view.current.is_none();
        let silence = match &self.phase {
            Phase::Other { owner: before, silence } if *before == owner && !may_live => {
                silence.filter(|silence| now < silence.last_probe + MAX_PROBE_GAP)
            }
            _ => None,
        };
        let is_dead = silence.is_some_and(|it| it.last_probe >= it.since + self.dead_after);
        self.phase = match self.standing() {
            Some(Standing::Successor) if is_dead => Phase::TakingOver,
            _ => Phase::Other { owner, silence },
        };
    }

    pub fn probed(&mut self, result: &ProbeResult, now: Instant) {
        let Phase::Other { silence, .. } = &mut self.phase else { return };
        if result.is_reached() {
            *silence = None;
            return self.judge(Standing::Stray);
        }
        *silence = Some(Silence { since: silence.map_or(now, |it| it.since), last_probe: now });
        if let (None, Some((_, standing))) = (self.standing(), &self.candidate) {
            self.judge(*standing);
        }
    }

    fn standing(&self) -> Option<Standing> {
        Some(self.history.as_ref()?.ours.as_ref()?.1)
    }

    fn judge(&mut self, standing: Standing) {
        if let (Some(history), Some((id, _))) = (&mut self.history, &self.candidate) {
            history.ours = Some((id.clone(), standing));
        }
    }

    pub fn problem(&self) -> Option<Problem> {
        let (owner, (own, _)) = (self.other()?, self.candidate.as_ref()?);
        let message =
            format!("the service name {:?} belongs to another swarm, {}", self.service, owner.id);
        let handover = format!("consul kv put {} {own}", records::handover_key(&self.service));
        let hint = match self.standing() {
            Some(Standing::Successor) => format!(
                "This swarm takes the name when the other has been down for dead_after ({}). \
                 To move the name now, run: {handover}",
                humantime::format_duration(self.dead_after)
            ),
            _ => format!(
                "Give each swarm its own service name. This swarm will not take the name \
                 automatically. To move the name, run: {handover}"
            ),
        };
        Some(Problem::new(Reason::WrongCluster, message).hint(hint))
    }
}
