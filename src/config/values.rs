//! Reads single values, forgiving what has one meaning and naming what has two.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{Group, User};
use toml::de::DeValue;

use crate::model::time::secs;
use crate::system::command::Command;

const MAX_DURATION: Duration = secs(7 * 24 * 3600);
const TOO_LONG: &str = "the longest duration is 7 days";

type Read<T> = Result<T, String>;

/// A string as it stands.
pub fn verbatim(value: &DeValue) -> Read<String> {
    let found = value.as_str().map(str::to_owned);
    found.ok_or_else(|| format!("expected text in double quotes, found {}", value.type_str()))
}

/// One line, without the spaces around it.
pub fn text(value: &DeValue) -> Read<String> {
    match verbatim(value)?.trim() {
        "" => Err("it is empty; give it a value, or remove the line".into()),
        text if text.contains(char::is_control) => Err("it contains a control character".into()),
        text => Ok(text.to_owned()),
    }
}

/// The name of something in Consul, which becomes one segment of a URL.
pub fn name(value: &DeValue) -> Read<String> {
    match text(value)? {
        name if name.contains([',', ' ']) => {
            Err("a name cannot contain spaces or commas; for several names, write a list such \
                 as [\"a\", \"b\"]"
                .into())
        }
        name if name.contains('/') || name.chars().all(|c| c == '.') => {
            Err("expected a name, not a path".into())
        }
        name => Ok(name),
    }
}

/// A list, or a single item that stands for a list of one.
pub fn list<T>(item: impl Fn(&DeValue) -> Read<T>) -> impl Fn(&DeValue) -> Read<Vec<T>> {
    move |value| match value {
        DeValue::Array(items) => items.iter().map(|one| item(one.get_ref())).collect(),
        DeValue::String(text) if text.contains(',') => {
            Err("a comma is ambiguous here; write a list, such as [\"a\", \"b\"]".into())
        }
        single => Ok(vec![item(single)?]),
    }
}

/// A string, or a number or boolean as it would be written in one.
pub fn scalar(value: &DeValue) -> Read<String> {
    match value {
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        other => text(other),
    }
}

pub fn flag(value: &DeValue) -> Read<bool> {
    let parsed = scalar(value).ok().and_then(|text| text.to_lowercase().parse().ok());
    parsed.ok_or_else(|| "expected true or false".into())
}

pub fn number(range: RangeInclusive<usize>) -> impl Fn(&DeValue) -> Read<usize> {
    move |value| {
        let parsed = scalar(value).ok().and_then(|text| text.parse().ok());
        let in_range = parsed.filter(|number| range.contains(number));
        in_range.ok_or_else(|| {
            format!("expected a whole number from {} to {}", range.start(), range.end())
        })
    }
}

pub fn port(value: &DeValue) -> Read<NonZeroU16> {
    let parsed = scalar(value).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| "expected a port from 1 to 65535".into())
}

pub fn duration(text: &str) -> Read<Duration> {
    Some(any_duration(text)?).filter(|span| *span <= MAX_DURATION).ok_or(TOO_LONG.into())
}

/// It may be longer than a config allows.
pub fn any_duration(text: &str) -> Read<Duration> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return Err(format!("{text} has no unit; write \"{text}s\" or \"{text}m\""));
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m for minutes".into());
    }
    // The parser skips spaces inside a number, and would read "1 5s" as 15 s.
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let splits_number =
        |pair: &[&str]| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit);
    let text = text.to_lowercase();
    // The parser panics on terms that add up to exactly 2^64 s.
    if has_overlong_term(&text) {
        return Err(TOO_LONG.into());
    }
    let parsed = humantime::parse_duration(&text).ok();
    let parsed = parsed.filter(|_| !words.windows(2).any(splits_number));
    parsed.ok_or_else(|| "expected a duration, such as \"500ms\", \"30s\" or \"1h 30m\"".into())
}

/// A term is one number with its unit.
fn has_overlong_term(text: &str) -> bool {
    let same_term = |one: &u8, next: &u8| !one.is_ascii_alphabetic() || next.is_ascii_alphabetic();
    let spans = (text.as_bytes().chunk_by(same_term))
        .filter_map(|term| humantime::parse_duration(str::from_utf8(term).ok()?).ok());
    spans.max().is_some_and(|span| span.as_secs() > u32::MAX.into())
}

pub fn span(value: &DeValue) -> Read<Duration> {
    duration(&scalar(value)?)
}

pub fn span_within(range: RangeInclusive<Duration>) -> impl Fn(&DeValue) -> Read<Duration> {
    move |value| {
        let [least, most] =
            [range.start(), range.end()].map(|end| humantime::format_duration(*end));
        let in_range = Some(span(value)?).filter(|span| range.contains(span));
        in_range.ok_or_else(|| format!("expected a duration from {least} to {most}"))
    }
}

