//! A template's named values, and keeping the secret ones out of what is shown.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Action;
use crate::consul::{Observation, kv};
use crate::engine::{MissingSecret, SecretSource, WatchedSecret};
use crate::model::text::some_of;
use crate::model::time::{Clock, secs};
use crate::model::{Problem, Reason, Secret};

pub type Secrets = BTreeMap<String, Secret>;

const FILE_PERIOD: Duration = secs(1);
/// Only the start of an output is shown, and a large value has many words to look for.
const MAX_REDACTED: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub struct ValueSettings {
    pub source: SecretSource,
    /// For when the source is known not to exist.
    pub default: Option<Secret>,
    pub is_secret: bool,
}

#[derive(Debug)]
struct WatchedValue {
    watch: WatchedSecret,
    settings: ValueSettings,
}

impl WatchedValue {
    /// `None` until the source has answered. So no default is used only because Consul is down.
    fn latest(&self) -> Option<Result<&Secret, &MissingSecret>> {
        Some(match (self.watch.latest()?, &self.settings.default) {
            (Err(MissingSecret::Absent(_)), Some(default)) => Ok(default),
            (latest, _) => latest.as_ref(),
        })
    }
}

#[derive(Debug)]
pub struct WatchedValues(BTreeMap<String, WatchedValue>);

impl WatchedValues {
    pub fn new(all: &BTreeMap<String, ValueSettings>) -> Self {
        let watch = |settings: &ValueSettings| WatchedValue {
            watch: WatchedSecret::new(settings.source.clone(), FILE_PERIOD),
            settings: settings.clone(),
        };
        Self(all.iter().map(|(name, settings)| (name.clone(), watch(settings))).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(|value| value.watch.key())
    }

    pub fn plan(&mut self, actions: &mut Vec<Action>, clock: &mut Clock) {
        for (name, value) in &mut self.0 {
            let to_read = value.watch.plan(clock);
            actions.extend(to_read.map(|path| Action::ReadValue { name: name.clone(), path }));
        }
    }

    pub fn file_read(
        &mut self,
        name: &str,
        outcome: Result<Secret, MissingSecret>,
        clock: &mut Clock,
    ) {
        if let Some(value) = self.0.get_mut(name) {
            value.watch.file_read(outcome, clock);
        }
    }

    pub fn observe_key(&mut self, key: &str, observation: &Observation<kv::Value>) {
        self.0.values_mut().for_each(|value| value.watch.observe_key(key, observation));
    }

    /// Whether every source has answered or failed.
    pub fn has_answers(&self) -> bool {
        self.0.values().all(|it| it.latest().is_some() || it.watch.consul_problem().is_some())
    }

    /// The plain values and the secret ones. `None` unless every value is there.
    pub fn complete(&self) -> Option<(BTreeMap<String, String>, Secrets)> {
        let (mut plain, mut secrets) = (BTreeMap::new(), Secrets::new());
        for (name, value) in &self.0 {
            let text = value.latest()?.ok()?;
            if value.settings.is_secret {
                secrets.insert(name.clone(), text.clone());
            } else {
                plain.insert(name.clone(), text.expose().to_owned());
            }
        }
        Some((plain, secrets))
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let missing = self.0.iter().filter_map(|(name, value)| match value.latest() {
            Some(Ok(_)) => None,
            Some(Err(why)) if value.settings.default.is_some() => {
                Some(format!("values.{name}: {why}; the default applies only if it does not exist"))
            }
            Some(Err(why)) => Some(format!("values.{name}: {why}")),
            None => value
                .watch
                .consul_problem()
                .map(|_| format!("values.{name}: {} could not be read", value.watch.source())),
        });
        let missing = Some(some_of(missing)).filter(|message| !message.is_empty());
        let of_consul = self.0.values().filter_map(|value| value.watch.consul_problem().cloned());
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
                "[withheld, because it may contain a secret; `rejoin doctor` or `rejoin once` shows it]"
                    .into()
            }
        }
    }
}

/// Takes the values out of what a command printed. A checker tends to quote the word at which it
/// stopped, and our filters escape some characters, so each word of a value goes too.
pub fn redact<'a>(text: &str, values: impl Iterator<Item = &'a Secret>) -> String {
    let wholes: Vec<&str> = values.map(Secret::expose).filter(|it| !it.is_empty()).collect();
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
