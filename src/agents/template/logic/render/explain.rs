//! Words an error of the engine. It quotes the template, and the engine only where that cannot be
//! quoting a value.

use std::ops::Range;

use minijinja::Error;
use minijinja::ErrorKind::*;

use super::context::{Lookups, Miss, Owner};
use super::{MAX_OUTPUT_BYTES, OWN_ERROR, Template};
use crate::model::text::one_line;

pub fn describe(template: &Template, error: &Error, lookups: &Lookups) -> String {
    let cause = match (error.kind(), error.detail()) {
        (OutOfFuel, _) => {
            "the template is over its limit of work, so simplify its loops".to_owned()
        }
        (WriteFailure, _) => {
            format!("the output is over the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)
        }
        (OWN_ERROR | SyntaxError | UnknownFilter | UnknownTest | UnknownFunction, Some(detail)) => {
            detail.to_owned()
        }
        (kind, _) => kind.to_string(),
    };
    let line = error.line().map(|number| format!(":{number}")).unwrap_or_default();
    let code = failed_tag(template, error)
        .map(|tag| format!(", in {}", one_line(&without_strings(tag), 120)))
        .unwrap_or_default();
    let advice = match missing_name(template, error, lookups) {
        _ if error.kind() == SyntaxError && template.looks_like_go() => {
            ": this looks like a template for consul-template, and rejoin's templates are Jinja; \
            docs/alternatives.md shows how to translate it"
                .to_owned()
        }
        Some(miss) => format!(": {miss}"),
        None if error.kind() == UnknownMethod => {
            ": Python's methods do not exist here; use a filter such as items, split, join or default"
                .to_owned()
        }
        None if error.detail().is_some_and(|detail| detail.contains("% operator")) => {
            ": to format text, use the filter format".to_owned()
        }
        None => String::new(),
    };
    format!("{}{line}: {cause}{code}{advice}", template.origin)
}

/// The lookup that caused the error, if the template spells out its name. One that it works out
/// could be a secret.
pub fn missing_name(template: &Template, error: &Error, lookups: &Lookups) -> Option<Miss> {
    match undefined_expression(error) {
        Some(expression) => {
            let last = match expression.strip_suffix(']') {
                Some(rest) => rest.rsplit('[').next()?.trim_matches(['"', '\'']),
                None => expression.rsplit('.').next()?,
            };
            lookups.find_miss(|key, _| key == last)
        }
        // A filter made the lookup, as in `map(attribute="meta.zone")`.
        None if matches!(error.kind(), UndefinedError | InvalidOperation) => {
            let tag = failed_tag(template, error)?;
            let words = || tag.split(['"', '\'', '.', ',']).map(str::trim);
            lookups.find_miss(|key, miss| {
                !matches!(miss.owner, Owner::Template) && words().any(|word| word == key)
            })
        }
        None => None,
    }
}

fn undefined_expression(error: &Error) -> Option<&str> {
    let (before, _) = error.detail()?.rsplit_once("` is undefined")?;
    before.rsplit('`').next()
}

fn failed_tag<'a>(template: &'a Template, error: &Error) -> Option<&'a str> {
    // After a syntax error, we cannot tell where the tag ends and plain text begins.
    let range = error.range().filter(|_| error.kind() != SyntaxError)?;
    tag_around(&template.source, range)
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
