//! Keeps outside text from adding a line, a key or a statement to the file.
//!
//! No one escape is right in every place in every kind of file, so outside text with a syntax
//! character is refused unless a filter quotes it. The template's own text may have any.
//!
//! The engine cannot tell whose `;` is in `servers | join(";")`. So a render that prints one is
//! repeated with every `;` masked in the outside text. If it prints the same, they were all its own.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind, Output};

use super::OWN_ERROR;

/// Characters that some parser takes for the end of a line, or refuses.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// What could end a string, a line, a statement or a block.
fn is_syntax(c: char) -> bool {
    is_unprintable(c) || "\"'`\\;{}#$&|<>".contains(c)
}

/// The character to take out of outside text, if any.
#[derive(Clone, Copy, Default)]
pub struct Mask(Option<char>);

impl Mask {
    /// It is for private use, so real text hardly has it.
    const PLACEHOLDER: &str = "\u{10fffd}";

    pub fn apply(self, text: &str) -> String {
        self.0.map_or_else(|| text.to_owned(), |c| text.replace(c, Self::PLACEHOLDER))
    }

    /// For a filter that encodes or decodes, and so must see the real text.
    pub fn undo(self, text: &str) -> String {
        self.0.map_or_else(|| text.to_owned(), |c| text.replace(Self::PLACEHOLDER, &c.to_string()))
    }
}

/// One run of the engine.
#[derive(Default)]
pub struct Pass {
    pub mask: Mask,
    /// The unquoted texts with a syntax character that it has printed, in order.
    suspects: Mutex<Vec<String>>,
    /// The place of the suspect at which to fail, so that the error has its line.
    fails_at: Option<usize>,
}

impl Pass {
    pub fn print(&self, output: &mut Output, value: &Value) -> Result<(), Error> {
        match value.kind() {
            // The engine refuses every undefined value but that of an `if` with no `else`.
            ValueKind::Undefined => return Ok(()),
            ValueKind::None => return Err(ErrorKind::UndefinedError.into()),
            _ => {}
        }
        let text = value.to_string();
        if !value.is_safe() && text.contains(is_syntax) {
            let mut suspects = self.suspects.lock().map_err(|_| refusal())?;
            // A list or a map would be printed in Python's syntax.
            if value.kind() != ValueKind::String || self.fails_at == Some(suspects.len()) {
                return Err(refusal());
            }
            suspects.push(text.clone());
        }
        Ok(output.write_str(&text)?)
    }

    fn take_suspects(&self) -> Vec<String> {
        self.suspects.lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default()
    }
}

/// Quoted text that has lost or gained a quote or an escape is no longer known to be quoted.
pub fn edited(before: &Value, after: Value) -> Value {
    let syntax = |value: &Value| {
        let text = value.as_str().unwrap_or_default();
        String::from_iter(text.trim().chars().filter(|c| is_syntax(*c)))
    };
    match after.kind() {
        _ if !before.is_safe() => after,
        ValueKind::Seq => {
            after.try_iter().into_iter().flatten().map(|it| edited(before, it)).collect()
        }
        _ if syntax(before) == syntax(&after) => after,
        _ => after.as_str().map_or_else(|| after.clone(), Value::from),
    }
}

fn refusal() -> Error {
    let advice = "a value holds a line break, a quote or other syntax; \
        add a filter: json, yaml, toml, hcl, shell, escape, urlencode or safe";
    Error::new(OWN_ERROR, advice)
}

/// Gives the output of `run`, unless that has a syntax character from outside text.
pub fn render(run: impl Fn(&Arc<Pass>) -> Result<String, Error>) -> Result<String, Error> {
    let real = Arc::<Pass>::default();
    let output = run(&real)?;
    let suspects = real.take_suspects();
    let characters: BTreeSet<char> =
        suspects.iter().flat_map(|text| text.chars()).filter(|c| is_syntax(*c)).collect();
    for c in characters {
        let masked = Arc::new(Pass { mask: Mask(Some(c)), ..Pass::default() });
        // If the mask makes it fail, what it has printed so far still counts.
        let _ = run(&masked);
        let mut own = masked.take_suspects().into_iter().filter(|text| text.contains(c));
        let is_foreign = |text: &String| text.contains(c) && own.next().as_ref() != Some(text);
        if let Some(place) = suspects.iter().position(is_foreign) {
            let failing = Arc::new(Pass { fails_at: Some(place), ..Pass::default() });
            return Err(run(&failing).err().unwrap_or_else(refusal));
        }
    }
    Ok(output)
}
