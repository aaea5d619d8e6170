//! Renders a template. It has no clock, randomness or file access, so equal inputs give equal
//! bytes on every host.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Enumerator, Object, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::{Values, format, quote};
use crate::model::text::one_line;
use crate::model::{Problem, Reason, Selector, Server, ServerSet};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// One for each step, and for each 64 bytes made. It bounds time and memory alike on every host.
const FUEL: u64 = 5_000_000;
/// Stands for a value that is not at hand. It passes for a number, a name or a token.
const STAND_IN: &str = "46494649";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// Its file, or the key that holds it.
    origin: String,
    source: String,
}

impl Template {
    pub fn new(origin: String, source: String) -> Result<Self, String> {
        let template = Self { origin, source };
        let compiled =
            engine().and_then(|engine| engine.template_from_str(&template.source).map(drop));
        compiled.map_err(|error| template.explain(&error))?;
        Ok(template)
    }

    /// The contents for `file`, which are not empty, and parse if its name says what they are.
    pub fn render(
        &self,
        servers: &ServerSet,
        values: &Values,
        file: &Path,
    ) -> Result<String, Problem> {
        let values = values.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let text = self.run(context(servers.iter().map(|server| describe(server, None)), values));
        let text = text.map_err(|error| self.explain(&error));
        let verified = text.and_then(|text| format::verify(file, &text).map(|()| text));
        verified.map_err(|why| Problem::new(Reason::RenderFailed, why))
    }

    /// The output with every value replaced, so that none of its lines holds a secret.
    pub fn render_without_values<'a>(
        &self,
        servers: &ServerSet,
        names: impl Iterator<Item = &'a String>,
    ) -> String {
        let values = names.map(|name| (name.as_str(), STAND_IN));
        self.run(context(servers.iter().map(|server| describe(server, None)), values))
            .unwrap_or_default()
    }

    /// Renders with made-up servers and values, to find mistakes offline.
    pub fn try_render<'a>(
        &self,
        selector: &Selector,
        names: impl Iterator<Item = &'a String>,
        file: &Path,
    ) -> Result<(), String> {
        let addresses = (1..=selector.min_servers.max(3))
            .filter_map(|n| format!("server-{n}.example:1").parse().ok());
        let servers = addresses.map(|address| {
            let tags = selector.tags.iter().cloned().chain([STAND_IN.to_owned()]).collect();
            let server = Server {
                address,
                node: STAND_IN.into(),
                tags,
                meta: selector.meta.iter().cloned().collect(),
            };
            describe(&server, Some(Value::from_object(AnyMeta(server.meta.clone()))))
        });
        let text = self.run(context(servers, names.map(|name| (name.as_str(), STAND_IN))));
        format::verify(file, &text.map_err(|error| self.explain(&error))?)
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
        let line = self.source.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        // Only the line's expressions: an operator may have put a secret in its plain text.
        let code =
            line.find('{').zip(line.rfind('}')).and_then(|(start, end)| line.get(start..=end));
        let code = code.map(|code| format!(", in {}", one_line(code, 120))).unwrap_or_default();
        format!("{}:{number}: {cause}{code}", self.origin)
    }
}

fn engine<'a>() -> Result<Environment<'a>, Error> {
    let mut engine = Environment::new();
    engine.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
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
