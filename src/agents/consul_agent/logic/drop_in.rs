//! The text of the drop-in.
//!
//! Consul adds up the `retry_join` lists of all its files, so this one never displaces the
//! operator's. It sets nothing else, because any other key would override theirs.

use std::num::NonZeroU16;

use serde_json::{Value, json};

use super::JoinAddress;
use crate::model::Syntax;

const HEADER: &str =
    "# Written by rejoin, which undoes any edit. To stop it: rejoin pause consul_agent\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedFile {
    pub entries: Vec<JoinAddress>,
    /// We hold no list, or one that may be older than the file's.
    pub keeps_existing: bool,
}

impl WantedFile {
    pub fn render(&self, syntax: Syntax) -> String {
        let entries = self.entries.iter().map(|entry| Value::String(entry.to_string()));
        match syntax {
            Syntax::Hcl => {
                let list: String = entries.map(|entry| format!("  {entry},\n")).collect();
                format!("{HEADER}retry_join = [\n{list}]\n")
            }
            Syntax::Json => format!("{:#}\n", json!({"retry_join": Value::from_iter(entries)})),
        }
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
            let entries = texts.iter().map(|text| text.parse().unwrap()).collect();
            let file = WantedFile { entries, keeps_existing: false };
            let port = NonZeroU16::new(9301).filter(|_| !texts.is_empty());
            assert_eq!([Syntax::Hcl, Syntax::Json].map(|it| port_in(&file.render(it))), [port; 2]);
            let expected = json!({"retry_join": texts});
            assert_eq!(hcl::from_str::<Value>(&file.render(Syntax::Hcl)).unwrap(), expected);
            assert_eq!(file.render(Syntax::Json).parse::<Value>().unwrap(), expected);
        }
    }
}
