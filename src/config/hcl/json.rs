//! Parses JSON as the HCL 1 library does, which allows repeated keys and stray commas.

use super::lexer::{Dialect, Lexer, Token};
use super::tree::{Item, Value};

/// Whatever follows the first object is ignored.
pub fn parse(text: &str) -> Result<Vec<Item>, String> {
    let mut lexer = Lexer::new(text.trim_start(), Dialect::Json);
    lexer.token()?;
    object(&mut lexer, 0).map(flatten)
}

fn object(lexer: &mut Lexer, depth: usize) -> Result<Vec<Item>, String> {
    let mut items = Vec::new();
    loop {
        let key = match lexer.token()? {
            Token::Text(key) if lexer.token()? == Token::Symbol(':') => key,
            Token::Symbol('}') | Token::End => return Ok(items),
            _ => return Err(lexer.error("is not `\"key\": value`")),
        };
        let first = lexer.token()?;
        items.push(Item { keys: vec![key], value: value(lexer, first, depth)? });
        // Any token but a comma closes the object. So nothing is read after a missing comma.
        if lexer.token()? != Token::Symbol(',') {
            return Ok(items);
        }
    }
}

fn value(lexer: &mut Lexer, first: Token, depth: usize) -> Result<Value, String> {
    match first {
        Token::Word(word) if word == "null" => Ok(Value::Scalar(String::new())),
        Token::Word(text) | Token::Text(text) => Ok(Value::Scalar(text)),
        Token::Symbol('{') => object(lexer, lexer.deeper(depth)?).map(Value::Object),
        Token::Symbol('[') => lexer.list(lexer.deeper(depth)?, value).map(Value::List),
        _ => Err(lexer.error("has no value")),
    }
}

/// A list of objects stands for repeated blocks, and an object of objects for labelled ones.
fn flatten(items: Vec<Item>) -> Vec<Item> {
    let is_object = |value: &Value| matches!(value, Value::Object(_));
    let mut flat = Vec::new();
    for Item { keys, value } in items {
        // Each block gets a copy of the keys, and no name that we look for is this long.
        if keys.iter().map(String::len).sum::<usize>() > 256 {
            continue;
        }
        let blocks = match value {
            Value::List(all) if !all.is_empty() && all.iter().all(is_object) => {
                all.into_iter().map(|value| Item { keys: keys.clone(), value }).collect()
            }
            Value::Object(all) if !all.is_empty() && all.iter().all(|it| is_object(&it.value)) => {
                let labelled = |it: Item| Item { keys: [&keys[..], &it.keys].concat(), ..it };
                all.into_iter().map(labelled).collect()
            }
            Value::Object(all) => {
                flat.push(Item { keys, value: Value::Object(flatten(all)) });
                continue;
            }
            value => {
                flat.push(Item { keys, value });
                continue;
            }
        };
        flat.extend(flatten(blocks));
    }
    flat
}
