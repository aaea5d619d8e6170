//! The text of the drop-in.
//!
//! Consul adds up the `retry_join` lists of all its files, so this one never displaces the
//! operator's. It sets nothing else, because any other key would override theirs.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sets_only_retry_join_and_parses_back() {
        for texts in [&[][..], &["consul.example", "10.0.0.1:9301", "fd00::1", "[fd00::2]:9301"]] {
            let entries = texts.iter().map(|text| text.parse().unwrap()).collect();
            let file = WantedFile { entries, keeps_existing: false };
            let expected = json!({"retry_join": texts});
            assert_eq!(hcl::from_str::<Value>(&file.render(Syntax::Hcl)).unwrap(), expected);
            assert_eq!(file.render(Syntax::Json).parse::<Value>().unwrap(), expected);
        }
    }
}
