//! Renders a template. It has no clock, randomness or file access, so equal inputs give equal
//! bytes on every host.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Enumerator, Object, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use serde::{Deserialize, Serialize};

use super::{Values, format, quote};
use crate::model::text::one_line;
use crate::model::{Server, ServerSet};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// One for each step, and for each 64 bytes made. It bounds time and memory alike on every host.
const FUEL: u64 = 5_000_000;
/// Stands for a value that is not at hand. It passes for a number, a name or a token.
const STAND_IN: &str = "46494649";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Its file, or the key that holds it.
    pub origin: String,
    pub source: String,
}

/// What to do with a template. It has no `Debug`, because it may hold values.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Only look for syntax errors.
    Parse,
    /// Give contents that are not empty, and that parse if the file's name says what they are.
    Render { servers: ServerSet, values: BTreeMap<String, String> },
    /// Give the output with every value replaced, so that none of its lines holds a secret.
    WithoutValues { servers: ServerSet, names: Vec<String> },
    /// Render made-up servers and values, to find mistakes offline.
    Trial { count: usize, tags: Vec<String>, meta: Vec<(String, String)>, names: Vec<String> },
}

impl Task {
    pub fn render(servers: &ServerSet, values: &Values) -> Self {
        let values = values.iter().map(|(name, value)| (name.clone(), value.expose().to_owned()));
        Self::Render { servers: servers.clone(), values: values.collect() }
    }
}

impl Template {
    /// This can crash or run for ever, so only the renderer's process calls it.
    pub fn perform(&self, task: &Task, file: &Path) -> Result<String, String> {
        let explain = |error| self.explain(&error);
        let text = match task {
            Task::Parse => {
                engine().map_err(explain)?.template_from_str(&self.source).map_err(explain)?;
                return Ok(String::new());
            }
            Task::WithoutValues { servers, names } => {
                return self.run(context(describe_all(servers), stand_ins(names))).map_err(explain);
            }
            Task::Render { servers, values } => {
                let values = values.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                self.run(context(describe_all(servers), values))
            }
            Task::Trial { count, tags, meta, names } => {
                self.run(context(made_up(*count, tags, meta), stand_ins(names)))
            }
        };
        let text = text.map_err(explain)?;
        format::verify(file, &text).map(|()| text)
    }

    fn run(&self, context: Value) -> Result<String, Error> {
        let mut output = Bounded(Vec::new());
        engine()?.template_from_str(&self.source)?.render_captured_to(context, &mut output)?;
        Ok(String::from_utf8_lossy(&output.0).into_owned())
    }

    /// Quotes the template, and the engine only where it cannot be quoting a value.
    fn explain(&self, error: &Error) -> String {
        use ErrorKind::*;
        let cause = match (error.kind(), error.detail()) {
            (OutOfFuel, _) => "the template is over its limit of work".to_owned(),
            (WriteFailure, _) => {
                format!("the output is over the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)
            }
            (
                quote::OWN_ERROR | SyntaxError | UnknownFilter | UnknownTest | UnknownFunction,
                Some(detail),
            ) => detail.to_owned(),
            (kind, _) => kind.to_string(),
        };
        let Some(number) = error.line() else { return format!("{}: {cause}", self.origin) };
        // After a syntax error, we cannot tell where the tag ends and plain text begins.
        let tag = error
            .range()
            .filter(|_| error.kind() != SyntaxError)
            .and_then(|range| tag_around(&self.source, range));
        let code = tag
            .map(|tag| format!(", in {}", one_line(&without_strings(tag), 120)))
            .unwrap_or_default();
        format!("{}:{number}: {cause}{code}", self.origin)
    }
}

/// The `{{ }}` or `{% %}` that holds an expression. An operator may have put a secret in the plain
/// text around it, which must not be quoted.
fn tag_around(source: &str, expression: Range<usize>) -> Option<&str> {
    let (before, after) = (source.get(..expression.start)?, source.get(expression.end..)?);
    let start = before.rfind("{{").max(before.rfind("{%"))?;
    let closing = if source[start..].starts_with("{{") { "}}" } else { "%}" };
    let is_inside =
        !before[start..].contains(closing) && !source.get(expression.clone())?.contains(closing);
    source.get(start..expression.end + after.find(closing)? + closing.len()).filter(|_| is_inside)
}

/// A string in an expression can be a secret too. One that names a key, as in `meta["zone"]`, stays.
fn without_strings(tag: &str) -> String {
    let (mut shown, mut rest) = (String::new(), tag.chars());
    while let Some(c) = rest.next() {
        if !matches!(c, '"' | '\'') {
            shown.push(c);
            continue;
        }
        let mut text = String::new();
        while let Some(inner) = rest.next().filter(|inner| *inner != c) {
            text.extend(if inner == '\\' { rest.next() } else { Some(inner) });
        }
        let is_key = shown
            .strip_suffix('[')
            .is_some_and(|name| name.ends_with(|c: char| c.is_alphanumeric()));
        shown += &format!("{c}{}{c}", if is_key { &text } else { "..." });
    }
    shown
}

fn engine<'a>() -> Result<Environment<'a>, Error> {
    let mut engine = Environment::new();
    engine.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_debug(false);
    engine.set_fuel(Some(FUEL));
    engine.set_recursion_limit(100);
    // Any escaping makes the engine track which text has been quoted already.
    engine.set_auto_escape_callback(|_| AutoEscape::Custom("guarded".into()));
    engine.set_formatter(quote::print);
    for (name, style) in quote::FILTERS {
        engine.add_filter(name, move |value: &Value| quote::filter(value, style));
    }
    Ok(engine)
}

fn context<'a>(
    servers: impl Iterator<Item = Value>,
    values: impl Iterator<Item = (&'a str, &'a str)>,
) -> Value {
    Value::from_pairs([
        ("servers", Value::from(servers.collect::<Vec<_>>())),
        ("values", Value::from_pairs(values)),
    ])
}

fn stand_ins(names: &[String]) -> impl Iterator<Item = (&str, &str)> {
    names.iter().map(|name| (name.as_str(), STAND_IN))
}

fn describe_all(servers: &ServerSet) -> impl Iterator<Item = Value> {
    servers.iter().map(|server| describe(server, None))
}

fn made_up(
    count: usize,
    tags: &[String],
    meta: &[(String, String)],
) -> impl Iterator<Item = Value> {
    let addresses = (1..=count).filter_map(|n| format!("server-{n}.example:1").parse().ok());
    addresses.map(|address| {
        let tags = tags.iter().cloned().chain([STAND_IN.to_owned()]).collect();
        let server =
            Server { address, node: STAND_IN.into(), tags, meta: meta.iter().cloned().collect() };
        describe(&server, Some(Value::from_object(AnyMeta(server.meta.clone()))))
    })
}

fn describe(server: &Server, meta: Option<Value>) -> Value {
    Value::from_pairs([
        ("address", Value::from(server.address.to_string())),
        ("host", Value::from(server.address.host.to_string())),
        ("port", Value::from(server.address.port.get())),
        ("node", Value::from(server.node.as_str())),
        ("tags", Value::from(server.tags.clone())),
        ("meta", meta.unwrap_or_else(|| Value::from(server.meta.clone()))),
    ])
}

/// Metadata that has every key, since offline we cannot know which the servers have.
#[derive(Debug)]
struct AnyMeta(BTreeMap<String, String>);

impl Object for AnyMeta {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(self.0.get(key.as_str()?).map_or(STAND_IN, String::as_str).into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.keys().map(|key| key.as_str().into()).collect())
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(fmt::Error));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
