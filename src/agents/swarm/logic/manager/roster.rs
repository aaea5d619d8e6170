//! Shows which blank managers are present, and lets one at a time create the swarm or join it.
//!
//! Each host writes only its own key. It has the turn when a read after its write shows that no other
//! host wants it. That needs no Consul session, and so no further rights. It needs no check-and-set,
//! whose indexes Consul uses again after it has lost its state. And it needs no equal clocks, because
//! a host judges a key by how long it has itself watched it stay the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::agents::swarm::logic::records::{self, RosterEntry, VERSION};
use crate::consul::{KvEntry, KvWrite};
use crate::model::Secret;
use crate::model::time::{Clock, secs};

const BEAT: Duration = secs(2);
const PRESENT_FOR: Duration = BEAT.saturating_mul(3);
/// A host may begin its work for this long after it asked for the turn.
const VALID_FOR: Duration = secs(8);
/// That, and the 20 s after which Docker gives up on a join.
const EXPIRES_AFTER: Duration = secs(30);

/// What this host wants its key to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Absent,
    Present,
    Turn,
}

#[derive(Debug)]
struct Seen {
    entry: KvEntry,
    holder: Option<String>,
    is_founder: bool,
    unchanged_since: Instant,
    /// A key stays when its writer dies, so only a change shows a host. If reads are slow, the change
    /// may be much older than the read that shows it, so this is the earliest that it can have been.
    changed_after: Option<Instant>,
}

#[derive(Debug)]
pub struct Roster {
    prefix: String,
    own_key: String,
    /// This process's random name.
    name: Option<String>,
    /// Our last write, which may not have arrived, and when it began.
    written: Option<(Wish, Secret, Instant)>,
    keys: BTreeMap<String, Seen>,
    last_read_began: Option<Instant>,
}

fn random_text(clock: &mut Clock) -> String {
    format!("{:x}", clock.up_to(secs(1 << 30)).as_nanos())
}

impl Roster {
    pub fn new(service: &str) -> Self {
        let (own_key, name, written, keys, last_read_began) = Default::default();
        Self {
            prefix: records::roster_prefix(service),
            own_key,
            name,
            written,
            keys,
            last_read_began,
        }
    }

    pub fn set_hostname(&mut self, hostname: &str) {
        self.own_key = format!("{}/{hostname}", self.prefix);
    }

    pub fn learn(&mut self, entries: &[KvEntry], read_began: Option<Instant>, now: Instant) {
        let earlier_read_began = std::mem::replace(&mut self.last_read_began, read_began);
        let mut before = std::mem::take(&mut self.keys);
        for entry in entries.iter().filter(|entry| entry.key.starts_with(&self.prefix)) {
            let (unchanged_since, changed_after) = match before.remove(&entry.key) {
                Some(old) if old.entry.value == entry.value => {
                    (old.unchanged_since, old.changed_after)
                }
                old => (now, old.and(earlier_read_began)),
            };
            let RosterEntry { holder, founder, .. } =
                records::decode(&entry.value).unwrap_or_default();
            let seen = Seen {
                entry: entry.clone(),
                holder,
                is_founder: founder,
                unchanged_since,
                changed_after,
            };
            self.keys.insert(entry.key.clone(), seen);
        }
    }

    /// How many other founders are present.
    pub fn others(&self, now: Instant) -> usize {
        let is_beating = |seen: &Seen| seen.changed_after.is_some_and(|at| now < at + PRESENT_FOR);
        let is_other = |key: &str, seen: &Seen| key != self.own_key && seen.is_founder;
        self.keys.iter().filter(|(key, seen)| is_other(key, seen) && is_beating(seen)).count()
    }

    /// The keys of other processes that want the turn, or have it.
    fn rivals(&self, now: Instant) -> impl Iterator<Item = &String> {
        let is_rival = move |seen: &Seen| {
            seen.holder.is_some()
                && seen.holder != self.name
                && now < seen.unchanged_since + EXPIRES_AFTER
        };
        self.keys.iter().filter(move |(_, seen)| is_rival(seen)).map(|(key, _)| key)
    }