pub fn span_of_at_least(least: Duration) -> impl Fn(&DeValue) -> Read<Duration> {
    span_within(least..=MAX_DURATION)
}

/// The least time between two restarts or leaves.
pub fn disruption_interval(value: &DeValue) -> Read<Duration> {
    span_of_at_least(secs(60))(value)
}

pub fn kv_key(value: &DeValue) -> Read<String> {
    let key = text(value)?.trim_start_matches('/').to_owned();
    if key.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err("expected one key, such as \"secrets/token\"".into());
    }
    Ok(key)
}

pub fn listen_address(text: &str) -> Read<SocketAddr> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let parsed = match text.split_once(':') {
        Some(("localhost", port)) => {
            port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into())
        }
        _ => text.parse::<SocketAddr>().ok(),
    };
    parsed.filter(|address| address.port() != 0).ok_or_else(|| {
        "expected IP:PORT, such as \"127.0.0.1:4649\", or \"0.0.0.0:4649\" for every interface"
            .into()
    })
}

pub fn listen(value: &DeValue) -> Read<SocketAddr> {
    listen_address(&scalar(value)?)
}

pub fn mode(value: &DeValue) -> Read<u32> {
    let digits = match value {
        DeValue::Integer(number) if number.radix() == 8 => number.as_str().to_owned(),
        DeValue::Integer(_) => {
            return Err("a bare number could be decimal or octal; write \"0644\" in quotes".into());
        }
        other => text(other)?,
    };
    let parsed = u32::from_str_radix(digits.trim_start_matches("0o"), 8).ok();
    parsed
        .filter(|mode| *mode <= 0o777)
        .ok_or_else(|| "expected an octal mode, such as \"0644\"".into())
}

pub fn user(value: &DeValue) -> Read<u32> {
    let name = scalar(value)?;
    let by_name = || Some(User::from_name(&name).ok()??.uid.as_raw());
    name.parse().ok().or_else(by_name).ok_or_else(|| format!("this host has no user {name:?}"))
}

pub fn group(value: &DeValue) -> Read<u32> {
    let name = scalar(value)?;
    let by_name = || Some(Group::from_name(&name).ok()??.gid.as_raw());
    name.parse().ok().or_else(by_name).ok_or_else(|| format!("this host has no group {name:?}"))
}

pub fn path(folder: PathBuf) -> impl Fn(&DeValue) -> Read<PathBuf> {
    move |value| {
        let text = text(value)?;
        if text.starts_with(['~', '$']) {
            return Err("~ and variables are not expanded; write the full path".into());
        }
        let path = std::path::absolute(folder.join(text)).map_err(|error| error.to_string())?;
        Ok(path.components().collect())
    }
}

/// A program with a relative path starts at `folder`, as other paths do. A bare name is looked up
/// in `PATH`.
pub fn command(folder: PathBuf) -> impl Fn(&DeValue) -> Read<Command> {
    move |value| {
        let advice = "the command does not run in a shell, so write it as a list: \
                  [\"systemctl\", \"restart\", \"x\"]";
        let words = value.as_array().ok_or(advice)?;
        let (program, arguments) = words.split_first().ok_or("the list is empty")?;
        let written = text(program.get_ref())?;
        let mut program = PathBuf::from(&written);
        if written.contains('/') {
            program =
                std::path::absolute(folder.join(program)).map_err(|error| error.to_string())?;
        }
        if written.contains(' ') && !program.exists() {
            return Err(advice.into());
        }
        let arguments: Read<_> = arguments.iter().map(|word| verbatim(word.get_ref())).collect();
        Ok(Command { program, arguments: arguments? })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn doubtful_durations_are_refused_with_their_cause() {
        let doubtful = [
            ("30", "no unit"),
            ("5M", "minutes or months"),
            ("1 5s", "expected"),
            ("1,5s", "expected"),
            ("-1s", "expected"),
            ("8d", "7 days"),
            ("4d 4d", "7 days"),
            ("18446744073709551615s1000ms", "7 days"),
            ("", "expected"),
        ];
        for (text, cause) in doubtful {
            assert!(duration(text).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_spelling_of_a_duration_agrees(
            minutes in 0..600_u64, seconds in 0..600_u64, gap in " ?",
            m in "m|min|minutes|Min", s in "s|S|sec|secs|seconds",
        ) {
            let text = format!("{gap}{minutes}{gap}{m}{gap}{seconds}{gap}{s}{gap}");
            prop_assert_eq!(duration(&text), Ok(secs(minutes * 60 + seconds)));
        }

        #[test]
        fn no_duration_can_overflow_a_clock(text in "([0-9]{1,21}(\\.[0-9]{1,21})? ?(ns|ms|s|h|y) ?){1,3}") {
            prop_assert!(!duration(&text).is_ok_and(|span| span > MAX_DURATION));
        }
    }
}
