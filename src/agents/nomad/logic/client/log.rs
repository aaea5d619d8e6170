//! Finds out, in Nomad's own words, why a client is out, and what those words mean.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{ClientMonitor, LogExcerpt, LogSource};
use crate::agents::nomad::logic::condition::Loss;
use crate::agents::nomad::logic::{Action, Condition};
use crate::engine::{Job, Plan};
use crate::model::certificate::tls_error_in;
use crate::model::time::{Backoff, Clock, secs};
use crate::model::{Endpoint, Problem, Reason};

/// Most rescues are over within this time, and then the log is not read at all.
const QUICK_RESCUE: Duration = secs(2);
/// Outlasts the longest pause between two of the client's attempts.
const ERROR_VALID_FOR: Duration = secs(75);
const STORED_LOG: Backoff = Backoff { first: secs(1), max: secs(10) };
const MONITOR_PAUSE: Duration = secs(3);

/// An error that the client got from its servers.
#[derive(Debug)]
struct RpcError {
    words: String,
    at: Instant,
}

#[derive(Debug, Default)]
pub struct ClientLog {
    /// A single pass has no time to wait for the next error.
    is_single_pass: bool,
    out_since: Option<Instant>,
    stored_job: Job,
    monitor_job: Job,
    rpc_error: Option<RpcError>,
    start_error: Option<String>,
    has_identity_expired: Option<bool>,
    /// The address that the client last failed to reach. Under ACLs, nothing else may show its list.
    dialed: Option<(Endpoint, Instant)>,
}

/// What an error means.
#[derive(Debug)]
pub enum Cause {
    /// A restart would not cure it.
    Lasting(Problem),
    /// The servers have forgotten a node that was registered. A restart registers it anew.
    Forgotten(Problem),
    Unrecognised(String),
}

impl ClientLog {
    pub fn new(is_single_pass: bool) -> Self {
        Self { is_single_pass, ..Self::default() }
    }

    pub fn plan(
        &mut self,
        condition: &Condition,
        client: &ClientMonitor,
        plan: &mut Plan<Action>,
        clock: &mut Clock,
    ) {
        if condition.is_heartbeating() {
            (self.out_since, self.rpc_error, self.start_error, self.dialed) = Default::default();
            self.has_identity_expired = None;
        }
        let is_stranded = *condition == Condition::Stranded(Loss::NoHeartbeat);
        if !is_stranded && !matches!(condition, Condition::Absent(_)) {
            return;
        }
        if self.out_since.is_none() {
            self.out_since = Some(clock.now);
            self.stored_job.run_now(clock);
        }
        if !self.has_lasted(clock) {
            return;
        }
        plan.start_if_due(&mut self.stored_job, clock, || Action::ReadLog(LogSource::Stored));
        let takes_calls = client.accepts_calls() && !client.is_stalled(clock);
        if is_stranded && takes_calls && !self.is_single_pass {
            plan.start_if_due(&mut self.monitor_job, clock, || Action::ReadLog(LogSource::Monitor));
        }
    }

    /// The client has been out for longer than a rescue that goes well.
    pub fn has_lasted(&self, clock: &mut Clock) -> bool {
        self.out_since
            .is_some_and(|since| self.is_single_pass || clock.reached(since + QUICK_RESCUE))
    }

    pub fn is_reading(&self) -> bool {
        self.stored_job.is_running()
    }

    pub fn log_read(&mut self, source: LogSource, excerpt: LogExcerpt, clock: &mut Clock) {
        match source {
            LogSource::Monitor => self.monitor_job.finish(MONITOR_PAUSE, clock),
            LogSource::Stored => {
                self.stored_job.retry(STORED_LOG, Duration::ZERO, clock);
                self.start_error = excerpt.start_error;
            }
        }
        self.has_identity_expired = excerpt.has_identity_expired.or(self.has_identity_expired);
        if let Some((words, age)) = excerpt.rpc_error
            && let Some(at) = clock.now.checked_sub(age)
        {
            self.note_dial(&words, at);
            self.note(&words, at);
        }
    }

