//! A lock in one Consul key, which lets one host at a time create the swarm or join it as a manager.
//!
//! It needs no Consul session, and so no further rights. Nor does it need equal clocks: a host takes
//! the lock from its holder when it has itself watched the key stay unchanged for long enough.

use std::time::{Duration, Instant};

use crate::agents::swarm::logic::records::{self, VERSION};
use crate::consul::{KvEntry, KvWrite};
use crate::model::time::{Clock, secs};

/// A holder may begin its work for this long after it asked for the lock.
const VALID_FOR: Duration = secs(8);
/// That, and the 20 s after which Docker gives up on a join.
const EXPIRES_AFTER: Duration = secs(30);

#[derive(Debug)]
pub struct Lock {
    key: String,
    /// The random name under which we last asked for it, and when.
    asked: Option<(String, Instant)>,
    entry: Option<KvEntry>,
    holder: Option<String>,
    unchanged_since: Option<Instant>,
}

impl Lock {
    pub fn new(service: &str) -> Self {
        let key = records::lock_key(service);
        Self { key, entry: None, holder: None, unchanged_since: None, asked: None }
    }

    fn index(&self) -> i64 {
        self.entry.as_ref().map_or(0, |entry| entry.index)
    }

    pub fn learn(&mut self, entries: &[KvEntry], now: Instant) {
        // Consul uses an index again after it has lost its state, so the holder counts too.
        let before = (self.index(), self.holder.take());
        self.entry = entries.iter().find(|entry| entry.key == self.key).cloned();
        let record = self.entry.as_ref().and_then(|it| records::decode::<records::Lock>(&it.value));
        self.holder = record.and_then(|record| record.holder);
        if self.index() != before.0 || self.holder != before.1 || self.unchanged_since.is_none() {
            self.unchanged_since = Some(now);
        }
    }

    /// Whether the key names this process, however long ago that was written.
    pub fn names_us(&self) -> bool {
        self.asked.as_ref().is_some_and(|(name, _)| self.holder.as_ref() == Some(name))
    }

    /// Our last write may have taken it, or we may have failed to release it.
    pub fn may_name_us(&self, now: Instant) -> bool {
        self.names_us() || self.is_recent(now)
    }

    /// Whether we asked for it so lately that no other host would take it from us.
    pub fn is_recent(&self, now: Instant) -> bool {
        self.asked.as_ref().is_some_and(|(_, at)| now < *at + EXPIRES_AFTER)
    }

    /// Whether we may begin the work now.
    pub fn is_held(&self, now: Instant) -> bool {
        self.names_us() && self.asked.as_ref().is_some_and(|(_, at)| now < *at + VALID_FOR)
    }

    /// The write that takes the lock, unless another host has it.
    pub fn acquire(&mut self, clock: &mut Clock) -> Option<KvWrite> {
        let has_expired =
            self.unchanged_since.is_some_and(|since| clock.now >= since + EXPIRES_AFTER);
        if self.holder.is_some() && !self.names_us() && !has_expired {
            return None;
        }
        // Consul keeps the index of a key whose value is the same, so each attempt has a new name.
        let name = format!("{:x}", clock.up_to(secs(1 << 30)).as_nanos());
        self.asked = Some((name.clone(), clock.now));
        Some(self.write(Some(name)))
    }

    pub fn release(&mut self) -> Option<KvWrite> {
        let write = self.names_us().then(|| self.write(None));
        // From now on we must not act as its holder, even before the next read.
        self.holder.take_if(|_| write.is_some());
        write
    }

    fn write(&self, holder: Option<String>) -> KvWrite {
        let value = records::encode(&records::Lock { version: VERSION, holder });
        records::replace(self.key.clone(), self.entry.as_ref(), value)
    }
}
