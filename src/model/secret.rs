//! Text that must never be printed.

use secrecy::{ExposeSecret, SecretString};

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
