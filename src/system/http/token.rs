//! Tokens, which may be rotated under us and must never be printed.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::model::Secret;
use crate::system::files::read_text;
use crate::system::lock;

const MAX_FILE_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenSource {
    Fixed(Secret),
    File(PathBuf),
}

/// A token that follows its file, and keeps the last good value while the file is bad.
#[derive(Debug)]
pub struct Token {
    source: TokenSource,
    last_good: Mutex<Option<Secret>>,
}

impl Token {
    pub fn new(source: TokenSource) -> Self {
        Self { source, last_good: Mutex::default() }
    }

    /// Fails if the file has never been good, because to go on without it would be anonymous.
    pub fn current(&self) -> Result<Secret, String> {
        let path = match &self.source {
            TokenSource::Fixed(secret) => return Ok(secret.clone()),
            TokenSource::File(path) => path,
        };
        let read = read_text(path, MAX_FILE_BYTES).map_err(|error| error.to_string());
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
        let token = Token::new(TokenSource::File(path.clone()));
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
