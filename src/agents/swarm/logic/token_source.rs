//! A host's join token, and whether it can be used.

use std::time::Duration;

use super::JoinToken;
use super::listing::Publishers;
use crate::engine::{SecretSource, ServerView, WatchedSecret};
use crate::model::time::millis;
use crate::model::{Problem, Reason};

const FILE_PERIOD: Duration = millis(250);

#[derive(Debug)]
pub struct TokenSource {
    pub secret: WatchedSecret,
    is_for_manager: bool,
}

impl TokenSource {
    pub fn for_worker(source: SecretSource) -> Self {
        Self { secret: WatchedSecret::new(source, FILE_PERIOD), is_for_manager: false }
    }

    pub fn for_manager(key: String) -> Self {
        Self { is_for_manager: true, ..Self::for_worker(SecretSource::Key(key)) }
    }

    /// The token, or why it cannot be used. `None` until its source has answered or failed.
    pub fn usable(&self, view: &ServerView) -> Option<Result<JoinToken, Problem>> {
        let token = match self.secret.latest() {
            None => Err(self.secret.consul_problem()?.clone()),
            Some(Err(why)) => {
                let withheld =
                    self.secret.key().and_then(|_| Publishers::in_view(view)?.why_no_token());
                Err(withheld.unwrap_or_else(|| Problem::new(Reason::TokenMissing, why.to_string())))
            }
            Some(Ok(text)) => JoinToken::parse(text.expose(), &self.secret.source().to_string()),
        };
        match Publishers::in_view(view) {
            Some(live) if self.is_for_manager => Some(live.check_one_leader().and_then(|()| {
                token
                    .ok()
                    .filter(|token| live.has_issued(token))
                    .ok_or_else(|| self.no_manager_token())
            })),
            Some(live) => Some(token.and_then(|it| live.check_worker_token(&it).map(|()| it))),
            // A manager joins only a swarm that vouches for the token.
            None => Some(token).filter(|_| !self.is_for_manager),
        }
    }

    fn no_manager_token(&self) -> Problem {
        let message = format!("{} has no token for the running swarm", self.secret.source());
        Problem::new(Reason::TokenMissing, message).hint(
            "Set bootstrap = true on a manager too, and give both hosts the policy consul-swarm-bootstrap.hcl.",
        )
    }

    pub fn problems(&self, view: &ServerView) -> impl Iterator<Item = Problem> {
        self.usable(view)
            .and_then(Result::err)
            .into_iter()
            .chain(self.secret.consul_problem().cloned())
    }
}
