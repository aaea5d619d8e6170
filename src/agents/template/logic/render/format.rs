//! What every rendered file must be before it is even checked.

use std::path::Path;

use serde::de::IgnoredAny;
use toml::de::DeTable;
use yaml_rust2::YamlLoader;
use yaml_rust2::parser::{Event, Parser};

use crate::model::text::line_at;

const MAX_DEPTH: usize = 64;

/// An error gives only the place, because a parser's own words can quote a secret.
pub fn verify(path: &Path, text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        return Err("the output is empty".into());
    }
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (format, bad_line) = match ending.as_str() {
        "json" => {
            ("JSON", serde_json::from_str::<IgnoredAny>(text).err().map(|error| error.line()))
        }
        "yaml" | "yml" => ("YAML", bad_yaml_line(text)),
        "toml" => (
            "TOML",
            DeTable::parse(text)
                .err()
                .map(|error| line_at(text, error.span().unwrap_or_default().start)),
        ),
        _ => return Ok(()),
    };
    bad_line.map_or(Ok(()), |line| Err(format!("line {line} of the output is not valid {format}")))
}

fn bad_yaml_line(text: &str) -> Option<usize> {
    // The loader recurses without limit, and a tag can choose the depth.
    let (mut events, mut depth) = (Parser::new_from_str(text), 0_usize);
    while let Ok((event, place)) = events.next_token() {
        match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Some(place.line());
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => depth += 1,
            Event::SequenceEnd | Event::MappingEnd => depth = depth.saturating_sub(1),
            Event::StreamEnd => break,
            _ => {}
        }
    }
    YamlLoader::load_from_str(text).err().map(|error| error.marker().line())
}
