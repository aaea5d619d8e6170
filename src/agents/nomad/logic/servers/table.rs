//! All that the probes have found, with one row for each server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use super::{Candidate, ProbeResult, Refusal, ServerInfo};
use crate::engine::raft::{Answer, RaftView};
use crate::model::Endpoint;
use crate::model::time::secs;

/// A server that answered longer ago may have gone silent since, and would block a push.
pub const ANSWER_VALID_FOR: Duration = secs(3);
/// How long a death justifies closing connections. It outlasts the next check, which takes 4 s at
/// most.
const DEATH_VALID_FOR: Duration = secs(5);

/// Whether a server answers. A probe of any depth updates it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Reach {
    #[default]
    Unknown,
    /// Ends with a probe that it does not answer.
    Answers { at: Instant },
    /// It has missed a probe, as a slow server may too. Ends with an answer, or its death.
    Silent { since: Instant },
    /// It has missed the patient check. Ends with an answer, or when the client is fine again.
    Dead { since: Instant, checked_at: Instant },
}

impl Reach {
    fn silent_since(self) -> Option<Instant> {
        match self {
            Self::Unknown | Self::Answers { .. } => None,
            Self::Silent { since } | Self::Dead { since, .. } => Some(since),
        }
    }
}

#[derive(Debug, Default)]
struct Row {
    reach: Reach,
    /// It is set only when a round ends, so that no choice rests on the first server to answer.
    probe: Option<(Candidate, ProbeResult)>,
    certificate_ends: Option<SystemTime>,
    raft: Option<RaftView>,
}

#[derive(Debug, Default)]
pub struct ServerTable {
    rows: BTreeMap<Endpoint, Row>,
    round_ended_at: Option<Instant>,
}

impl ServerTable {
    fn row(&mut self, server: &Endpoint) -> &mut Row {
        self.rows.entry(server.clone()).or_default()
    }

    fn reach(&self, server: &Endpoint) -> Reach {
        self.rows.get(server).map_or(Reach::Unknown, |row| row.reach)
    }

    pub fn note_answer(&mut self, server: &Endpoint, now: Instant) {
        self.row(server).reach = Reach::Answers { at: now };
    }

    pub fn note_silence(&mut self, server: &Endpoint, now: Instant) {
        if !self.is_silent(server) {
            self.row(server).reach = Reach::Silent { since: now };
        }
    }

    pub fn note_death(&mut self, server: &Endpoint, now: Instant) {
        let since = self.reach(server).silent_since().unwrap_or(now);
        self.row(server).reach = Reach::Dead { since, checked_at: now };
    }

    pub fn note_certificate(&mut self, server: &Endpoint, ends: SystemTime) {
        self.row(server).certificate_ends = Some(ends);
    }

    pub fn note_raft(&mut self, server: &Endpoint, raft: Option<RaftView>) {
        self.row(server).raft = raft;
    }

    /// A whole round replaces the last one. A partial round replaces only the rows that it probed.
    pub fn note_round(
        &mut self,
        results: Vec<(Candidate, ProbeResult)>,
        is_whole: bool,
        now: Instant,
    ) {
        if is_whole {
            self.forget_round();
        }
        for (candidate, result) in results {
            let address = candidate.address.clone();
            self.row(&address).probe = Some((candidate, result));
        }
        self.round_ended_at = Some(now);
    }

    pub fn forget_round(&mut self) {
        self.rows.values_mut().for_each(|row| row.probe = None);
        self.round_ended_at = None;
    }

    /// A silence from before the present trouble says nothing about it.
    pub fn forget_silences(&mut self, of: impl Fn(&Endpoint) -> bool) {
        for (_, row) in self.rows.iter_mut().filter(|(server, _)| of(server)) {
            if matches!(row.reach, Reach::Silent { .. }) {
                row.reach = Reach::Unknown;
            }
        }
    }

    /// Nobody checks the dead while the client is fine, so they count only as silent.
    pub fn forget_deaths(&mut self) {
        for row in self.rows.values_mut() {
            if let Reach::Dead { since, .. } = row.reach {
                row.reach = Reach::Silent { since };
            }
        }
    }

    /// Drops the other rows. A dead server stays, because a call may still hang on it.
    pub fn retain(&mut self, keep: impl Fn(&Endpoint) -> bool) {
        self.rows.retain(|server, row| keep(server) || matches!(row.reach, Reach::Dead { .. }));
    }

    pub fn has_answered_since(&self, server: &Endpoint, moment: Instant) -> bool {
        matches!(self.reach(server), Reach::Answers { at } if at >= moment)
    }

    pub fn has_just_answered(&self, server: &Endpoint, now: Instant) -> bool {
        matches!(self.reach(server), Reach::Answers { at } if now <= at + ANSWER_VALID_FOR)
    }

    /// A dead server is silent too.
    pub fn is_silent(&self, server: &Endpoint) -> bool {
        self.reach(server).silent_since().is_some()
    }

