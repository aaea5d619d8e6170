use proptest::prelude::*;

use super::*;

const PIECES: &[&str] = &[
    "client",
    "server_join",
    "retry_join",
    "retry_max",
    "consul",
    "ports",
    "http",
    "token",
    "{",
    "}",
    "[",
    "]",
    "=",
    ":",
    ",",
    "\"",
    "\"client\"",
    "\"é\"",
    "\\",
    "\\u",
    "\\x",
    "\\7",
    "${",
    " ",
    "\n",
    "\r\n",
    "#",
    "//",
    "/*",
    "*/",
    "<<E\n",
    "<<-E\n",
    "E\n",
    " E\n",
    "0x",
    "-",
    "0",
    "9",
    "é",
    "9223372036854775808",
    "true",
    "null",
    "\0",
    "\u{a0}",
    "\u{feff}",
    "hunter2",
];

const SAMPLES: &[&str] = &[
    "client {\n meta { a = <<-E\n  \"é\n  E\n }\n server_join { retry_join = [\"${a\"}\\x41\"]\n\
     retry_max = 0x10 } }\n/* é */ consul { token = \"hunter2\" }",
    r#"{"client": [{"server_join": {"retry_join": ["\u00e9"], "retry_max": "-3"}}], "ports": {}}"#,
];

/// Parses `text`, and looks up a number in nested blocks.
fn retry_max(text: &str) -> Result<Option<i64>, String> {
    Ok(Block::new(&parse(text)?).block("client").block("server_join").number("retry_max"))
}

/// Edits a sample, or nothing, at random places.
fn mangled() -> impl Strategy<Value = String> {
    let edit = (any::<prop::sample::Index>(), 0..4_usize, prop::sample::select(PIECES));
    let start = prop::sample::select([SAMPLES, &["", "{"]].concat());
    (start, prop::collection::vec(edit, 0..12)).prop_map(|(start, edits)| {
        let mut chars: Vec<char> = start.chars().collect();
        for (place, cut, piece) in edits {
            let from = place.index(chars.len() + 1);
            chars.splice(from..chars.len().min(from + cut), piece.chars());
        }
        chars.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_text_causes_a_panic_or_is_quoted(text in mangled()) {
        prop_assert!(!retry_max(&text).is_err_and(|why| why.contains("hunter2")));
    }
}

#[test]
fn the_samples_are_whole() {
    let limits = SAMPLES.iter().map(|text| retry_max(text).unwrap().unwrap());
    assert_eq!(limits.collect::<Vec<_>>(), [16, -3]);
}

#[test]
fn a_whole_number_may_have_a_point() {
    let text = r#"{"client": {"server_join": {"retry_max": 8555.0}}}"#;
    assert_eq!(retry_max(text), Ok(Some(8555)));
}

#[test]
fn deep_nesting_is_refused_without_overflowing_the_stack() {
    for (start, opening) in [("", "a {"), ("a = ", "["), ("", "{\"a\":"), ("{\"a\":", "[")] {
        let text = format!("{start}{}", opening.repeat(500_000));
        assert!(parse(&text).unwrap_err().contains("nested"));
    }
}
