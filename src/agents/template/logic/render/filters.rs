//! The filters and tests that people know from Jinja and Ansible, and that the engine lacks or
//! gets wrong.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Kwargs, Rest, StringInput, Value, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::{Captures, Regex, RegexBuilder};

use super::guard::Mask;
use super::trial::is_stand_in;
use super::{OWN_ERROR, defined};

/// A filter that decodes can make syntax characters out of plain outside text, so it gets the mask.
pub fn add_to(engine: &mut Environment, mask: Mask) {
    engine.add_filter("b64encode", move |text: StringInput| {
        BASE64_STANDARD.encode(mask.undo(text.as_str()))
    });
    engine.add_filter("b64decode", move |text: StringInput| b64decode(text.as_str(), mask));
    engine.add_filter("from_json", move |text: StringInput| from_json(text.as_str(), mask));
    engine.add_filter("format", move |state: &mut State, pattern: &Value, rest| {
        format(state, pattern, rest, mask)
    });
    engine
        .add_filter("urlencode", move |state: &State, value: &Value| urlencode(state, value, mask));
    engine.add_filter("bool", boolean);
    engine.add_filter("ipwrap", ipwrap);
    engine.add_filter("regex_replace", regex_replace);
    engine.add_filter("regex_search", regex_search);
    engine.add_filter("mandatory", |state: &State, value: &Value| defined(state, value).cloned());
    engine.add_filter("ternary", |state: &State, test: &Value, yes: Value, no: Value| {
        defined(state, test).map(|test| if test.is_true() { yes } else { no })
    });
    engine.add_filter("flatten", flatten);
    engine.add_filter("union", |state: &State, ours: &Value, theirs: &Value| {
        Ok(unique(items(state, ours)?.into_iter().chain(items(state, theirs)?)))
    });
    for (name, keeps_shared) in [("intersect", true), ("difference", false)] {
        engine.add_filter(name, move |state: &State, ours: &Value, theirs: &Value| {
            let theirs = BTreeSet::from_iter(items(state, theirs)?);
            let is_kept = |item: &Value| theirs.contains(item) == keeps_shared;
            Ok(unique(items(state, ours)?.into_iter().filter(is_kept)))
        });
    }
    engine.add_test("contains", |state: &mut State, all: Value, one: Value| {
        state.perform_test("in", &[one, all])
    });
    for name in ["sequence", "iterable"] {
        engine.add_test(name, |value: &Value| {
            is_list(value) || matches!(value.kind(), ValueKind::String | ValueKind::Map)
        });
    }
    engine.add_test("search", |text: StringInput, pattern: &str, options: Kwargs| {
        Ok(regex(pattern, &options)?.is_match(text.as_str()))
    });
    engine.add_test("match", |text: StringInput, pattern: &str, options: Kwargs| {
        Ok(regex(pattern, &options)?.find(text.as_str()).is_some_and(|it| it.start() == 0))
    });
}

fn b64decode(text: &str, mask: Mask) -> Result<String, Error> {
    let bytes = BASE64_STANDARD.decode(String::from_iter(mask.undo(text).split_whitespace())).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(mask.apply(&text.ok_or_else(|| Error::new(OWN_ERROR, "the value is not text in base64"))?))
}

fn from_json(text: &str, mask: Mask) -> Result<Value, Error> {
    fn convert(json: serde_json::Value, mask: Mask) -> Value {
        use serde_json::Value::*;
        match json {
            Null => ().into(),
            Bool(flag) => flag.into(),
            Number(number) => number.as_i128().map_or(number.as_f64().into(), Value::from),
            String(text) => mask.apply(&text).into(),
            Array(items) => Vec::from_iter(items.into_iter().map(|it| convert(it, mask))).into(),
            Object(pairs) => Value::from_pairs(
                pairs.into_iter().map(|(key, it)| (mask.apply(&key), convert(it, mask))),
            ),
        }
    }
    let json = serde_json::from_str(&mask.undo(text));
    Ok(convert(json.map_err(|_| Error::new(OWN_ERROR, "the value is not valid JSON"))?, mask))
}

/// The engine's own, except that `%c` decodes a number, and that no argument may be left over.
fn format(
    state: &mut State,
    pattern: &Value,
    arguments: Rest<ValueOrKwargs>,
    mask: Mask,
) -> Result<Value, Error> {
    let is_character = |rest: &str| {
        let rest = if rest.starts_with('(') { rest.split(')').nth(1) } else { Some(rest) };
        rest.is_none_or(|it| {
            it.trim_start_matches(|c| "-+ #.0123456789hlL".contains(c)).starts_with('c')
        })
    };
    let places = pattern.to_string().replace("%%", "");
    if !places.contains("%(") && arguments.len() > places.matches('%').count() {
        return Err(Error::new(OWN_ERROR, "format needs a place such as %s for each argument"));
    }
    let decodes = pattern.to_string().split('%').skip(1).any(is_character);
    let text = minijinja::filters::format(state, pattern, arguments)?;
    Ok(if decodes && !text.is_safe() { mask.apply(&text.to_string()).into() } else { text })
}

