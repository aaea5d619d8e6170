//! Things that will happen, in order of time.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Ms, NEVER};

pub struct Timeline<T>(VecDeque<(Ms, T)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Timeline<T> {
    pub fn add(&mut self, at: Ms, item: T) {
        let place = self.0.partition_point(|(other, _)| *other <= at);
        self.0.insert(place, (at, item));
    }

    pub fn due(&self) -> Ms {
        self.0.front().map_or(NEVER, |(at, _)| *at)
    }

    pub fn pop(&mut self) -> T {
        self.0.pop_front().unwrap().1
    }

    pub fn any(&self, is_it: impl Fn(&T) -> bool) -> bool {
        self.0.iter().any(|(_, item)| is_it(item))
    }

    /// Moves the first item that matches to another time.
    pub fn reschedule(&mut self, at: Ms, is_it: impl Fn(&T) -> bool) {
        let place = self.0.iter().position(|(_, item)| is_it(item)).unwrap();
        let (_, item) = self.0.remove(place).unwrap();
        self.add(at, item);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(|(_, item)| keep(item));
    }
}

/// The longest that `delay` gives.
pub const MAX_DELAY: Ms = 1500;

/// How long a call takes to arrive, or its reply to return. One in eight is late, so replies pass
/// each other and describe a past that has since changed.
pub fn delay(rng: &mut Rng) -> Ms {
    if rng.u8(..8) == 0 { rng.u64(..MAX_DELAY) } else { rng.u64(1..10) }
}
