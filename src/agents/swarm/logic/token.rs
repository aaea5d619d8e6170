//! Join tokens. Docker never sees one whose form is wrong.

use crate::model::text::{sha256_hex, without_comment};
use crate::model::{Problem, Reason, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinToken {
    pub secret: Secret,
    /// The digest of the swarm's root CA, which is no secret.
    pub ca: String,
}

impl JoinToken {
    /// `source` says where the text came from. No error repeats the text.
    pub fn parse(text: &str, source: &str) -> Result<Self, Problem> {
        let text = Vec::from_iter(text.lines().map(without_comment)).join("\n");
        let text = text.trim();
        let is_base_36 = |part: &str, length| {
            part.len() == length
                && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z'))
        };
        match text.split('-').collect::<Vec<_>>()[..] {
            [""] => Err(Problem::new(Reason::TokenMissing, format!("{source} is empty"))),
            // The second form has a flag for FIPS.
            ["SWMTKN", "1", ca, secret] | ["SWMTKN", "2", "0" | "1", ca, secret]
                if is_base_36(ca, 50) && is_base_36(secret, 25) =>
            {
                Ok(Self { secret: Secret::new(text), ca: ca.to_owned() })
            }
            _ => {
                let message = format!("{source} does not contain a token of the form SWMTKN-1-...");
                Err(Problem::new(Reason::TokenMalformed, message))
            }
        }
    }

    /// Safe to publish, as the token has 128 random bits.
    pub fn fingerprint(&self) -> String {
        sha256_hex(self.secret.expose().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_around_a_token_are_left_out() {
        let token = format!("SWMTKN-1-{}-{}", "a".repeat(50), "b".repeat(25));
        let parsed = JoinToken::parse(&format!("# Managed by Ansible\n{token} # worker\n"), "f");
        assert_eq!(parsed.unwrap().secret.expose(), token);
    }
}