/// As in Jinja, text keeps its slashes, and a map becomes a query.
fn urlencode(state: &State, value: &Value, mask: Mask) -> Result<Value, Error> {
    const IN_QUERY: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
    let encode = |value: &Value, set| match defined(state, value)?.kind() {
        ValueKind::String | ValueKind::Number | ValueKind::Bool => {
            Ok(utf8_percent_encode(&mask.undo(&value.to_string()), set).to_string())
        }
        _ => Err(Error::new(OWN_ERROR, "urlencode takes text, a number, or a map of those")),
    };
    if value.kind() != ValueKind::Map {
        return encode(value, IN_PATH).map(Value::from);
    }
    let pair = |key: Value| {
        Ok(format!("{}={}", encode(&key, IN_QUERY)?, encode(&value.get_item(&key)?, IN_QUERY)?))
    };
    let pairs = value.try_iter()?.map(pair).collect::<Result<Vec<_>, Error>>()?;
    Ok(Value::from_safe_string(pairs.join("&").replace("%20", "+")))
}

/// Ansible reads these words. It takes any other for false, but warns that it will stop doing so.
fn boolean(value: StringInput) -> Result<bool, Error> {
    match value.as_str().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" | "none" | "" => Ok(false),
        text if is_stand_in(text) => Ok(false),
        _ => Err(Error::new(OWN_ERROR, "bool takes true, yes, on, 1, false, no, off or 0")),
    }
}

fn ipwrap(host: &Value) -> Result<Value, Error> {
    if is_list(host) {
        return host.try_iter()?.map(|it| ipwrap(&it)).collect();
    }
    let host = host.to_string();
    Ok(if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host }.into())
}

fn regex(pattern: &str, options: &Kwargs) -> Result<Regex, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(flag("ignorecase")?).multi_line(flag("multiline")?);
    options.assert_all_used()?;
    let invalid = |why| Error::new(OWN_ERROR, format!("the regular expression is invalid: {why}"));
    builder.build().map_err(invalid)
}

fn regex_replace(
    text: StringInput,
    pattern: &str,
    replacement: Option<&str>,
    options: Kwargs,
) -> Result<String, Error> {
    let (regex, replacement) = (regex(pattern, &options)?, replacement.unwrap_or_default());
    let mut verdict = Ok(());
    let replace = |groups: &Captures| {
        expand(replacement, &regex, groups)
            .map_err(|error| verdict = Err(error))
            .unwrap_or_default()
    };
    let replaced = regex.replace_all(text.as_str(), replace).into_owned();
    verdict.map(|()| replaced)
}

/// The match or none. With a group such as `'\\1'`, Ansible gives a list that holds that group.
fn regex_search(
    text: StringInput,
    pattern: &str,
    group: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let regex = regex(pattern, &options)?;
    Ok(match (regex.captures(text.as_str()), group) {
        (None, _) => ().into(),
        (Some(groups), None) => groups[0].into(),
        (Some(groups), Some(group)) => vec![expand(group, &regex, &groups)?].into(),
    })
}

/// Fills in Python's `\1`, `\g<name>` and `\n`.
fn expand(replacement: &str, regex: &Regex, groups: &Captures) -> Result<String, Error> {
    let group = |name: &str| {
        let named = || regex.capture_names().position(|it| it == Some(name));
        let number = name.parse().ok().or_else(named).filter(|number| *number < groups.len());
        let unknown = || Error::new(OWN_ERROR, "the regular expression has no such group");
        Ok::<_, Error>(groups.get(number.ok_or_else(unknown)?).map_or("", |found| found.as_str()))
    };
    // People write '\1' as often as '\\1', and Jinja reads the first as a control character.
    let replacement = (1..=7).fold(replacement.to_owned(), |text, number: u8| {
        text.replace(char::from(number), &format!("\\g<{number}>"))
    });
    let (mut text, mut rest) = (String::new(), replacement.as_str());
    while let Some((before, after)) = rest.split_once('\\') {
        let digits = after.bytes().take(2).take_while(u8::is_ascii_digit).count();
        let named = after.strip_prefix("g<").and_then(|it| it.split_once('>'));
        let (filling, following) = match named {
            Some((name, following)) => (group(name)?, following),
            None if digits > 0 => (group(&after[..digits])?, &after[digits..]),
            None if after.starts_with('n') => ("\n", &after[1..]),
            None if after.starts_with('r') => ("\r", &after[1..]),
            None if after.starts_with('t') => ("\t", &after[1..]),
            None => ("\\", after.strip_prefix('\\').unwrap_or(after)),
        };
        text.extend([before, filling]);
        rest = following;
    }
    Ok(text + rest)
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

fn items(state: &State, list: &Value) -> Result<Vec<Value>, Error> {
    match is_list(defined(state, list)?) {
        true => Ok(list.try_iter()?.collect()),
        false => Err(Error::new(OWN_ERROR, "the filter takes a list")),
    }
}

fn flatten(state: &State, list: &Value) -> Result<Vec<Value>, Error> {
    let mut flat = Vec::new();
    for item in items(state, list)?.into_iter().filter(|item| !item.is_none()) {
        flat.extend(if is_list(&item) { flatten(state, &item)? } else { vec![item] });
    }
    Ok(flat)
}

fn unique(items: impl Iterator<Item = Value>) -> Vec<Value> {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
