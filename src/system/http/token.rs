//! Tokens, which may be rotated under us and must never be printed.

use std::path::PathBuf;

use crate::model::Secret;
use crate::model::text::without_comment;
use crate::system::files::{RotatingByFiles, read_text};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// How one API takes its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenKind {
    pub header: &'static str,
    /// The environment variable that its own commands read.
    pub variable: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenSource {
    Fixed(Secret),
    File(PathBuf),
}

static TOKEN_FILES: RotatingByFiles<(TokenKind, PathBuf), Secret> = RotatingByFiles::new();

impl TokenSource {
    /// Fails if the file has never been good, because to go on without it would be anonymous.
    pub async fn current(&self, kind: TokenKind) -> Result<Secret, String> {
        let path = match self {
            Self::Fixed(secret) => return Ok(secret.clone()),
            Self::File(path) => path,
        };
        let file = path.clone();
        let read = move || {
            kind.parse(&read_text(&file, MAX_FILE_BYTES).map_err(|error| error.to_string())?)
        };
        TOKEN_FILES.get(&(kind, path.clone())).current(read).await.map_err(|why| {
            format!(
                "cannot use the token file {}: {}",
                path.display(),
                why.as_deref().unwrap_or("reading it timed out")
            )
        })
    }
}

impl TokenKind {
    /// Takes the token alone, what `acl token create` prints, or a line that sets the variable. A
    /// `#` starts a comment as it does in a shell. No error repeats the text.
    pub fn parse(self, text: &str) -> Result<Secret, String> {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let text = lines.collect::<Vec<_>>().join("\n");
        let text = text.trim();
        let json = serde_json::from_str::<serde_json::Value>(text).ok();
        let token = if text.starts_with('{') {
            let secret = json.as_ref().and_then(|json| json.get("SecretID")?.as_str());
            secret.ok_or("it looks like JSON, but is incomplete or has no SecretID")?
        } else if let Some(token) = self.labelled_in(text)? {
            token
        } else if text.contains('\n') {
            return Err("it has several lines; the file must contain only the token".into());
        } else {
            without_comment(text)
        };
        if token.is_empty() {
            Err("it is empty".into())
        } else if token.starts_with(['"', '\'']) {
            Err("it is in quotes; the file must contain only the token".into())
        } else if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("it is not one word of ASCII; the file must contain only the token".into())
        } else {
            Ok(Secret::new(token))
        }
    }

    /// The token in a table's row, or in a line such as `export NOMAD_TOKEN="..."`.
    fn labelled_in(self, text: &str) -> Result<Option<&str>, String> {
        let pairs = text.lines().filter_map(|line| without_comment(line).split_once(['=', ':']));
        let pairs: Vec<_> = pairs
            .map(|(label, value)| (label.trim().trim_start_matches("export ").trim(), value.trim()))
            .collect();
        let is_ours =
            |label: &str| label == self.variable || label == "SecretID" || label == "Secret ID";
        let mut ours =
            pairs.iter().filter(|(label, _)| is_ours(label)).map(|(_, value)| unquoted(value));
        match (ours.next(), ours.next()) {
            (Some(_), Some(_)) => Err("it contains several tokens; keep one".into()),
            // Another API's token must not be sent to this one.
            (None, _) if pairs.iter().any(|(label, _)| label.ends_with("_TOKEN")) => {
                Err(format!("it sets a variable, but not {}", self.variable))
            }
            (token, _) => Ok(token),
        }
    }
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const KIND: TokenKind = TokenKind { header: "x-token", variable: "NOMAD_TOKEN" };

    #[tokio::test]
    async fn a_bad_file_keeps_the_last_token_and_is_never_anonymous() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let token = TokenSource::File(path.clone());
        assert!(token.current(KIND).await.is_err());
        fs::write(&path, "\u{feff} first \r\n").unwrap();
        assert_eq!(token.current(KIND).await.unwrap().expose(), "first");
        for bad in ["", "\n", "Access Denied", "\"quoted\""] {
            fs::write(&path, bad).unwrap();
            assert_eq!(token.current(KIND).await.unwrap().expose(), "first");
        }
        fs::write(&path, "second").unwrap();
        assert_eq!(token.current(KIND).await.unwrap().expose(), "second");
        fs::remove_file(&path).unwrap();
        let kept = token.current(KIND).await.unwrap();
        assert_eq!(kept.expose(), "second");
        assert!(!format!("{kept:?}").contains("second"));
    }

    #[test]
    fn comments_are_left_out() {
        let saved = [
            "# Managed by Ansible\na#b\n",
            "a#b\n\n  # SecretID: old\n",
            "#CONSUL_HTTP_TOKEN=old\na#b\t# SecretID: old",
            "# NOMAD_TOKEN=old\nexport NOMAD_TOKEN=\"a#b\" # new",
            "# From Vault\n{\"Name\": \"host #1\", \"SecretID\": \"a#b\"}",
        ];
        for text in saved {
            assert_eq!(KIND.parse(text).unwrap().expose(), "a#b", "{text}");
        }
        assert!(KIND.parse("#hunter2\n").unwrap_err().contains("empty"));
        assert!(KIND.parse("one # old\ntwo").unwrap_err().contains("several lines"));
    }

    #[test]
    fn only_this_apis_own_token_is_taken() {
        let token = |text| KIND.parse(text).map(|token| token.expose().to_owned());
        assert_eq!(token("YWJj:ZA==").unwrap(), "YWJj:ZA==");
        assert_eq!(token("# x\nCONSUL_HTTP_TOKEN=a\nNOMAD_TOKEN='b'").unwrap(), "b");
        let refused = [
            ("CONSUL_HTTP_TOKEN=hunter2", "not NOMAD_TOKEN"),
            ("NOMAD_TOKEN=", "empty"),
            ("SecretID: hunter2\nSecretID: hunter3", "several"),
            (r#"{"errors":["hunter2"]}"#, "no SecretID"),
            (r#"{"SecretID":"hunter2"#, "incomplete"),
        ];
        for (text, cause) in refused {
            let error = token(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter"), "{text}: {error}");
        }
    }
}
