//! Notices when the local agent loses its servers, or has them again, and tells the watches.
//!
//! A long poll to a server that has gone silent stays open for up to a minute after the agent has
//! given up on that server. And a watch that has been failing may sleep for 8 s.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::sleep;

use super::{Consul, reply};
use crate::model::time::{Clock, millis, secs};
use crate::system::http::{Call, Client, Error, Reply};
use crate::system::lock;

/// How often the agent is asked while long polls are quiet, however many watches there are.
const PERIOD: Duration = secs(15);
const TIMEOUT: Duration = millis(1500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Answered,
    Unanswered,
    Stranded,
}

/// Targets with different tokens have different clients, and all of them need the news.
static CHANGE: Notify = Notify::const_new();

#[derive(Default)]
pub struct Link {
    state: Mutex<State>,
    asked_at: Mutex<Option<Instant>>,
}

/// Ends at the first change after this call.
pub fn changed() -> Notified<'static> {
    CHANGE.notified()
}

impl Consul {
    /// The call needs no token, and any server answers it from memory.
    pub async fn ask_for_leader(&self, client: &Client) -> Result<Reply, Error> {
        *lock(&self.link.asked_at) = Some(Instant::now());
        let reply =
            client.call(Call::get("/v1/status/leader").without_token().within(TIMEOUT)).await;
        let state = match &reply {
            Ok(reply) if reply.status.is_success() => State::Answered,
            Ok(reply) if reply::is_stranded(reply.status, &reply.excerpt()) => State::Stranded,
            Ok(busy) if reply::is_busy(busy.status) => return reply,
            _ => State::Unanswered,
        };
        let old = std::mem::replace(&mut *lock(&self.link.state), state);
        if state != old && state != State::Unanswered {
            CHANGE.notify_waiters();
        }
        reply
    }

    /// Runs beside a long poll, and ends when that can no longer be trusted.
    pub(super) async fn until_stranded(&self) {
        loop {
            let period = Clock::new(Instant::now(), &mut fastrand::Rng::new()).about(PERIOD);
            sleep(period).await;
            let is_due = lock(&self.link.asked_at).is_none_or(|at| at.elapsed() >= period);
            if is_due {
                let _ = Box::pin(self.ask_for_leader(&self.client)).await;
            }
            if *lock(&self.link.state) == State::Stranded {
                return;
            }
        }
    }
}
