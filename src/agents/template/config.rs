//! The `[template.NAME]` sections.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::http::uri::PathAndQuery;
use rustix::process::Signal;
use toml::de::DeValue;

use super::io::{Probe, Reload};
use super::logic::{Template, ValueSettings};
use super::renderer;
use crate::agents::kind::{Agent, ConfigContext};
use crate::config::{ConfigError, Environment, MAX_FILE_BYTES, Section, values};
use crate::engine::config::{SELECTION_KEYS, destination, policy};
use crate::engine::{SecretSource, TrackingPolicy};
use crate::model::text::is_plain_name;
use crate::model::time::{millis, secs};
use crate::model::{Secret, Selector};
use crate::system::command::Command;
use crate::system::files::{Destination, read_text};
use crate::system::http::Location;

pub const KEYS: &[&str] = &[
    "source",
    "contents",
    "file",
    "check",
    "reload",
    "probe",
    "services",
    "values",
    "timeout",
    "reload_min_interval",
    "probe_interval",
    "probe_timeout",
];

#[derive(Clone, Debug, PartialEq)]
pub struct TemplateSettings {
    pub template: Template,
    pub source_file: Option<PathBuf>,
    pub file: Destination,
    pub services: BTreeMap<String, TrackingPolicy>,
    pub values: BTreeMap<String, ValueSettings>,
    /// `{file}` in an argument stands for the staged file.
    pub check: Option<Command>,
    pub reload: Option<Reload>,
    pub probe: Option<Probe>,
    /// For the check and the reload.
    pub timeout: Duration,
    pub reload_min_interval: Duration,
    pub probe_interval: Duration,
    pub probe_timeout: Duration,
}

pub fn read(
    section: &Section,
    context: &mut ConfigContext,
) -> Result<(Arc<dyn Agent>, Selector), ConfigError> {
    let selector = selector(section)?;
    let path =
        section.path("file")?.ok_or_else(|| section.error("file", "this key is required"))?;
    let values = value_settings(&section.section("values")?, context.environment)?;
    let span = |key, default| {
        Ok(section.get(key, values::span_within(millis(100)..=secs(3600)))?.unwrap_or(default))
    };
    let settings = TemplateSettings {
        template: template(section)?,
        source_file: section.path("source")?,
        file: destination(section, path, values.values().any(|value| value.is_secret))?,
        services: services(section)?,
        values,
        check: section.get("check", |value| check(value, section))?,
        reload: reload(section)?,
        probe: section.get("probe", |value| probe(value, section))?,
        timeout: span("timeout", secs(30))?,
        reload_min_interval: section.get("reload_min_interval", values::span)?.unwrap_or(secs(2)),
        probe_interval: span("probe_interval", secs(5))?,
        probe_timeout: span("probe_timeout", secs(5))?,
    };
    context.warnings.extend(settings.template.doubled_port());
    Ok((Arc::new(settings), selector))
}

fn with_details(service: &str) -> Selector {
    Selector { keeps_details: true, ..Selector::new(service) }
}

fn selector(section: &Section) -> Result<Selector, ConfigError> {
    if let Some(service) = section.get("service", values::name)? {
        return Ok(with_details(&service));
    }
    // `remove_after` is also the default for the further services.
    match SELECTION_KEYS.iter().find(|key| section.has(key) && **key != "remove_after") {
        Some(key) => Err(section.error(
            key,
            "this key needs `service`; set that too, or move this key into services.NAME",
        )),
        None => Ok(Selector::without_service()),
    }
}

fn services(section: &Section) -> Result<BTreeMap<String, TrackingPolicy>, ConfigError> {
    let misshapen = r#"expected services.NAME = { service = "..." }"#;
    let all = section.section("services").map_err(|_| section.error("services", misshapen))?;
    let remove_after = section.get("remove_after", values::span)?;
    let read = |name: &str| {
        if !is_plain_name(name) {
            return Err(all.error(name, "a name may have up to 64 letters, digits, - and _"));
        }
        let one = all.section(name).map_err(|_| all.error(name, misshapen))?;
        one.allow(&[SELECTION_KEYS])?;
        let mut defaults = TrackingPolicy::new(with_details(name));
        defaults.remove_after = remove_after.unwrap_or(defaults.remove_after);
        Ok((name.to_owned(), policy(&one, defaults)?))
    };
    all.keys().map(read).collect()
}

