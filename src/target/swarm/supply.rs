//! Where a worker's token comes from, and whether it is fit to use.

use super::Settings;
use super::action::Action;
use super::records::Publishers;
use super::token::JoinToken;
use crate::consul::{Observation, kv};
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, Job, millis};
use crate::servers::View;

#[derive(Debug)]
enum Source {
    /// A publisher never joins.
    Nowhere,
    Key(String),
    File(Job),
}

#[derive(Debug)]
pub struct Supply {
    source: Source,
    /// It stands while Consul is down.
    latest: Option<Result<JoinToken, Problem>>,
    consul_problem: Option<Problem>,
}

impl Supply {
    pub fn new(settings: &Settings) -> Self {
        let source = match settings.token_file {
            _ if settings.publish => Source::Nowhere,
            Some(_) => Source::File(Job::default()),
            None => Source::Key(settings.token_key.clone()),
        };
        Self { source, latest: None, consul_problem: None }
    }

    pub fn key(&self) -> Option<&str> {
        match &self.source {
            Source::Key(key) => Some(key),
            Source::Nowhere | Source::File(_) => None,
        }
    }

    pub fn plan(&mut self, is_needed: bool, clock: &mut Clock) -> Option<Action> {
        let Source::File(job) = &mut self.source else { return None };
        (is_needed && job.start(clock)).then_some(Action::ReadTokenFile)
    }

    pub fn read_file(&mut self, token: Result<JoinToken, Problem>, clock: &mut Clock) {
        if let Source::File(job) = &mut self.source {
            job.finish(clock.about(millis(250)), clock);
        }
        self.latest = Some(token);
    }

    pub fn hear(&mut self, observation: &Observation<kv::Value>) {
        self.consul_problem = observation.problem().cloned();
        let Some(value) = observation.fresh() else { return };
        let source = format!("the key {}", self.key().unwrap_or_default());
        self.latest = Some(match value {
            Some(text) => JoinToken::parse(text.expose(), &source),
            None => Err(Problem::new(Reason::TokenMissing, format!("{source} does not exist"))),
        });
    }

    /// The token, or why it cannot be used. `None` until its source has answered or failed.
    pub fn fitting(&self, view: &View) -> Option<Result<&JoinToken, Problem>> {
        Some(match &self.latest {
            None => Err(self.consul_problem.clone()?),
            Some(Err(problem)) => Err(problem.clone()),
            Some(Ok(token)) => {
                Publishers::in_view(view).map_or(Ok(()), |live| live.check(token)).map(|()| token)
            }
        })
    }

    pub fn obstacles(&self, view: &View) -> impl Iterator<Item = Problem> {
        self.fitting(view).and_then(Result::err).into_iter().chain(self.consul_problem.clone())
    }
}
