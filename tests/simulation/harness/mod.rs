//! What every kind's model shares. Nothing here reads a clock or does I/O, so a seed decides a
//! whole run.

pub mod consul;
pub mod daemon;
pub mod sabotage;
pub mod schedules;
pub mod timeline;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rejoin::model::{Problem, Reason};

/// Milliseconds, which is also how fine the timers of the real driver are.
pub type Ms = u64;

pub const SECOND: Ms = 1000;
pub const MINUTE: Ms = 60 * SECOND;
pub const NEVER: Ms = Ms::MAX;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn instant(moment: Ms) -> Instant {
    *START + Duration::from_millis(moment)
}

pub fn rounded_up(span: Duration) -> Ms {
    span.as_secs() * SECOND + Ms::from(span.subsec_nanos().div_ceil(1_000_000))
}

pub fn problem(reason: Reason) -> Problem {
    Problem::new(reason, "simulated")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    JoinedMeansProven,
    ClusterAgrees,
    StillWhilePaused,
    Converges,
    Frugal,
    NoEmptyList,
    LeaveHealthyAlone,
    RestartsSparingly,
    ClosesOnlyTheDead,
    NoLeaveOfALiveSwarm,
    WaitsForDeadAfter,
    NoForcedLeave,
    KeepsItsId,
    RemovedStaysOut,
    RecordsOnlyRealRemovals,
    ReportsOnlyWhatHappened,
    PrunesOnlyTheGone,
    KeepsQuorum,
    JoinsOnlyItsCluster,
    NoEarlyMerge,
    NoBridge,
    ForgetsOldServers,
    OneOwner,
    ForcedSideWritesNothing,
    InitsOnce,
    FoundsTogether,
    OneManagerAtATime,
    NoLostReload,
    OneSelection,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub at: Ms,
    pub what: &'static str,
}

pub type Checked = Result<(), Violation>;

pub fn require(holds: bool, rule: Rule, what: &'static str, at: Ms) -> Checked {
    if holds { Ok(()) } else { Err(Violation { rule, at, what }) }
}
