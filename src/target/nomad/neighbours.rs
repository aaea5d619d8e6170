//! What the operator's own files, beside the drop-in, say about joining.

use std::fs;
use std::path::Path;

use super::{Syntax, drop_in};
use crate::disk::read_bytes;

const LARGEST: u64 = 4 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    /// Some file mentions `retry_join` or `retry_max`, or could not be read.
    pub mention_retries: bool,
    /// The file whose retry settings keep ours from applying.
    pub own_list_in: Option<String>,
    /// A `retry_join` of ours would change what that file means.
    pub would_be_displaced: bool,
}

impl Neighbours {
    pub fn of(drop_in: &Path) -> Self {
        let entries = drop_in.parent().and_then(|folder| fs::read_dir(folder).ok());
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut loaded: Vec<_> =
            paths.filter(|path| path != drop_in && Syntax::of(path).is_some()).collect();
        loaded.sort();
        let (mut found, mut limit_in) = (Self::default(), None);
        for path in loaded.iter().filter(|path| path.is_file()) {
            let Ok(bytes) = read_bytes(path, LARGEST) else {
                found.mention_retries = true;
                continue;
            };
            let text = String::from_utf8_lossy(&bytes);
            let mentions = text.contains("retry_join") || text.contains("retry_max");
            // This is the drop-in behind a symlink, or one from before `file` was changed.
            if !mentions || drop_in::is_ours(&text) {
                continue;
            }
            found.mention_retries = true;
            if sets_client_retry_join(&text) {
                found.own_list_in = Some(path.display().to_string());
                found.would_be_displaced = path.as_path() < drop_in;
            } else if client_sets(&text, |recent, token| recent[1] == "retry_max" && token != "0") {
                limit_in = Some(path.display().to_string());
            }
        }
        // A retry_max without a list does nothing. With ours, it would end the agent.
        if found.own_list_in.is_none() && limit_in.is_some() {
            (found.own_list_in, found.would_be_displaced) = (limit_in, true);
        }
        found
    }
}

/// Whether HCL or JSON has a non-empty `retry_join` inside `client`, outside comments.
pub fn sets_client_retry_join(text: &str) -> bool {
    client_sets(text, |recent, _| recent == ["retry_join", "["])
}

/// Whether some word inside `client` is wanted, given the two tokens before it.
fn client_sets(text: &str, is_wanted: impl Fn([&str; 2], &str) -> bool) -> bool {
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
            _ if blocks.last() == Some(&true) && is_wanted(recent, token) => return true,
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
    fn a_lone_retry_max_is_not_set_off_and_our_own_old_file_does_not_count() {
        let folder = tempfile::tempdir().unwrap();
        let beside = |text: &str| {
            fs::write(folder.path().join("00-other.hcl"), text).unwrap();
            Neighbours::of(&folder.path().join("10-rejoin.hcl")).would_be_displaced
        };
        assert!(beside("client { server_join { retry_max = 3 } }"));
        assert!(!beside("client { server_join { retry_max = 0 } }"));
        assert!(!beside(&LIST.replace("\"a\"", "\"exec=/bin/cat /s/nomad.ips\"")));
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
