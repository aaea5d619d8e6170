//! A template's named values. All of them are secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::consul::{Observation, kv};
use crate::disk::read_text;
use crate::problem::{Problem, Reason};
use crate::text;
use crate::transport::Secret;

pub type Values = BTreeMap<String, Secret>;

#[derive(Clone, Debug, PartialEq)]
pub enum ValueSource {
    File(PathBuf),
    Key(String),
    Variable { name: String, value: Option<Secret> },
}

/// A value, or the rest of a sentence about why there is none.
pub type Reading = Result<Secret, String>;

/// The spaces and line breaks around a value are how it was saved, and not part of it.
fn tidy(text: Option<&str>, place: impl std::fmt::Display) -> Reading {
    match text.map(str::trim) {
        None => Err(format!("{place} does not exist")),
        Some("") => Err(format!("{place} is empty")),
        Some(text) => Ok(Secret::new(text)),
    }
}

pub fn read_file(path: &Path) -> Reading {
    let text = read_text(path, 1 << 20)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    tidy(Some(&text), path.display())
}

#[derive(Debug)]
struct Slot {
    source: ValueSource,
    /// It stands while Consul is down.
    latest: Option<Reading>,
    consul_problem: Option<Problem>,
}

/// The latest word on each value.
#[derive(Debug)]
pub struct Supply(BTreeMap<String, Slot>);

impl Supply {
    pub fn new(sources: &BTreeMap<String, ValueSource>) -> Self {
        let slot = |source: &ValueSource| {
            let latest = match source {
                ValueSource::Variable { name, value } => Some(tidy(
                    value.as_ref().map(Secret::expose),
                    format_args!("the variable {name}"),
                )),
                ValueSource::File(_) | ValueSource::Key(_) => None,
            };
            Slot { source: source.clone(), latest, consul_problem: None }
        };
        Self(sources.iter().map(|(name, source)| (name.clone(), slot(source))).collect())
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter_map(|slot| match &slot.source {
            ValueSource::Key(key) => Some(key),
            _ => None,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.0.iter().filter_map(|(name, slot)| match &slot.source {
            ValueSource::File(path) => Some((name.clone(), path.clone())),
            _ => None,
        })
    }

    pub fn read(&mut self, name: &str, reading: Reading) {
        if let Some(slot) = self.0.get_mut(name) {
            slot.latest = Some(reading);
        }
    }

    pub fn hear(&mut self, key: &str, observation: &Observation<kv::Value>) {
        for slot in self
            .0
            .values_mut()
            .filter(|slot| matches!(&slot.source, ValueSource::Key(own) if own == key))
        {
            slot.consul_problem = observation.problem().cloned();
            if let Some(value) = observation.fresh() {
                slot.latest =
                    Some(tidy(value.as_ref().map(Secret::expose), format_args!("the key {key}")));
            } else if slot.latest.is_none() {
                slot.latest = Some(Err(format!("the key {key} could not be read")));
            }
        }
    }

    pub fn has_heard_all(&self) -> bool {
        self.0.values().all(|slot| slot.latest.is_some())
    }

    /// `None` unless every value is there.
    pub fn complete(&self) -> Option<Values> {
        self.0.iter().map(|(name, slot)| Some((name.clone(), slot.latest.clone()?.ok()?))).collect()
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let missing = self.0.iter().filter_map(|(name, slot)| {
            Some(format!("values.{name}: {}", slot.latest.as_ref()?.as_ref().err()?))
        });
        let missing = Some(text::some_of(missing)).filter(|message| !message.is_empty());
        let of_consul = self.0.values().filter_map(|slot| slot.consul_problem.clone());
        of_consul.chain(missing.map(|message| Problem::new(Reason::ValueMissing, message)))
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
