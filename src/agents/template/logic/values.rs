//! A template's named values. All of them are secrets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Action;
use crate::consul::{Observation, kv};
use crate::engine::{MissingSecret, SecretSource, WatchedSecret};
use crate::model::text::some_of;
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason, Secret};

pub type Values = BTreeMap<String, Secret>;

const FILE_PERIOD: Duration = secs(1);
/// Only the start of an output is shown, and a large value has many words to look for.
const MAX_REDACTED: usize = 2048;

#[derive(Debug)]
pub struct WatchedValues(BTreeMap<String, WatchedSecret>);

impl WatchedValues {
    pub fn new(sources: &BTreeMap<String, SecretSource>) -> Self {
        let watch = |source: &SecretSource| WatchedSecret::new(source.clone(), FILE_PERIOD);
        Self(sources.iter().map(|(name, source)| (name.clone(), watch(source))).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(WatchedSecret::key)
    }

    pub fn plan(&mut self, actions: &mut Vec<Action>, clock: &mut Clock) {
        for (name, value) in &mut self.0 {
            actions.extend(
                value.plan(clock).map(|path| Action::ReadValue { name: name.clone(), path }),
            );
        }
    }

    pub fn file_read(
        &mut self,
        name: &str,
        outcome: Result<Secret, MissingSecret>,
        clock: &mut Clock,
    ) {
        if let Some(value) = self.0.get_mut(name) {
            value.file_read(outcome, clock);
        }
    }

    pub fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.0.values_mut().for_each(|value| value.observe_key(key, observation));
    }

    /// Whether every source has answered or failed.
    pub fn has_answers(&self) -> bool {
        self.0.values().all(|value| value.latest().is_some() || value.consul_problem().is_some())
    }

    /// `None` unless every value is there.
    pub fn complete(&self) -> Option<Values> {
        self.0
            .iter()
            .map(|(name, value)| Some((name.clone(), value.latest()?.clone().ok()?)))
            .collect()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let missing = self.0.iter().filter_map(|(name, value)| match value.latest() {
            Some(Ok(_)) => None,
            Some(Err(why)) => Some(format!("values.{name}: {why}")),
            None => value
                .consul_problem()
                .map(|_| format!("values.{name}: {} could not be read", value.source())),
        });
        let missing = Some(some_of(missing)).filter(|message| !message.is_empty());
        let of_consul = self.0.values().filter_map(|value| value.consul_problem().cloned());
        of_consul.chain(missing.map(|message| Problem::new(Reason::ValueMissing, message)))
    }
}

/// What to take out of a command's output before it is shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Redaction {
    Values(Vec<Secret>),
    /// A command can print part of a secret, an encoded one or an old one, so no search finds them
    /// all.
    Everything,
}

impl Redaction {
    pub fn apply(&self, text: &str) -> String {
        match self {
            Self::Values(values) => {
                redact(&text[..text.floor_char_boundary(MAX_REDACTED)], values.iter())
            }
            Self::Everything => {
                "[withheld, as it may quote a value; `rejoin doctor` or `rejoin once` shows it]"
                    .into()
            }
        }
    }
}

/// Takes the values out of what a command printed. A checker tends to quote the word at which it
/// stopped, and our filters escape some characters, so each word of a value goes too.
pub fn redact<'a>(text: &str, values: impl Iterator<Item = &'a Secret>) -> String {
    let wholes: Vec<&str> = values.map(Secret::expose).collect();
    let words = wholes.iter().flat_map(|value| {
        value.split(|c: char| c.is_whitespace() || c.is_control() || "\"'\\;{}$%".contains(c))
    });
    let mut secrets: Vec<&str> =
        wholes.iter().copied().chain(words.filter(|word| word.len() >= 4)).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    // NUL marks the places first, so that a short secret is not then found in the notice.
    let marked =
        secrets.into_iter().fold(text.replace('\0', ""), |text, secret| text.replace(secret, "\0"));
    marked.replace('\0', "[redacted]")
}
