//! Keeps work in the state folder from holding up anything else, because that folder can hang.

use std::sync::{LazyLock, mpsc};
use std::thread;

use tokio::sync::{Semaphore, oneshot};

use super::off_thread;

type Work = Box<dyn FnOnce() + Send>;

/// The other threads for file work stay free for the agents' own files.
static WRITERS: Semaphore = Semaphore::const_new(8);

static QUEUE: LazyLock<mpsc::Sender<Work>> = LazyLock::new(|| {
    let (queue, waiting) = mpsc::channel::<Work>();
    // If it cannot start, the queue is closed, and each caller does its own work.
    let _ = thread::Builder::new().name("state".into()).spawn(|| waiting.into_iter().for_each(run));
    queue
});

fn run(work: Work) {
    work();
}

/// Queues a quick look at the state folder. These have a thread to themselves, so that a pause is
/// seen even while all the other threads wait for another disk.
pub fn on_state_thread<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> impl Future<Output = T> + Send + use<T, F> {
    let (answer, answered) = oneshot::channel();
    queue(move || drop(answer.send(work())));
    async {
        match answered.await {
            Ok(value) => value,
            // The work panicked, which ends a release build.
            Err(_) => std::future::pending().await,
        }
    }
}

/// The same, for work whose end nobody waits for.
pub fn queue(work: impl FnOnce() + Send + 'static) {
    QUEUE.send(Box::new(work)).unwrap_or_else(|refused| run(refused.0));
}

/// Runs a write in the state folder.
pub async fn write_state<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = WRITERS.acquire().await;
    off_thread(move || {
        let _permit = permit;
        work()
    })
    .await
}
