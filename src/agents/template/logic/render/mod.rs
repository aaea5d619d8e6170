//! Renders a template. It has no clock, randomness or file access, so equal inputs give equal
//! bytes on every host.

mod context;
mod explain;
mod filters;
mod format;
mod guard;
mod hints;
mod program;
mod quote;
mod strict;
#[cfg(test)]
mod strict_tests;
#[cfg(test)]
mod tests;
mod trial;

use std::path::Path;
use std::sync::Arc;

pub use context::Facts;
use context::{Lookups, Metadata};
use guard::Pass;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{StringInput, Value};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior};
use program::Branches;
use serde::{Deserialize, Serialize};
pub use trial::{ListShape, Shape};

use super::RenderInput;

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// One for each step, and for each 64 bytes made. It bounds time and memory alike on every host.
const FUEL: u64 = 5_000_000;
/// Marks the errors whose text is ours, and so holds no value.
const OWN_ERROR: ErrorKind = ErrorKind::BadEscape;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// Its file, or the key that holds it.
    pub origin: String,
    pub source: String,
}

/// What to do with a template. It has no `Debug`, because it may hold secrets.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Look for syntax errors, and give the names that it takes from the context, one on a line.
    Parse,
    /// Give contents that are not empty, and that parse if the file's name says what they are.
    Render(Facts),
    /// Give the output, whatever it is.
    Preview(Facts),
    /// Find mistakes offline. Give a warning, or nothing.
    Trial(Shape),
}

impl Task {
    pub fn render(input: &RenderInput) -> Self {
        let mut facts = input.facts.clone();
        let secrets = input.secrets.iter();
        facts.values.extend(secrets.map(|(name, it)| (name.clone(), it.expose().to_owned())));
        Self::Render(facts)
    }

    /// Replaces every secret, so that no line of the output holds one.
    pub fn without_secrets(input: &RenderInput) -> Self {
        let mut facts = input.facts.clone();
        let names = input.secrets.keys();
        facts.values.extend(names.map(|name| (name.clone(), trial::stand_in(name))));
        Self::Preview(facts)
    }
}

impl Template {
    /// This can crash or run for ever, so only the renderer's process calls it.
    pub fn perform(&self, task: &Task, file: &Path) -> Result<String, String> {
        let lookups = Lookups::new(Metadata::AsGiven);
        let explain = |error| explain::describe(self, &error, &lookups);
        match task {
            Task::Parse => self.names().map_err(explain),
            Task::Render(facts) => {
                let text = self.render(facts, &lookups).map_err(explain)?;
                // Otherwise `host is defined` would let an outage of Consul change the file.
                if let Some(miss) = lookups.missed_host() {
                    return Err(format!("{}: {miss}", self.origin));
                }
                format::verify(file, &text).map(|()| text)
            }
            Task::Preview(facts) => self.render(facts, &lookups).map_err(explain),
            Task::Trial(shape) => trial::run(self, shape, file).map(Option::unwrap_or_default),
        }
    }

    fn names(&self) -> Result<String, Error> {
        let engine = engine(&Arc::default())?;
        let names = engine.template_from_str(&self.source)?.undeclared_variables(false);
        Ok(Vec::from_iter(names).join("\n"))
    }

    fn render(&self, facts: &Facts, lookups: &Arc<Lookups>) -> Result<String, Error> {
        guard::render(|pass| self.run(facts, lookups, pass, Branches::AsWritten))
    }

    fn run(
        &self,
        facts: &Facts,
        lookups: &Arc<Lookups>,
        pass: &Arc<Pass>,
        branches: Branches,
    ) -> Result<String, Error> {
        let context = facts.context(pass.mask, lookups);
        let text = program::run(&engine(pass)?, &self.source, context, branches)?;
        if text.len() > MAX_OUTPUT_BYTES {
            return Err(ErrorKind::WriteFailure.into());
        }
        Ok(text)
    }
}

fn engine<'a>(pass: &Arc<Pass>) -> Result<Environment<'a>, Error> {
    let mut engine = Environment::new();
    engine.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // Only then does an error say which expression was undefined.
    engine.set_debug(true);
    engine.set_fuel(Some(FUEL));
    engine.set_recursion_limit(100);
    program::add_to(&mut engine);
    quote::add_to(&mut engine);
    filters::add_to(&mut engine, pass.mask);
    let pass = pass.clone();
    engine.set_formatter(move |output, state, value| {
        strict::check_defined(state, value)?;
        pass.print(output, value)
    });
    Ok(engine)
}

/// Refuses an undefined value with the engine's own error, which knows where the value came from.
fn defined<'a>(state: &State, value: &'a Value) -> Result<&'a Value, Error> {
    if !value.is_undefined() {
        return Ok(value);
    }
    StringInput::new(state, value).and(Err(ErrorKind::UndefinedError.into()))
}
