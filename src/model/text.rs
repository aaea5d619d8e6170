//! Text on its way out: to people, and into URLs and names.

use std::fmt::Display;

/// The number of the line that holds the byte at `offset`.
pub fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    1 + text.as_ref().iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// Spells out the characters that could break a line or steer a terminal.
pub fn escaped(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\t') || reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Trims and escapes text, and cuts it after `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let text = text.trim();
    // Every turn builds its problems anew, and nearly all text needs no change.
    if text.len() <= limit && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    match text.char_indices().nth(limit) {
        Some((end, _)) => escaped(&text[..end]) + "...",
        None => escaped(text),
    }
}

/// A `#` starts a comment as it does in a shell: at the start of a line, or after a space.
pub fn without_comment(line: &str) -> &str {
    let start = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    let start = if line.starts_with('#') { 0 } else { start.unwrap_or(line.len()) };
    line.split_at(start).0.trim_end()
}

/// Joins the first few items with commas, and counts the rest.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The candidate that `typed` was most likely meant to be, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and no real name is this long.
    const MAX_CHARS: usize = 128;
    let typed = Some(typed.to_lowercase()).filter(|typed| typed.len() <= MAX_CHARS)?;
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= MAX_CHARS)
        .filter_map(|candidate| {
            let lower = candidate.to_lowercase();
            let distance = strsim::osa_distance(&typed, &lower);
            let overlaps = typed.len().min(lower.len()) >= 3
                && (lower.starts_with(&typed) || typed.starts_with(&lower));
            (distance <= typed.len().div_ceil(3) || overlaps).then_some((distance, candidate))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// Whether a name may go into file names, URLs and metric labels as it is.
pub fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// For comparing the names of a host, to which one program may add a domain. An address stays whole.
pub fn short_name(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split('.').next().filter(|_| !is_address).unwrap_or(name).to_lowercase()
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

pub fn hex(bytes: &[u8]) -> String {
    let mut hex = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        hex.extend(
            [byte >> 4, byte & 15].map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])),
        );
    }
    hex
}

/// Encodes text as one URL path segment or query value.
pub fn url_part(text: &str) -> impl Display {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cannot_break_or_steer_a_terminal() {
        assert_eq!(one_line("a\nb\x1b[2J\u{202e}", 99), "a\\nb\\u{1b}[2J\\u{202e}");
        assert_eq!(one_line("ééé", 2), "éé...");
    }

    #[test]
    fn a_digest_is_in_lower_case_hex() {
        let known = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(sha256_hex(b"abc"), known);
    }

    #[test]
    fn only_close_names_are_suggested() {
        let names = ["nomad", "consul", "token_file"];
        assert_eq!(nearest("nomda", names), Some("nomad"));
        assert_eq!(nearest("Nomad-Server", names), Some("nomad"));
        assert_eq!(nearest("token", names), Some("token_file"));
        assert_eq!(nearest("vault", names), None);
    }
}
