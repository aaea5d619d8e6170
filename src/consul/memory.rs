//! Limits the memory that the latest answers of all watches take together.

use std::sync::atomic::{AtomicUsize, Ordering};

pub const MAX_BYTES: usize = 128 << 20;
/// An answer of at most this size is always accepted, so that a huge service cannot crowd out a
/// cluster's few servers.
const FREE_BYTES: usize = 64 << 10;

static USED: AtomicUsize = AtomicUsize::new(0);

/// One watch's part of the limit.
#[derive(Default)]
pub struct Share(usize);

impl Share {
    /// False if there is no room. The share then stays as it is, as does the answer that it is for.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let bytes = if bytes <= FREE_BYTES { 0 } else { bytes };
        let resized = |used| Some(used - self.0 + bytes).filter(|total| *total <= MAX_BYTES);
        let has_room = USED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, resized).is_ok();
        if has_room {
            self.0 = bytes;
        }
        has_room
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        USED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_and_a_small_answer_always_fits() {
        let [mut one, mut other, mut small]: [Share; 3] = Default::default();
        assert!(one.resize(MAX_BYTES) && one.resize(MAX_BYTES));
        assert!(!other.resize(FREE_BYTES + 1) && small.resize(FREE_BYTES));
        drop(one);
        assert!(other.resize(MAX_BYTES));
    }
}
