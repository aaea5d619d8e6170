//! Writes the daemon's log on a thread of its own, so that a pipe which nobody reads stops nothing.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{io, mem, thread};

use crate::model::time::secs;
use crate::system::lock;

/// Lines beyond this are dropped, and counted.
const MAX_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = secs(1);

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Of those, and of the line that is being written.
    bytes: usize,
    dropped: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, dropped: 0 });
static CHANGED: Condvar = Condvar::new();

/// Each write must be one whole line.
#[derive(Clone, Copy)]
pub struct LogQueue(());

impl LogQueue {
    pub fn start() -> io::Result<Self> {
        thread::Builder::new().name("log".into()).spawn(write_lines).map(|_| Self(()))
    }

    /// Gives the lines so far a moment to be written, before the process ends.
    pub fn drain(self) {
        drop(CHANGED.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, |queue| queue.bytes > 0));
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&QUEUE);
        if queue.bytes + line.len() > MAX_BYTES {
            queue.dropped += 1;
        } else {
            queue.bytes += line.len();
            queue.lines.push_back(line.to_vec());
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines() {
    while let Ok(mut queue) = CHANGED.wait_while(lock(&QUEUE), |queue| queue.lines.is_empty()) {
        let line = queue.lines.pop_front().unwrap_or_default();
        let dropped = if queue.lines.is_empty() { mem::take(&mut queue.dropped) } else { 0 };
        drop(queue);
        let _ = io::stderr().write_all(&line);
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, because nothing read the log");
        }
        lock(&QUEUE).bytes -= line.len();
        CHANGED.notify_all();
    }
}