    /// Takes in the reply to a push or a forwarded call. It counts only if it is recognised, as
    /// the log has the error that matters.
    pub fn call_failed(&mut self, reply: &str, now: Instant) {
        self.note_dial(reply, now);
        if explain(reply).is_some() {
            self.note(reply, now);
        }
    }

    fn note_dial(&mut self, words: &str, at: Instant) {
        let dialed = || words.split_once("dial tcp ")?.1.split_once(": ")?.0.parse().ok();
        self.dialed = dialed().map(|server| (server, at)).or(self.dialed.take());
    }

    pub fn last_dialed(&self, now: Instant) -> Option<&Endpoint> {
        self.dialed.as_ref().filter(|(_, at)| now < *at + ERROR_VALID_FOR).map(|(server, _)| server)
    }

    fn note(&mut self, words: &str, at: Instant) {
        let words = words.trim().rsplit("rpc error: ").next().unwrap_or_default();
        // The words become a message, which must not change with each port or time in them.
        let shape = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        match &mut self.rpc_error {
            Some(last) if last.at > at => {}
            Some(last) if shape(&last.words) == shape(words) => last.at = at,
            _ => self.rpc_error = Some(RpcError { words: words.to_owned(), at }),
        }
    }

    pub fn start_error(&self) -> Option<&str> {
        self.start_error.as_deref()
    }

    /// For a stranded client. `intro_token` is its `intro_token.jwt`, if it has one.
    pub fn cause(
        &self,
        client: &ClientMonitor,
        intro_token: Option<&Path>,
        now: Instant,
    ) -> Option<Cause> {
        let is_current = |error: &&RpcError| {
            now < error.at + ERROR_VALID_FOR && !client.has_heartbeat_after(error.at)
        };
        let words = &self.rpc_error.as_ref().filter(is_current)?.words;
        if !words.contains("Permission denied") {
            return Some(
                explain(words).map_or_else(|| Cause::Unrecognised(words.clone()), Cause::Lasting),
            );
        }
        let rejected = |message: &str, hint: &str| {
            Problem::new(Reason::NodeRejected, message).hint(hint).detail(words)
        };
        let restart =
            "Restart the Nomad client, or set [nomad] restart. Running tasks survive a restart.";
        Some(match intro_token {
            _ if self.has_identity_expired == Some(true) => Cause::Forgotten(rejected(
                "the node's identity expired while the client was disconnected, so the servers refuse it",
                restart,
            )),
            Some(file) => Cause::Lasting(rejected(
                "the servers refuse this node; its introduction token in intro_token.jwt may \
                 be expired, or from before the servers' state was wiped",
                &format!(
                    "Delete {} and restart the client. If the servers require a token, put a new one there.",
                    file.display()
                ),
            )),
            None if client.heartbeat().is_some() => Cause::Forgotten(rejected(
                match self.has_identity_expired {
                    Some(_) => {
                        "the servers no longer know this node; their state may have been wiped"
                    }
                    None => {
                        "the servers no longer know this node; their state may have been wiped, or its identity has expired"
                    }
                },
                restart,
            )),
            None => Cause::Lasting(rejected(
                "the servers refuse to register this node: they require an introduction token, or do not accept its stored identity",
                "Put the output of `nomad node intro create` in intro_token.jwt in the client's state folder, and restart it.",
            )),
        })
    }
}

fn explain(words: &str) -> Option<Problem> {
    let problem = if words.contains("secret ID does not match") {
        Problem::new(Reason::NodeRejected, "the servers have another secret for this node's ID")
            .hint("Restore secret-id in the client's state folder, or delete client-id there to join as a new node. Then restart it.")
    } else if words.contains("No path to region") {
        Problem::new(Reason::WrongRegion, "the client's servers have no path to its region")
    } else if words.contains("No cluster leader") {
        Problem::new(Reason::NoLeader, "the servers answer, but have no leader")
    } else {
        let fault = tls_error_in(words)?;
        Problem::new(
            Reason::TlsFailed,
            format!("TLS between the client and its servers fails: {fault}"),
        )
    };
    Some(problem.detail(words))
}
