//! Splits HCL 1, or the JSON that its library takes, into tokens.

use crate::model::text::line_at;

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Token {
    /// A name, a number or a boolean.
    Word(String),
    /// A string or a heredoc, decoded.
    Text(String),
    Symbol(char),
    End,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Hcl,
    Json,
}

pub struct Lexer<'a> {
    text: &'a str,
    rest: &'a str,
    dialect: Dialect,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, rest: text, dialect }
    }

    /// Names the current line. It quotes nothing, because the file may hold a token.
    pub fn error(&self, what: &str) -> String {
        format!("line {} {what}", line_at(self.text, self.text.len() - self.rest.len()))
    }

    /// Reads the rest of a list after its `[`. `item` reads one entry, given its first token.
    pub fn list<T>(
        &mut self,
        depth: usize,
        item: fn(&mut Self, Token, usize) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        loop {
            match self.token()? {
                Token::Symbol(']') => return Ok(items),
                Token::Symbol(',') => {}
                first => items.push(item(self, first, depth)?),
            }
        }
    }

    /// The depth inside one more bracket. The limit keeps a parser within its stack.
    pub fn deeper(&self, depth: usize) -> Result<usize, String> {
        if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(self.error("is nested too deeply")) }
    }

    pub fn token(&mut self) -> Result<Token, String> {
        self.skip_comments()?;
        let is_word = |c: char| c.is_alphanumeric() || "_-.+".contains(c);
        if self.rest.starts_with(is_word) {
            let end = self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len());
            let word;
            (word, self.rest) = self.rest.split_at(end);
            return Ok(Token::Word(word.to_owned()));
        }
        match self.take() {
            None => Ok(Token::End),
            Some('"') => self.string().map(Token::Text),
            Some('<') if self.rest.starts_with('<') => self.heredoc().map(Token::Text),
            Some(symbol @ ('{' | '}' | '[' | ']' | ',' | '=' | ':')) => Ok(Token::Symbol(symbol)),
            Some(_) => Err(self.error("has a character that HCL does not allow")),
        }
    }

    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let first = chars.next();
        self.rest = chars.as_str();
        first
    }

    fn skip_comments(&mut self) -> Result<(), String> {
        loop {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\r', '\n']);
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                let unclosed = || self.error("opens a comment that is not closed");
                self.rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
            } else {
                return Ok(());
            }
        }
    }

    /// In HCL, whatever is inside `${...}` stands as it is, even quotes and new lines.
    fn string(&mut self) -> Result<String, String> {
        let (mut bytes, mut braces) = (Vec::new(), 0_usize);
        loop {
            let next = self.take().filter(|c| *c != '\n' || braces > 0);
            let c = next.ok_or_else(|| self.error("comes after a string that is not closed"))?;
            match c {
                '"' if braces == 0 => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
                '\\' if braces == 0 => {
                    self.escape(&mut bytes).ok_or_else(|| self.error("has an unknown escape"))?;
                    continue;
                }
                '$' if braces == 0
                    && self.dialect == Dialect::Hcl
                    && self.rest.starts_with('{') =>
                {
                    self.take();
                    bytes.extend(b"${");
                    braces = 1;
                    continue;
                }
                '{' if braces > 0 => braces += 1,
                '}' if braces > 0 => braces -= 1,
                _ => {}
            }
            bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        }
    }

    /// Reads one of Go's escapes. The octal ones and `\x` stand for a byte, not a character.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            bytes.push(self.digits(3, 8)?.try_into().ok()?);
            return Some(());
        }
        let c = match self.take()? {
            'x' => {
                bytes.push(self.digits(2, 16)?.try_into().ok()?);
                return Some(());
            }
            'u' => char::from_u32(self.digits(4, 16)?).unwrap_or(char::REPLACEMENT_CHARACTER),
            'U' => char::from_u32(self.digits(8, 16)?).unwrap_or(char::REPLACEMENT_CHARACTER),
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            same @ ('\\' | '"' | '/') => same,
            _ => return None,
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        Some(())
    }

    fn digits(&mut self, count: usize, radix: u32) -> Option<u32> {
        let digits;
        (digits, self.rest) = self.rest.split_at_checked(count)?;
        u32::from_str_radix(digits, radix).ok()
    }

    /// Any heredoc may indent its last line. One that opens with `<<-` loses that indent.
    fn heredoc(&mut self) -> Result<String, String> {
        self.take();
        let unclosed = |lexer: &Self| lexer.error("opens a heredoc that is not closed");
        let (opening, body) = self.rest.split_once('\n').ok_or_else(|| unclosed(self))?;
        let anchor = opening.strip_prefix('-').unwrap_or(opening);
        if anchor.is_empty() || !anchor.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(self.error("opens a heredoc without a plain name"));
        }
        let mut length = 0;
        for line in body.split_inclusive('\n') {
            let indent = line.trim_end_matches(['\n', '\r']).strip_suffix(anchor);
            // The library passes over a line that is shorter than the opening, with its dash.
            let ends = |indent: &&str| indent.trim().is_empty() && line.len() > opening.len();
            let Some(indent) = indent.filter(ends) else {
                length += line.len();
                continue;
            };
            self.rest = &body[length + line.len()..];
            let content = &body[..length];
            if !opening.starts_with('-') {
                return Ok(format!("{content}{indent}"));
            }
            let lines = content.split_inclusive('\n').map(|line| line.strip_prefix(indent));
            return Ok(lines.collect::<Option<String>>().unwrap_or_else(|| content.to_owned()));
        }
        Err(unclosed(self))
    }
}
