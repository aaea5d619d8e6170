//! Filters that write a value in a file's own syntax. The guard lets their output pass.

use minijinja::value::{Kwargs, StringInput, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State};

use super::guard::is_unprintable;
use super::{OWN_ERROR, defined};

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Also YAML, which reads it alike.
    Json,
    Toml,
    Hcl,
    Shell,
}

const MAX_DEPTH: usize = 32;
const MAX_INDENT: usize = 16;

pub fn add_to(engine: &mut Environment) {
    use Style::*;
    let styles = [("json", Json), ("yaml", Json), ("toml", Toml), ("hcl", Hcl), ("shell", Shell)];
    for (name, style) in styles.into_iter().chain([("to_yaml", Json), ("quote", Shell)]) {
        let layout = Layout { style, indent: None };
        engine.add_filter(name, move |state: &State, value: &Value| layout.filter(state, value));
    }
    engine.add_filter("to_json", json);
    engine.add_filter(
        "to_nice_json",
        |state: &State, value: &Value, indent: Option<usize>, options: Kwargs| {
            json(state, value, indent.or(Some(4)), options)
        },
    );
    engine.add_filter("tojson", json_for_html);
    engine.add_filter("escape", escape);
    engine.add_filter("e", escape);
    engine.add_filter("forceescape", |text: StringInput| xml(text.as_str()));
}

fn inexpressible() -> Error {
    Error::new(OWN_ERROR, "the filter cannot encode this value")
}

fn json(
    state: &State,
    value: &Value,
    indent: Option<usize>,
    options: Kwargs,
) -> Result<Value, Error> {
    let indent = options.get::<Option<usize>>("indent")?.or(indent);
    // Keys are always sorted.
    options.get::<Option<bool>>("sort_keys")?;
    options.assert_all_used()?;
    Layout { style: Style::Json, indent: indent.map(|it| it.min(MAX_INDENT)) }.filter(state, value)
}

/// Jinja's `tojson` also escapes what has a meaning in HTML.
fn json_for_html(
    state: &State,
    value: &Value,
    indent: Option<usize>,
    options: Kwargs,
) -> Result<Value, Error> {
    let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    let text = json(state, value, indent, options)?.to_string();
    Ok(Value::from_safe_string("<>&'".chars().fold(text, escape)))
}

/// As in Jinja, text that is marked safe stays as it is.
fn escape(state: &State, value: &Value) -> Result<Value, Error> {
    match defined(state, value)?.kind() {
        ValueKind::None => Err(ErrorKind::UndefinedError.into()),
        _ if value.is_safe() => Ok(value.clone()),
        _ => xml(&value.to_string()),
    }
}

fn xml(text: &str) -> Result<Value, Error> {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' | '\'' | '\t' | '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}' => {
                escaped.push_str(&format!("&#{};", u32::from(c)));
            }
            // XML has no way to write these.
            _ if is_unprintable(c) => return Err(inexpressible()),
            _ => escaped.push(c),
        }
    }
    Ok(Value::from_safe_string(escaped))
}

#[derive(Clone, Copy)]
struct Layout {
    style: Style,
    /// With none, everything is on one line.
    indent: Option<usize>,
}

impl Layout {
    fn filter(self, state: &State, value: &Value) -> Result<Value, Error> {
        self.literal(state, value, 0).map(Value::from_safe_string)
    }

    fn literal(self, state: &State, value: &Value, depth: usize) -> Result<String, Error> {
        let (style, nested) = (self.style, |item: &Value| self.literal(state, item, depth + 1));
        match (defined(state, value)?.kind(), style) {
            _ if depth > MAX_DEPTH => Err(inexpressible()),
            (ValueKind::None, Style::Json | Style::Hcl) => Ok("null".into()),
            (ValueKind::Bool, _) => Ok(value.is_true().to_string()),
            (ValueKind::Number, _) => Ok(value.to_string()),
            (ValueKind::String, Style::Shell) => {
                let text = Some(value.to_string()).filter(|text| !text.contains('\0'));
                Ok(format!("'{}'", text.ok_or_else(inexpressible)?.replace('\'', r"'\''")))
            }
            (ValueKind::String, _) => Ok(string(&value.to_string(), style)),
            (ValueKind::Seq | ValueKind::Iterable, _) => {
                let items =
                    value.try_iter()?.map(|item| nested(&item)).collect::<Result<Vec<_>, _>>()?;
                Ok(match style {
                    Style::Shell => items.join(" "),
                    _ => format!("[{}]", self.with_commas(&items, depth)),
                })
            }
            (ValueKind::Map, Style::Json | Style::Toml | Style::Hcl) => {
                let separator = if style == Style::Json { ": " } else { " = " };
                let pair = |key: Value| {
                    let item = nested(&value.get_item(&key)?)?;
                    Ok(format!("{}{separator}{item}", string(&key.to_string(), style)))
                };
                let pairs = value.try_iter()?.map(pair).collect::<Result<Vec<_>, Error>>()?;
                Ok(format!("{{{}}}", self.with_commas(&pairs, depth)))
            }
            _ => Err(inexpressible()),
        }
    }

    fn with_commas(self, items: &[String], depth: usize) -> String {
        let Some(indent) = self.indent.filter(|_| !items.is_empty()) else {
            return items.join(", ");
        };
        let [outer, inner] = [depth, depth + 1].map(|depth| " ".repeat(indent * depth));
        format!("\n{inner}{}\n{outer}", items.join(&format!(",\n{inner}")))
    }
}

/// Uses only the escapes that JSON, YAML, TOML and both versions of HCL share.
fn string(text: &str, style: Style) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            // In HCL, ${ and %{ start an expression.
            _ if is_unprintable(c) || (style == Style::Hcl && matches!(c, '$' | '%')) => {
                quoted.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
