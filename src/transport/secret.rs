//! Tokens, which may be rotated under us and must never be printed.

use std::path::PathBuf;
use std::sync::Mutex;

use secrecy::{ExposeSecret, SecretString};

use crate::disk::read_text;
use crate::lock;

const LONGEST_FILE: u64 = 64 << 10;

/// Text that `Debug` hides and that has no `Display`.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    /// Accepts what can be sent as a token: one word of printable ASCII.
    pub fn token(text: &str) -> Result<Self, &'static str> {
        let word = text.trim();
        if word.is_empty() {
            Err("it is empty")
        } else if word.starts_with(['"', '\'']) {
            Err("it is in quotes; it must be the token alone")
        } else if !word.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("it is not one word of ASCII; it must be the token alone")
        } else {
            Ok(Self::new(word))
        }
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Fixed(Secret),
    File(PathBuf),
}

/// A token that follows its file, and keeps the last good value while the file is bad.
#[derive(Debug)]
pub struct Token {
    source: SecretSource,
    last_good: Mutex<Option<Secret>>,
}

impl Token {
    pub fn new(source: SecretSource) -> Self {
        Self { source, last_good: Mutex::default() }
    }

    /// Fails if the file has never been good, because to go on without it would be anonymous.
    pub fn current(&self) -> Result<Secret, String> {
        let path = match &self.source {
            SecretSource::Fixed(secret) => return Ok(secret.clone()),
            SecretSource::File(path) => path,
        };
        let read = read_text(path, LONGEST_FILE).map_err(|error| error.to_string());
        let mut last_good = lock(&self.last_good);
        match read.and_then(|text| Ok(Secret::token(&text)?)) {
            Ok(secret) => Ok(last_good.insert(secret).clone()),
            Err(why) => last_good
                .clone()
                .ok_or_else(|| format!("cannot use the token file {}: {why}", path.display())),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_bad_file_keeps_the_last_token_and_is_never_anonymous() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let token = Token::new(SecretSource::File(path.clone()));
        assert!(token.current().is_err());
        fs::write(&path, "\u{feff} first \r\n").unwrap();
        assert_eq!(token.current().unwrap().expose(), "first");
        for bad in ["", "\n", "Access Denied", "\"quoted\""] {
            fs::write(&path, bad).unwrap();
            assert_eq!(token.current().unwrap().expose(), "first");
        }
        fs::write(&path, "second").unwrap();
        assert_eq!(token.current().unwrap().expose(), "second");
        fs::remove_file(&path).unwrap();
        assert_eq!(token.current().unwrap().expose(), "second");
        assert!(!format!("{token:?}").contains("second"));
    }
}