    /// When the last of these servers fell silent, if all of them have.
    pub fn all_silent_since(&self, servers: &[Endpoint]) -> Option<Instant> {
        let moments = servers.iter().map(|server| self.reach(server).silent_since());
        moments.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn is_dead(&self, server: &Endpoint) -> bool {
        matches!(self.reach(server), Reach::Dead { .. })
    }

    /// Whether it was found dead so lately that connections to it may be closed.
    pub fn is_surely_dead(&self, server: &Endpoint, now: Instant) -> bool {
        matches!(self.reach(server), Reach::Dead { checked_at, .. } if now <= checked_at + DEATH_VALID_FOR)
    }

    pub fn dead(&self) -> impl Iterator<Item = &Endpoint> {
        self.rows.keys().filter(|server| self.is_dead(server))
    }

    pub fn has_round(&self) -> bool {
        self.round_ended_at.is_some()
    }

    pub fn has_fresh_round(&self, now: Instant) -> bool {
        self.round_ended_at.is_some_and(|at| now <= at + ANSWER_VALID_FOR)
    }

    /// What the rounds have found, sorted by address.
    pub fn probes(&self) -> impl Iterator<Item = (&Candidate, &ProbeResult)> {
        self.rows.values().filter_map(|row| row.probe.as_ref()).map(|(server, it)| (server, it))
    }

    pub fn results(&self) -> impl Iterator<Item = &ProbeResult> {
        self.probes().map(|(_, result)| result)
    }

    pub fn answers(&self) -> Vec<(Endpoint, Answer)> {
        let answer = |(server, row): (&Endpoint, &Row)| {
            Some((server.clone(), row.probe.as_ref()?.1.answer(row.raft.as_ref())))
        };
        self.rows.iter().filter_map(answer).collect()
    }

    /// A server that others name as their leader, and that does not answer us.
    pub fn silent_leader(&self) -> Option<&Endpoint> {
        let probed = self.rows.values().filter(|row| row.probe.is_some());
        let mut leaders = probed.filter_map(|row| row.raft.as_ref()?.leader.as_ref());
        leaders.find(|leader| self.is_silent(leader))
    }

    /// What the servers that have a leader said.
    pub fn ready(&self) -> impl Iterator<Item = &ServerInfo> {
        self.results().filter_map(ProbeResult::info)
    }

    pub fn any_answered(&self) -> bool {
        self.results().any(|result| !result.is_silent())
    }

    pub fn any_leaderless(&self) -> bool {
        self.results().any(|result| *result == ProbeResult::Leaderless)
    }

    /// Why the servers would turn the client away, if all that answer would.
    pub fn refusal(&self) -> Option<&Refusal> {
        let answers = self.results().filter(|result| !result.is_silent());
        let refusals = answers.map(|result| match result {
            ProbeResult::Refuses(refusal) => Some(refusal),
            _ => None,
        });
        refusals.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// When each server's certificate ends.
    pub fn certificates(&self) -> impl Iterator<Item = (&Endpoint, SystemTime)> {
        self.rows.iter().filter_map(|(server, row)| Some((server, row.certificate_ends?)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Rank;
    use super::*;

    fn servers() -> [Endpoint; 2] {
        ["a:1", "b:1"].map(|server| server.parse().unwrap())
    }

    fn round(results: &[(&Endpoint, ProbeResult)]) -> Vec<(Candidate, ProbeResult)> {
        let candidate = |address: &Endpoint| Candidate {
            address: address.clone(),
            http_port: None,
            rank: Rank::Passing,
        };
        results.iter().map(|(server, result)| (candidate(server), result.clone())).collect()
    }

    #[test]
    fn only_the_patient_check_kills_a_server_and_any_answer_revives_it() {
        let (mut table, [a, _], now) = (ServerTable::default(), servers(), Instant::now());
        table.note_silence(&a, now);
        assert!(table.is_silent(&a) && !table.is_dead(&a));
        table.note_death(&a, now);
        table.note_silence(&a, now + secs(4));
        assert!(
            table.is_surely_dead(&a, now + secs(5)) && !table.is_surely_dead(&a, now + secs(6))
        );
        table.note_answer(&a, now);
        assert!(!table.is_silent(&a) && table.dead().next().is_none());
        assert!(
            table.has_just_answered(&a, now + secs(3))
                && !table.has_just_answered(&a, now + secs(4))
        );
    }

    #[test]
    fn servers_are_all_silent_from_when_the_last_one_first_was() {
        let (mut table, both, now) = (ServerTable::default(), servers(), Instant::now());
        table.note_silence(&both[0], now);
        assert_eq!((table.all_silent_since(&both), table.all_silent_since(&[])), (None, None));
        table.note_silence(&both[1], now + secs(1));
        table.note_silence(&both[1], now + secs(2));
        table.note_death(&both[1], now + secs(3));
        assert_eq!(table.all_silent_since(&both), Some(now + secs(1)));
    }

    #[test]
    fn a_partial_round_keeps_the_other_rows_and_a_whole_one_does_not() {
        let (mut table, [a, b], now) = (ServerTable::default(), servers(), Instant::now());
        let refuses = ProbeResult::Refuses(Refusal::NoTls);
        table.note_round(round(&[(&a, ProbeResult::PortOpen)]), true, now);
        table.note_round(round(&[(&b, refuses.clone())]), false, now);
        assert_eq!((table.probes().count(), table.refusal()), (2, None));
        table.note_round(round(&[(&b, refuses)]), true, now);
        assert_eq!((table.probes().count(), table.refusal()), (1, Some(&Refusal::NoTls)));
    }

    #[test]
    fn a_dead_server_keeps_its_row_until_the_client_is_fine() {
        let (mut table, [a, _], now) = (ServerTable::default(), servers(), Instant::now());
        table.note_death(&a, now);
        table.retain(|_| false);
        assert!(table.is_dead(&a));
        table.forget_deaths();
        table.retain(|_| false);
        assert!(!table.is_silent(&a));
    }
}
