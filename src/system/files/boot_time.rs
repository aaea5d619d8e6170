//! Moments that can be saved, and that a jump of the wall clock does not move.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootTime {
    boot_id: String,
    uptime_ms: u64,
}

impl BootTime {
    pub fn now() -> Self {
        let boot_id =
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        let uptime_ms = uptime.as_millis().try_into().unwrap_or(u64::MAX);
        Self { boot_id: boot_id.trim().to_owned(), uptime_ms }
    }

    /// The least time that can have passed. A stamp from an earlier boot is as old as this boot.
    pub fn age_at(&self, now: &Self) -> Duration {
        let then = if self.boot_id == now.boot_id { self.uptime_ms } else { 0 };
        Duration::from_millis(now.uptime_ms.checked_sub(then).unwrap_or(now.uptime_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::millis;

    #[test]
    fn age_counts_from_the_stamp_or_from_a_later_boot() {
        let stamp = |boot_id: &str, uptime_ms| BootTime { boot_id: boot_id.into(), uptime_ms };
        assert_eq!(stamp("a", 100).age_at(&stamp("a", 350)), millis(250));
        assert_eq!(stamp("a", 100).age_at(&stamp("b", 350)), millis(350));
    }
}
