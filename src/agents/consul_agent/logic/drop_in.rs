//! The text of the drop-in.
//!
//! Consul adds up the `retry_join` lists of all its files, so this one never displaces the
//! operator's. It sets nothing else, because any other key would override theirs.
//!
//! The agent joins every entry at its next start, also if it has been pointed at another cluster by
//! then. So the list is empty unless the agent has no other way to its servers.

use std::num::NonZeroU16;

use serde_json::{Value, json};

use super::JoinAddress;
use crate::model::Syntax;

const HEADER: &str =
    "# Written by rejoin, which undoes any edit. To stop it: rejoin pause consul_agent\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WantedFile {
    Empty,
    /// For the restart that the agent needs now.
    ForRestart(Vec<JoinAddress>),
    /// For an agent whose API would not take a join. It is `Empty` as soon as another file in the
    /// folder sets `retry_join`.
    Standing {
        entries: Vec<JoinAddress>,
        /// We hold no list, or one that may be older than the file's.
        keeps_existing: bool,
    },
}

impl WantedFile {
    /// The entries to write, unless the file is to stay as it is.
    pub fn entries(
        &self,
        exists: bool,
        has_own_retry_join: impl FnOnce() -> bool,
    ) -> Option<&[JoinAddress]> {
        match self {
            Self::ForRestart(entries) => Some(entries),
            Self::Standing { entries, keeps_existing } if !has_own_retry_join() => {
                (!(exists && *keeps_existing)).then_some(entries)
            }
            Self::Empty | Self::Standing { .. } => Some(&[]),
        }
    }
}

pub fn render(entries: &[JoinAddress], syntax: Syntax) -> String {
    let entries = entries.iter().map(|entry| Value::String(entry.to_string()));
    match syntax {
        Syntax::Hcl => {
            let list: String = entries.map(|entry| format!("  {entry},\n")).collect();
            format!("{HEADER}retry_join = [\n{list}]\n")
        }
        Syntax::Json => format!("{:#}\n", json!({"retry_join": Value::from_iter(entries)})),
    }
}

/// The port of the last entry that has one, in a drop-in that we wrote.
pub fn port_in(text: &str) -> Option<NonZeroU16> {
    let mut quoted = text.rsplit('"').skip(1).step_by(2);
    quoted.find_map(|entry| entry.parse::<JoinAddress>().ok()?.port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sets_only_retry_join_and_parses_back() {
        for texts in [&[][..], &["consul.example", "10.0.0.1:9301", "fd00::1", "[fd00::2]:9301"]] {
            let entries: Vec<_> = texts.iter().map(|text| text.parse().unwrap()).collect();
            let text = |syntax| render(&entries, syntax);
            let port = NonZeroU16::new(9301).filter(|_| !texts.is_empty());
            assert_eq!([Syntax::Hcl, Syntax::Json].map(|it| port_in(&text(it))), [port; 2]);
            let expected = json!({"retry_join": texts});
            assert_eq!(hcl::from_str::<Value>(&text(Syntax::Hcl)).unwrap(), expected);
            assert_eq!(text(Syntax::Json).parse::<Value>().unwrap(), expected);
        }
    }
}
