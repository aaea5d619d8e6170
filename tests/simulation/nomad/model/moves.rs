//! The rule that a client is not given another cluster on a guess.

use std::collections::BTreeSet;

use rejoin::model::Endpoint;

use super::cluster::{Side, id_of};
use super::world::World;
use crate::harness::{Checked, Ms, Rule, SECOND, require};

/// How long rejoin gets to find out which clusters run, while the client is fine.
const TO_NOTICE: Ms = 25 * SECOND;

#[derive(Default)]
pub struct Moves {
    /// The clusters that the client has heartbeated to, or that the operator has adopted.
    allowed: BTreeSet<Side>,
    /// The client's first cluster, once rejoin has had the time to learn it.
    home: Option<Side>,
    ran_beside_home: bool,
    /// The client's cluster and whether the other runs too, and since when rejoin has seen both so.
    steady: Option<((Side, bool), Ms)>,
}

impl Moves {
    pub fn allow(&mut self, side: Side) {
        self.allowed.insert(side);
    }

    pub fn interrupt(&mut self) {
        self.steady = None;
    }
}

impl World {
    fn runs(&self, side: Side) -> bool {
        self.cluster.servers_of(side).any(|server| self.cluster.is_up(server))
    }

    /// Call it on each of rejoin's turns.
    pub(super) fn watch_clusters(&mut self) {
        let client = self.agent.process.as_ref().filter(|it| it.is_in_time(self.now));
        let in_use = client.and_then(|it| it.known.first()).filter(|it| self.cluster.serves(**it));
        let both_run = self.runs(Side::First) && self.runs(Side::Second);
        let Some(view) = in_use.map(|server| (Side::of(*server), both_run)) else {
            return self.moves.interrupt();
        };
        let moves = &mut self.moves;
        moves.steady.take_if(|(before, _)| *before != view);
        let (_, since) = *moves.steady.get_or_insert((view, self.now));
        if self.now >= since + TO_NOTICE {
            moves.home.get_or_insert(view.0);
            moves.ran_beside_home |= both_run;
        }
    }

    pub(super) fn check_move(&self, pushed: &[Endpoint]) -> Checked {
        let sides: BTreeSet<_> = pushed.iter().map(|server| Side::of(id_of(server))).collect();
        let check = |holds, what| require(holds, Rule::JoinsOnlyItsCluster, what, self.elapsed());
        check(sides.len() == 1, "pushed two clusters at once")?;
        let Moves { allowed, home: Some(home), ran_beside_home, .. } = &self.moves else {
            return Ok(());
        };
        let Some(other) = sides.iter().find(|side| *side != home && !allowed.contains(side)) else {
            return Ok(());
        };
        let size = |side| self.cluster.servers_of(side).len();
        let is_long_up =
            |server| self.cluster.up_since(server).is_some_and(|at| self.now > at + 5 * SECOND);
        check(!ran_beside_home, "pushed a cluster that ran beside the client's own")?;
        check(size(*other) >= size(*home), "pushed a smaller cluster")?;
        check(
            !self.cluster.servers_of(*home).any(is_long_up),
            "pushed another cluster while the client's own ran",
        )
    }
}
