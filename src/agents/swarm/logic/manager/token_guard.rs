//! Keeps the join tokens out of keys that anyone can read.
//!
//! Each round asks Consul who can read each key, and withdraws a token that is exposed. A round
//! that fails proves nothing, so no token is then published or withdrawn. ACLs may change between
//! two rounds, so the executor asks once more just before it writes a token.

use std::mem;
use std::time::Duration;

use crate::agents::swarm::logic::Action;
use crate::consul::KeyAccess;
use crate::engine::Job;
use crate::model::time::{Backoff, Clock, millis, secs};
use crate::model::{Problem, Reason};

/// Consul logs each refusal as an error.
const WHILE_PRIVATE: Duration = secs(30);
const WHILE_PUBLIC: Duration = secs(3);
const RETRY: Backoff = Backoff { first: millis(250), max: secs(3) };

/// The key of one join token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenKey {
    pub name: String,
    /// Docker's word for the token: `worker` or `manager`.
    pub role: &'static str,
    /// Other hosts expect the token there. Any other key matters only while it holds a token.
    pub is_needed: bool,
}

impl TokenKey {
    pub fn rotation_command(&self) -> String {
        format!("docker swarm join-token --rotate {}", self.role)
    }
}

/// `keys` are the ones that anyone can read.
pub fn tokens_public(keys: &[&TokenKey]) -> Problem {
    let names = Vec::from_iter(keys.iter().map(|key| key.name.as_str())).join(" and ");
    let commands = Vec::from_iter(keys.iter().map(|key| key.rotation_command())).join("; ");
    let message = format!(
        "no ACL stops an anonymous caller from reading {names} in Consul, so rejoin publishes \
         no join token there"
    );
    Problem::new(Reason::TokensPublic, message).hint(format!(
        "Turn on Consul's ACLs, and do not let the anonymous token or any agent's default token read these \
         keys. If you trust the whole network, set allow_public_tokens = true instead. If a \
         token was ever published there, rotate it: {commands}"
    ))
}

#[derive(Debug, Default)]
pub struct TokenGuard {
    /// Empty with `allow_public_tokens`.
    keys: Vec<TokenKey>,
    round: Job,
    /// For each of `keys`, as of the last round that Consul answered.
    access: Vec<KeyAccess>,
    /// The round has its answers, and has not yet acted on them.
    is_fresh: bool,
    /// As of the last turn.
    could_withdraw: bool,
    check_problem: Option<Problem>,
    withdrawal_problem: Option<Problem>,
}

impl TokenGuard {
    pub fn new(keys: Vec<TokenKey>) -> Self {
        Self { keys, ..Self::default() }
    }

    fn findings(&self) -> impl Iterator<Item = (&TokenKey, KeyAccess)> {
        self.keys.iter().zip(self.access.iter().copied())
    }

    pub fn is_public(&self, key: &str) -> bool {
        self.findings().any(|(it, access)| it.name == key && access != KeyAccess::Private)
    }

    /// Before the first round has ended, the executor's own check decides.
    pub fn may_publish(&self, key: &str) -> bool {
        self.check_problem.is_none() && !self.is_public(key)
    }

    pub fn has_answer(&self) -> bool {
        self.check_problem.is_none() && self.access.len() == self.keys.len()
    }

    pub fn is_settled(&self) -> bool {
        !self.round.is_running()
    }

    /// `may_withdraw` says that we may act, and that the keys are our own swarm's.
    pub fn plan(&mut self, may_withdraw: bool, clock: &mut Clock) -> Option<Action> {
        let could_withdraw = mem::replace(&mut self.could_withdraw, may_withdraw);
        if mem::take(&mut self.is_fresh) {
            let exposed = self.findings().filter(|(_, access)| *access == KeyAccess::Exposed);
            let exposed: Vec<_> = exposed.map(|(key, _)| key.clone()).collect();
            if may_withdraw && !exposed.is_empty() {
                return Some(Action::WithdrawTokens(exposed));
            }
            self.withdrawn(Ok(()), clock);
        }
        // A withdrawal that had to wait needs a new answer.
        if may_withdraw && !could_withdraw && self.access.contains(&KeyAccess::Exposed) {
            self.round.run_now(clock);
        }
        (!self.keys.is_empty() && self.round.is_due(clock)).then(|| {
            self.round.start(clock);
            Action::CheckTokenKeys(self.keys.clone())
        })
    }

    pub fn checked(&mut self, outcome: Result<Vec<KeyAccess>, Problem>, clock: &mut Clock) {
        match outcome {
            Ok(access) => (self.access, self.is_fresh, self.check_problem) = (access, true, None),
            Err(problem) => {
                self.check_problem = Some(problem);
                self.round.retry(RETRY, Duration::ZERO, clock);
            }
        }
    }

    pub fn withdrawn(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.withdrawal_problem = outcome.err();
        let period = if self.public_keys().is_empty() { WHILE_PRIVATE } else { WHILE_PUBLIC };
        self.round.finish(clock.about(period), clock);
    }

    /// The executor may have refused a write, on newer facts than the last round's.
    pub fn write_ended(&mut self, outcome: &Result<(), Problem>, clock: &mut Clock) {
        if outcome.as_ref().is_err_and(|problem| problem.reason == Reason::TokensPublic) {
            self.round.run_now(clock);
        }
    }

    fn public_keys(&self) -> Vec<&TokenKey> {
        let matters = |(key, access): &(&TokenKey, KeyAccess)| match access {
            KeyAccess::Private => false,
            KeyAccess::Public => key.is_needed,
            KeyAccess::Exposed => true,
        };
        self.findings().filter(matters).map(|(key, _)| key).collect()
    }

    pub fn why_public(&self) -> Option<Problem> {
        let public = self.public_keys();
        (!public.is_empty()).then(|| tokens_public(&public))
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        [self.why_public(), self.check_problem.clone(), self.withdrawal_problem.clone()]
            .into_iter()
            .flatten()
    }
}
