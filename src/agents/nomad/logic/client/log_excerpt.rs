//! Picks from the client's log the errors that say why it is out.

use std::time::{Duration, SystemTime};

use crate::model::time::secs;

/// Each says that all errors before it are history.
const FRESH_STARTS: [&str; 3] =
    ["Nomad agent started", "client: started client", "node registration complete"];
/// Errors that the client gets from, or on its way to, its servers.
const RPC_ERRORS: [&str; 4] =
    ["error registering", "error heartbeating", "rpc=Node.Register", "rpc=Node.UpdateStatus"];
/// What Nomad prints about its config and its start, apart from errors.
const BANNERS: [&str; 11] = [
    "Loaded",
    "No config",
    "Starting",
    "Nomad agent",
    "WARNING",
    "Caught",
    "Gracefully",
    "Reloading",
    "Newer Nomad",
    "Bulletin",
    "Failed to check",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogSource {
    /// The client's own stream. It has only what is logged from now on.
    Monitor,
    /// Its `log_file`, or the journal.
    Stored,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogExcerpt {
    /// The latest error of a registration or a heartbeat, and its age.
    pub rpc_error: Option<(String, Duration)>,
    /// Why the latest start failed.
    pub start_error: Option<String>,
    /// Whether the node's identity has expired. The client is asked only if the servers refuse it.
    pub has_identity_expired: Option<bool>,
}

impl LogExcerpt {
    pub fn of(log: &str, now: SystemTime) -> Self {
        let mut excerpt = Self::default();
        for line in log.lines().map(|line| as_text(line.trim())) {
            if FRESH_STARTS.iter().any(|mark| line.contains(mark)) {
                excerpt = Self::default();
            } else if let Some(printed) = line.strip_prefix("==> ") {
                if !BANNERS.iter().any(|start| printed.starts_with(start)) {
                    excerpt.start_error = Some(without_literal(printed).to_owned());
                }
            } else if line.contains("[ERROR] agent: error starting agent") {
                excerpt.start_error = error_field(&line);
            } else if line.contains("[ERROR]") && RPC_ERRORS.iter().any(|mark| line.contains(mark))
            {
                let age = logged_at(&line).map(|at| now.duration_since(at).unwrap_or_default());
                excerpt.rpc_error = error_field(&line).zip(age).or(excerpt.rpc_error);
            }
        }
        excerpt
    }
}

/// A syntax error quotes the word that it stopped at, which may be a secret. Its place stays.
fn without_literal(error: &str) -> &str {
    let quotes = ["Unknown token", "key '", "IDENT", "STRING", "NUMBER", "FLOAT"];
    let end = quotes.iter().filter_map(|start| error.find(start)).min();
    error.split_at(end.unwrap_or(error.len())).0.trim_end()
}

/// Turns a line of `log_json` into the usual form.
fn as_text(line: &str) -> String {
    let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(line) else {
        return line.to_owned();
    };
    let [at, level, module, message, error, rpc] =
        ["@timestamp", "@level", "@module", "@message", "error", "rpc"]
            .map(|name| fields.get(name).and_then(|value| value.as_str()).unwrap_or_default());
    format!("{at} [{}] {module}: {message}: error={error:?} rpc={rpc}", level.to_uppercase())
}

fn error_field(line: &str) -> Option<String> {
    let (_, value) = line.split_once(" error=")?;
    let quoted = serde_json::Deserializer::from_str(value).into_iter::<String>().next();
    let bare = || value.split(' ').next().map(str::to_owned);
    quoted.and_then(Result::ok).or_else(bare).filter(|error| !error.is_empty())
}

/// Nomad logs local time, such as `2026-01-31T12:00:00.123+0100`.
fn logged_at(line: &str) -> Option<SystemTime> {
    let stamp = line.split(' ').next()?;
    let (local, rest) = stamp.split_at_checked(19)?;
    let as_utc = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    let Some(sign_at) = rest.find(['+', '-']) else { return Some(as_utc) };
    let (sign, digits) = rest.split_at(sign_at).1.split_at(1);
    let hours_and_minutes: u16 = digits.replace(':', "").parse().ok()?;
    let offset = secs(u64::from(hours_and_minutes / 100 * 60 + hours_and_minutes % 100) * 60);
    if sign == "+" { as_utc.checked_sub(offset) } else { as_utc.checked_add(offset) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(log: &str) -> LogExcerpt {
        LogExcerpt::of(log, humantime::parse_rfc3339("2026-01-31T12:00:10Z").unwrap())
    }

    #[test]
    fn the_latest_error_is_found_in_any_time_zone_and_in_json() {
        for line in [
            r#"    2026-01-31T12:00:00.1Z [ERROR] client: error registering: error="it \"broke\"""#,
            r#"2026-01-31T17:30:00.1+0530 [ERROR] client: error heartbeating. retrying: error="it \"broke\"" period=1s"#,
            r#"{"@timestamp":"2026-01-31T07:00:00.1-05:00","@level":"error","@module":"client","@message":"error registering","error":"it \"broke\""}"#,
        ] {
            let log = format!(
                "2026-01-31T11:00:00.0Z [ERROR] client: error registering: error=EOF\n{line}\n"
            );
            assert_eq!(read(&log).rpc_error, Some(("it \"broke\"".into(), secs(10))), "{line}");
        }
    }

    #[test]
    fn a_later_start_makes_an_error_history() {
        let failed = "==> Loaded configuration from a.hcl\n==> Error loading a.hcl: bad key\n";
        assert_eq!(read(failed).start_error.unwrap(), "Error loading a.hcl: bad key");
        assert_eq!(
            read(&format!("{failed}==> Nomad agent started! Log data\n==> Caught signal")),
            LogExcerpt::default()
        );
    }

    #[test]
    fn a_syntax_error_keeps_its_place_and_loses_its_word() {
        let found = read("==> Error loading a.hcl: At 3:9: Unknown token: 3:9 IDENT hunter2");
        assert_eq!(found.start_error.unwrap(), "Error loading a.hcl: At 3:9:");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_line_gives_an_error_or_nothing(stamp in "[0-9TZ:.+é-]{0,12}", error in "\\PC{0,9}") {
            let found = read(&format!("2026-01-31T12:00:00{stamp} [ERROR] error registering: error={error}"));
            prop_assert!(found.rpc_error.is_none_or(|(text, _)| !text.is_empty()));
        }
    }
}
