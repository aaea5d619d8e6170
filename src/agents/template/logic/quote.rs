//! Filters that write a value in a file's own syntax, and the guard on values that have none.

use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind, Output, State};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Also YAML, which reads it alike.
    Json,
    Toml,
    Hcl,
    Shell,
}

pub const FILTERS: [(&str, Style); 5] = [
    ("json", Style::Json),
    ("yaml", Style::Json),
    ("toml", Style::Toml),
    ("hcl", Style::Hcl),
    ("shell", Style::Shell),
];

/// Marks the errors whose text is ours, and so holds no value.
pub const OWN_ERROR: ErrorKind = ErrorKind::BadEscape;
const MAX_DEPTH: usize = 32;

/// Characters that some parser takes for the end of a line, or refuses.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Prints an expression. With no quoting filter, what could end a string, a line, a statement or
/// a block is refused: no one escape is right in every place in every kind of file.
pub fn print(output: &mut Output, _: &mut State, value: &Value) -> Result<(), Error> {
    if value.is_undefined() || value.is_none() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let text = value.to_string();
    if !value.is_safe() && text.contains(|c| is_unprintable(c) || "\"'`\\;{}#$&|<>".contains(c)) {
        let advice = "a value holds a line break, a quote or other syntax; \
            add a filter: json, yaml, toml, hcl, shell or safe";
        return Err(Error::new(OWN_ERROR, advice));
    }
    Ok(output.write_str(&text)?)
}

pub fn filter(value: &Value, style: Style) -> Result<Value, Error> {
    literal(value, style, 0).map(Value::from_safe_string)
}

fn literal(value: &Value, style: Style, depth: usize) -> Result<String, Error> {
    let nested = |item: &Value| literal(item, style, depth + 1);
    let inexpressible = || Error::new(OWN_ERROR, "the filter cannot express this value");
    match (value.kind(), style) {
        _ if depth > MAX_DEPTH => Err(inexpressible()),
        (ValueKind::Undefined, _) => Err(ErrorKind::UndefinedError.into()),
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
            Ok(if style == Style::Shell {
                items.join(" ")
            } else {
                format!("[{}]", items.join(", "))
            })
        }
        (ValueKind::Map, Style::Json | Style::Toml | Style::Hcl) => {
            let separator = if style == Style::Json { ": " } else { " = " };
            let pair = |key: Value| {
                Ok(format!(
                    "{}{separator}{}",
                    string(&key.to_string(), style),
                    nested(&value.get_item(&key)?)?
                ))
            };
            let pairs = value.try_iter()?.map(pair).collect::<Result<Vec<_>, Error>>()?;
            Ok(format!("{{{}}}", pairs.join(", ")))
        }
        _ => Err(inexpressible()),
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
