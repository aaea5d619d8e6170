//! What the operator's own files, beside the drop-in, say about joining.

use std::fs;
use std::path::Path;

use super::Syntax;
use crate::text;

const LARGEST: u64 = 4 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    /// Some file mentions `retry_join` or `retry_max`, or could not be read.
    pub mention_retries: bool,
    /// The file whose `retry_join` the client uses.
    pub own_list_in: Option<String>,
    /// That file sorts before ours, so a `retry_join` of ours would replace its list.
    pub would_be_displaced: bool,
}

impl Neighbours {
    pub fn of(drop_in: &Path) -> Self {
        let entries = drop_in.parent().and_then(|folder| fs::read_dir(folder).ok());
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut loaded: Vec<_> =
            paths.filter(|path| path != drop_in && Syntax::of(path).is_some()).collect();
        loaded.sort();
        let mut found = Self::default();
        for path in loaded.iter().filter(|path| path.is_file()) {
            let Ok(bytes) = text::read_bytes(path, LARGEST) else {
                found.mention_retries = true;
                continue;
            };
            let text = String::from_utf8_lossy(&bytes);
            let mentions = text.contains("retry_join") || text.contains("retry_max");
            // The drop-in may be a symlink to a file in this same folder.
            if !mentions || fs::canonicalize(drop_in).ok() == fs::canonicalize(path).ok() {
                continue;
            }
            found.mention_retries = true;
            if sets_client_retry_join(&text) {
                found.own_list_in = Some(path.display().to_string());
                found.would_be_displaced = path.as_path() < drop_in;
            }
        }
        found
    }
}

/// Whether HCL or JSON has a non-empty `retry_join` inside `client`, outside comments.
pub fn sets_client_retry_join(text: &str) -> bool {
    let mut blocks = Vec::new();
    let mut recent = ["", ""];
    let mut rest = text;
    while let Some((token, tail)) = next_token(rest) {
        rest = tail;
        match token {
            "{" => {
                let opens_client =
                    matches!(recent, [_, "client"] | ["client", "[" | "server_join"]);
                blocks.push(opens_client || blocks.last() == Some(&true));
            }
            "}" => drop(blocks.pop()),
            "]" => {}
            _ if recent == ["retry_join", "["] && blocks.last() == Some(&true) => return true,
            _ => {}
        }
        recent = [recent[1], token];
    }
    false
}

/// The next word, string or bracket, and what follows it.
fn next_token(mut text: &str) -> Option<(&str, &str)> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    loop {
        text = text.trim_start_matches(|c: char| !is_word(c) && !"{}[]\"#/".contains(c));
        if text.starts_with('#') || text.starts_with("//") {
            text = text.split_once('\n')?.1;
        } else if let Some(comment) = text.strip_prefix("/*") {
            text = comment.split_once("*/")?.1;
        } else if let Some(string) = text.strip_prefix('"') {
            let mut escaped = false;
            return string.split_once(|c| {
                let ends = c == '"' && !escaped;
                escaped = c == '\\' && !escaped;
                ends
            });
        } else {
            let length = text.find(|c| !is_word(c)).unwrap_or(text.len());
            return text.split_at_checked(length.max(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "client { server_join { retry_join = [\"a\"] } }";

    #[test]
    fn only_a_clients_own_list_counts() {
        let json = r#"{"client": [{"x": "\"}", "server_join": {"retry_join": ["a"]}}]}"#;
        assert!(sets_client_retry_join(LIST) && sets_client_retry_join(json));
        let others = [
            format!("# {LIST}"),
            format!("/* {LIST} */"),
            LIST.replace("\"a\"", ""),
            format!("client {{}}\n{}", LIST.replace("client", "server")),
            "\"".into(),
        ];
        for text in others {
            assert!(!sets_client_retry_join(&text), "{text}");
        }
    }

    #[test]
    fn the_last_list_is_the_one_in_force() {
        let folder = tempfile::tempdir().unwrap();
        let ours = folder.path().join("00-rejoin.hcl");
        let after_adding = |name: &str| {
            fs::write(folder.path().join(name), LIST).unwrap();
            Neighbours::of(&ours)
        };
        assert_eq!(after_adding("00-rejoin.hcl"), Neighbours::default());
        assert_eq!(after_adding("old.hcl.bak"), Neighbours::default());
        assert!(after_adding("00-base.hcl").would_be_displaced);
        let found = after_adding("nomad.hcl");
        assert!(found.mention_retries && !found.would_be_displaced);
        assert!(found.own_list_in.unwrap().ends_with("nomad.hcl"));
    }
}
