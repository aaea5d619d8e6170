//! Timers that wake an idle process as seldom as they can.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::model::time::{Beat, millis};

/// The beat that all routine checks of this process keep. Its phase is random, so that hosts which
/// started together do not keep step.
pub static BEAT: LazyLock<Beat> = LazyLock::new(|| {
    let now = Instant::now();
    Beat(now.checked_sub(millis(fastrand::u64(..60_000))).unwrap_or(now))
});

/// A kernel timer, which wakes the thread once. tokio's wakes it for each level of its wheel, which
/// is two or three times for a sleep of seconds.
pub struct Timer(Option<AsyncFd<OwnedFd>>);

impl Timer {
    /// Call it on the runtime that will use it. With no descriptor to spare, it uses tokio's timer.
    #[expect(clippy::new_without_default, reason = "it needs a runtime")]
    #[expect(deprecated, reason = "it is unsound only if the descriptor can close, and we own it")]
    pub fn new() -> Self {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags).ok();
        Self(timer.and_then(|timer| AsyncFd::with_interest(timer, Interest::READABLE).ok()))
    }

    pub async fn sleep_until(&mut self, moment: Instant) {
        if self.wait_for_kernel(moment).await.is_err() {
            tokio::time::sleep_until(moment.into()).await;
        }
    }

    /// Sleeps for at most `period`.
    pub async fn sleep_on_beat(&mut self, period: Duration) {
        let now = Instant::now();
        self.sleep_until(now + BEAT.next_in(period, now)).await;
    }

    async fn wait_for_kernel(&self, moment: Instant) -> io::Result<()> {
        let timer = self.0.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        // A sleep that was cancelled may have left the timer ready, so only the clock is believed.
        loop {
            // Zero would stop the timer. Waiting even for a past moment lets other tasks run.
            let left =
                moment.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &once)?;
            timer.readable().await?.clear_ready();
            if Instant::now() >= moment {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn a_cancelled_sleep_does_not_end_the_next_one_early() {
        for mut timer in [Timer::new(), Timer(None)] {
            let _ = timeout(Duration::ZERO, timer.sleep_until(Instant::now() + millis(5))).await;
            sleep(millis(10)).await;
            let moment = Instant::now() + millis(20);
            timer.sleep_until(moment).await;
            assert!(Instant::now() >= moment);
            timer.sleep_until(moment).await;
        }
    }
}
