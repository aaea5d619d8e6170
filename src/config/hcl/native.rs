//! Parses HCL 1's native syntax, which is the one that is not JSON.

use super::lexer::{Dialect, Lexer, Token};
use super::tree::{Item, Value};

pub fn parse(text: &str) -> Result<Vec<Item>, String> {
    items(&mut Lexer::new(&text.replace("\r\n", "\n"), Dialect::Hcl), &Token::End, 0)
}

fn items(lexer: &mut Lexer, end: &Token, depth: usize) -> Result<Vec<Item>, String> {
    let (mut items, mut keys) = (Vec::new(), Vec::new());
    loop {
        let first = match lexer.token()? {
            Token::Word(key) | Token::Text(key) => {
                keys.push(key);
                continue;
            }
            Token::Symbol(',') if keys.is_empty() => continue,
            token if token == *end && keys.is_empty() => return Ok(items),
            Token::Symbol('=') if keys.len() == 1 => lexer.token()?,
            brace @ Token::Symbol('{') if !keys.is_empty() => brace,
            Token::End => return Err(lexer.error("ends the file inside a block or a setting")),
            _ => return Err(lexer.error("is not `key = value` or `key {`")),
        };
        // The library overlooks a last `key =` that has no value.
        if first == Token::End && depth == 0 {
            return Ok(items);
        }
        items.push(Item { keys: std::mem::take(&mut keys), value: value(lexer, first, depth)? });
    }
}

fn value(lexer: &mut Lexer, first: Token, depth: usize) -> Result<Value, String> {
    let is_literal = |word: &str| {
        matches!(word, "true" | "false")
            || word.trim_start_matches(['-', '.']).starts_with(|c: char| c.is_ascii_digit())
    };
    match first {
        Token::Text(text) => Ok(Value::Scalar(text)),
        Token::Word(word) if is_literal(&word) => Ok(Value::Scalar(word)),
        Token::Symbol('{') => {
            items(lexer, &Token::Symbol('}'), lexer.deeper(depth)?).map(Value::Object)
        }
        Token::Symbol('[') => lexer.list(lexer.deeper(depth)?, value).map(Value::List),
        _ => Err(lexer.error("has no value, or a value without quotes")),
    }
}
