//! Walks a TOML document, so that every error has its file, line and key.

use std::fmt::Display;
use std::path::PathBuf;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Origin, values};
use crate::model::text::{line_at, nearest, one_line};

/// It quotes no line of the file, because a secret may have been put there by mistake.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    place: String,
    message: String,
}

impl ConfigError {
    pub fn new(place: impl Display, message: impl Display) -> Self {
        let tidy = |text: String| one_line(&text, 600);
        Self { place: tidy(place.to_string()), message: tidy(message.to_string()) }
    }
}

pub struct Document<'a> {
    text: &'a str,
    origin: &'a Origin,
    table: DeTable<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str, origin: &'a Origin) -> Result<Self, ConfigError> {
        match DeTable::parse(text) {
            Ok(table) => Ok(Self { text, origin, table: table.into_inner() }),
            Err(error) => {
                let number = line_at(text, error.span().map_or(0, |span| span.start));
                let line = text.lines().nth(number - 1).unwrap_or_default();
                let place = format!("{origin}:{number}");
                Err(ConfigError::new(place, explain_syntax(error.message(), line)))
            }
        }
    }

    pub fn root(&self) -> Section<'_> {
        Section { document: self, name: String::new(), table: Some(&self.table), offset: None }
    }
}

/// Names the usual causes, which a TOML parser describes only by their symptoms.
fn explain_syntax(message: &str, line: &str) -> String {
    let line = line.trim();
    let is_key = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let key = line.split_once(['=', ':']).map(|(key, _)| key.trim()).filter(|key| is_key(key));
    let invisible = line.chars().find(|c| {
        !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}'))
    });
    let value = line.split_once('=').map(|(_, value)| value.trim_start());
    let advice = if line.contains(['“', '”', '‘', '’', '„']) {
        "the line has curly quotes; use straight ones".to_owned()
    } else if let Some(space) = invisible {
        format!("the line has an invisible U+{:04X}; use a plain space", u32::from(space))
    } else if line.starts_with(['/', ';']) {
        "a comment starts with #".to_owned()
    } else if value.is_none() && (key.is_some() || line.ends_with('{')) {
        "this file is TOML: write [section] and key = value".to_owned()
    } else if value.is_some_and(|value| !value.starts_with(['"', '\'', '[', '{']))
        && !message.contains("duplicate")
    {
        format!("{message}; text, durations and addresses need double quotes")
    } else {
        message.to_owned()
    };
    key.map_or(advice.clone(), |key| format!("{key}: {advice}"))
}

/// A table, or the place where one could have been.
pub struct Section<'a> {
    document: &'a Document<'a>,
    name: String,
    table: Option<&'a DeTable<'a>>,
    offset: Option<usize>,
}

impl<'a> Section<'a> {
    fn value(&self, key: &str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.table?.get(key)
    }

    fn full_name(&self, key: &str) -> String {
        if self.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.name) }
    }

    /// With its parents, as in `template.proxy`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.table.into_iter().flatten().map(|(key, _)| key.get_ref().as_ref())
    }

    /// An error at the key's line, or at the section's if the key is absent.
    pub fn error(&self, key: &str, message: impl Display) -> ConfigError {
        let Document { text, origin, .. } = self.document;
        let offset = self.value(key).map(|value| value.span().start).or(self.offset);
        let line = offset.map(|offset| format!(":{}", line_at(text, offset))).unwrap_or_default();
        let key = one_line(&self.full_name(key), 100);
        ConfigError::new(format!("{origin}{line}"), format!("{key}: {message}"))
    }

    /// Refuses any other key. Call it first: a misspelt key explains a missing one.
    pub fn allow(&self, groups: &[&[&str]]) -> Result<(), ConfigError> {
        let known = groups.concat();
        let Some(key) = self.keys().find(|key| !known.contains(key)) else { return Ok(()) };
        let advice =
            if !self.name.is_empty() && ["listen", "remote_details", "state_dir"].contains(&key) {
                "it belongs above the first [section]".to_owned()
            } else if let Some(similar) = nearest(key, known.iter().copied()) {
                format!("did you mean `{similar}`?")
            } else {
                format!("the valid keys here are {}", known.join(", "))
            };
        Err(self.error(key, format!("unknown key; {advice}")))
    }

    pub fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(&DeValue) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let read = self.value(key).map(|value| read(value.get_ref()));
        read.transpose().map_err(|why| self.error(key, why))
    }

    /// The config file's folder.
    pub fn folder(&self) -> PathBuf {
        self.document.origin.folder()
    }

    /// A relative path starts at the config file's folder, so it means the same to every command.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        self.get(key, values::path(self.folder()))
    }

    pub fn section(&self, key: &str) -> Result<Self, ConfigError> {
        let name = self.full_name(key);
        let value = self.value(key);
        let table = value.map(|value| value.get_ref().as_table().ok_or(()));
        let table = table
            .transpose()
            .map_err(|()| self.error(key, format!("expected a [{name}] section")))?;
        Ok(Self {
            document: self.document,
            name,
            table,
            offset: value.map(|value| value.span().start),
        })
    }
}