fn template(section: &Section) -> Result<Template, ConfigError> {
    match (section.path("source")?, section.get("contents", values::verbatim)?) {
        (Some(path), None) => {
            let unreadable =
                |error| section.error("source", format!("cannot read {}: {error}", path.display()));
            let source = read_text(&path, MAX_FILE_BYTES).map_err(unreadable)?;
            Ok(Template { origin: path.display().to_string(), source })
        }
        (None, Some(source)) => {
            Ok(Template { origin: format!("{}.contents", section.name()), source })
        }
        _ => Err(section.error("source", "set exactly one of source and contents")),
    }
}

/// Finds syntax errors. Even parsing a template can overflow the stack, so a child does it.
pub fn verify(sections: &[Section]) -> Result<(), ConfigError> {
    for section in sections {
        if let Some(why) = renderer::syntax_error(&template(section)?) {
            let key = if section.has("source") { "source" } else { "contents" };
            return Err(section.error(key, why));
        }
    }
    Ok(())
}

fn value_settings(
    all: &Section,
    environment: &Environment,
) -> Result<BTreeMap<String, ValueSettings>, ConfigError> {
    let read = |name: &str| {
        let misshapen = || {
            all.error(
                name,
                r#"expected one of { file = "..." }, { kv = "..." } or { env = "..." }"#,
            )
        };
        let section = all.section(name).map_err(|_| misshapen())?;
        section.allow(&[&["file", "kv", "env", "default", "secret"]])?;
        let source = match (
            section.path("file")?,
            section.get("kv", values::kv_key)?,
            section.get("env", values::text)?,
        ) {
            (Some(path), None, None) => SecretSource::File(path),
            (None, Some(key), None) => SecretSource::Key(key),
            (None, None, Some(name)) => {
                SecretSource::Variable { value: environment.get(&name).map(Secret::new), name }
            }
            _ => return Err(misshapen()),
        };
        let default = section.get("default", default)?;
        let is_secret = section.get("secret", values::flag)?.unwrap_or(true);
        Ok((name.to_owned(), ValueSettings { source, default, is_secret }))
    };
    all.keys().map(read).collect()
}

/// Text may be empty, which makes a value optional.
fn default(value: &DeValue) -> Result<Secret, String> {
    values::verbatim(value).or_else(|_| values::scalar(value)).map(Secret::new)
}

fn check(value: &DeValue, section: &Section) -> Result<Command, String> {
    let command = Some(values::command(section.folder())(value)?)
        .filter(|it| it.arguments.iter().any(|word| word.contains("{file}")));
    command.ok_or_else(|| {
        "one argument must contain {file}, so that the command checks the new file".into()
    })
}

fn reload(section: &Section) -> Result<Option<Reload>, ConfigError> {
    let Ok(table) = section.section("reload") else {
        return Ok(section.get("reload", values::command(section.folder()))?.map(Reload::Command));
    };
    table.allow(&[&["signal", "pid_file"]])?;
    match (table.get("signal", signal)?, table.path("pid_file")?) {
        (Some(signal), Some(pid_file)) => Ok(Some(Reload::Signal { signal, pid_file })),
        _ if section.has("reload") => {
            Err(section.error("reload", "a signal needs both signal and pid_file"))
        }
        _ => Ok(None),
    }
}

fn signal(value: &DeValue) -> Result<Signal, String> {
    Ok(match values::text(value)?.to_uppercase().trim_start_matches("SIG") {
        "HUP" => Signal::HUP,
        "INT" => Signal::INT,
        "QUIT" => Signal::QUIT,
        "TERM" => Signal::TERM,
        "USR1" => Signal::USR1,
        "USR2" => Signal::USR2,
        _ => return Err("expected HUP, INT, QUIT, TERM, USR1 or USR2".into()),
    })
}

fn probe(value: &DeValue, section: &Section) -> Result<Probe, String> {
    if value.is_array() {
        return values::command(section.folder())(value).map(Probe::Command);
    }
    let url = values::text(value)?;
    let (scheme, rest) = url
        .split_once("://")
        .filter(|(scheme, _)| scheme.to_lowercase().starts_with("http"))
        .ok_or("expected an http:// or https:// URL, or a command as a list of words")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    path.parse::<PathAndQuery>().map_err(|_| "the part after the host is not a URL path")?;
    Ok(Probe::Http {
        origin: Location::parse(&format!("{scheme}://{authority}"), 80, false)?,
        path,
    })
}
