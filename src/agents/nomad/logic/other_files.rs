//! What the operator's own files, beside the drop-in, say about joining.

use std::path::{Path, PathBuf};

use super::{JoinConfig, drop_in};
use crate::model::{Warning, WarningReason};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherFiles {
    /// Some file mentions `retry_join` or `retry_max`, or could not be read.
    pub mention_retries: bool,
    /// The file whose retry settings keep ours from applying.
    pub own_list_in: Option<String>,
    /// A `retry_join` of ours would change what that file means.
    pub would_be_displaced: bool,
}

impl OtherFiles {
    /// `loaded` is what the running client started with, if it has been read.
    pub fn warnings(&self, _loaded: Option<&JoinConfig>) -> Vec<Warning> {
        let shadowed = |file| {
            Warning::new(
                WarningReason::DropInNotInForce,
                format!("a retry_join or retry_max in {file} shadows ours"),
            )
        };
        self.own_list_in.iter().map(shadowed).collect()
    }

    /// `files` is in the order in which Nomad loads them, each with its text if it could be read.
    pub fn of(drop_in: &Path, files: impl Iterator<Item = (PathBuf, Option<String>)>) -> Self {
        let (mut found, mut limit_in) = (Self::default(), None);
        for (path, text) in files {
            let Some(text) = text else {
                found.mention_retries = true;
                continue;
            };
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
fn sets_client_retry_join(text: &str) -> bool {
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
}
