//! Reads JSON from other programs.

use serde::{Deserialize, Deserializer};

pub const MAX_DEPTH: usize = 64;

/// An error never quotes the body, which may hold a secret.
pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, &'static str> {
    if body.trim_ascii_start().starts_with(b"<") {
        return Err("the reply is HTML, not JSON");
    }
    if nests_too_deeply(body) {
        return Err("the reply nests more than 64 levels deep");
    }
    serde_json::from_slice(body).map_err(|error| match error.is_data() {
        true => "the reply is JSON of an unexpected shape",
        false => "the reply is not JSON",
    })
}

/// serde limits the depth of what it reads, but not of the fields that it skips.
fn nests_too_deeply(body: &[u8]) -> bool {
    let mut depth = 0_usize;
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    false
}

/// For `deserialize_with`: Go writes an empty list or map as `null`.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn depth_is_limited_but_brackets_in_strings_do_not_count() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse::<IgnoredAny>(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(parse::<IgnoredAny>(nested(MAX_DEPTH + 1).as_bytes()).is_err());
        let quoted = format!(r#"["\\", "\"{}"]"#, "[".repeat(999));
        assert!(parse::<IgnoredAny>(quoted.as_bytes()).is_ok());
    }
}