    /// Our last write, if the last read showed it.
    fn shown(&self) -> Option<(Wish, Instant)> {
        let (wish, value, at) = self.written.as_ref()?;
        (self.keys.get(&self.own_key)?.entry.value == *value).then_some((*wish, *at))
    }

    /// Whether we may begin the work now.
    pub fn has_turn(&self, now: Instant) -> bool {
        matches!(self.shown(), Some((Wish::Turn, at)) if now < at + VALID_FOR)
            && self.rivals(now).next().is_none()
    }

    /// Whether we asked for the turn so lately that the others still wait for us.
    pub fn holds_others_up(&self, now: Instant) -> bool {
        matches!(self.written, Some((Wish::Turn, _, at)) if now < at + EXPIRES_AFTER)
    }

    /// Whether a key of ours may be left.
    pub fn has_entry(&self) -> bool {
        self.written.is_some() || self.keys.contains_key(&self.own_key)
    }

    /// Call it only just after a read. Only a host that `is_founder` counts as present.
    pub fn write(&mut self, wish: Wish, is_founder: bool, clock: &mut Clock) -> Option<KvWrite> {
        let (key, now, shown) = (self.own_key.clone(), clock.now, self.shown());
        // Of hosts that asked at the same moment, the first by name goes on asking.
        let is_asking = matches!(shown, Some((Wish::Turn, _)));
        let must_yield = self.rivals(now).any(|rival| !is_asking || *rival < key);
        let waiting = if is_founder { Wish::Present } else { Wish::Absent };
        let wish = if wish == Wish::Turn && must_yield { waiting } else { wish };
        // Docker may still be at work for an earlier process on this host.
        let is_taken = self.rivals(now).any(|rival| *rival == key);
        if is_taken || shown.is_some_and(|(last, at)| last == wish && now < at + BEAT) {
            return None;
        }
        if wish == Wish::Absent {
            self.written = None;
            return self
                .keys
                .contains_key(&key)
                .then(|| self.clear_expired(now).unwrap_or(KvWrite::Delete { key }));
        }
        let name = self.name.get_or_insert_with(|| random_text(clock));
        let holder = (wish == Wish::Turn).then(|| name.clone());
        let value = records::encode(&RosterEntry {
            version: VERSION,
            holder,
            founder: is_founder,
            beat: random_text(clock),
        });
        self.written = Some((wish, value.clone(), now));
        Some(KvWrite::Overwrite { key, value, flags: VERSION })
    }

    /// Otherwise each later manager would wait for a dead host's turn to expire.
    fn clear_expired(&self, now: Instant) -> Option<KvWrite> {
        let has_expired =
            |it: &&Seen| it.holder.is_some() && now >= it.unchanged_since + EXPIRES_AFTER;
        let Seen { entry, .. } = self.keys.values().find(has_expired)?;
        let vacancy = records::encode(&RosterEntry { version: VERSION, ..RosterEntry::default() });
        Some(records::replace(entry.key.clone(), Some(entry), vacancy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many are present after two reads that each take this long, and show different beats.
    fn present_after_reads_of(span: Duration) -> usize {
        let (mut roster, mut now) = (Roster::new("s"), Instant::now());
        for beat in ["a", "b"] {
            let entry =
                RosterEntry { version: VERSION, holder: None, founder: true, beat: beat.into() };
            let key = format!("{}/other", roster.prefix);
            let entry = KvEntry { key, value: records::encode(&entry), flags: VERSION, index: 1 };
            roster.learn(&[entry], Some(now), now + span);
            now += span;
        }
        roster.others(now)
    }

    #[test]
    fn a_beat_that_slow_reads_show_may_be_of_a_host_that_is_long_dead() {
        assert_eq!(present_after_reads_of(secs(2)), 1);
        assert_eq!(present_after_reads_of(secs(4)), 0);
    }
}
