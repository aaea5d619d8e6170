//! A worker's join token, and whether it can be used.

use std::time::Duration;

use crate::agents::swarm::logic::JoinToken;
use crate::agents::swarm::logic::listing::Publishers;
use crate::engine::{SecretSource, ServerView, WatchedSecret};
use crate::model::time::millis;
use crate::model::{Problem, Reason};

const FILE_PERIOD: Duration = millis(250);

#[derive(Debug)]
pub struct WorkerToken {
    pub secret: WatchedSecret,
}

impl WorkerToken {
    pub fn new(source: SecretSource) -> Self {
        Self { secret: WatchedSecret::new(source, FILE_PERIOD) }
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
        let checked = |token| {
            Publishers::in_view(view)
                .map_or(Ok(()), |live| live.check_worker_token(&token))
                .map(|()| token)
        };
        Some(token.and_then(checked))
    }

    pub fn problems(&self, view: &ServerView) -> impl Iterator<Item = Problem> {
        self.usable(view)
            .and_then(Result::err)
            .into_iter()
            .chain(self.secret.consul_problem().cloned())
    }
}
