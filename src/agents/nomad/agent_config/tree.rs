//! A parsed file, and the way in which Nomad looks things up in one.

/// `a "b" { ... }` has two keys.
#[derive(Debug)]
pub struct Item {
    pub keys: Vec<String>,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    /// Nomad converts freely between strings, numbers and booleans.
    Scalar(String),
    List(Vec<Value>),
    Object(Vec<Item>),
}

/// The items of every block with one name, in the order in which Nomad applies them.
#[derive(Default)]
pub struct Block<'a>(Vec<(&'a [String], &'a Value)>);

impl<'a> Block<'a> {
    pub fn new(items: &'a [Item]) -> Self {
        Self(items.iter().map(|item| (&item.keys[..], &item.value)).collect())
    }

    /// Each with the keys that follow `name`.
    fn named(&self, name: &str) -> impl Iterator<Item = (&'a [String], &'a Value)> {
        self.0.iter().filter_map(move |(keys, value)| {
            let (first, rest) = keys.split_first()?;
            first.eq_ignore_ascii_case(name).then_some((rest, *value))
        })
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.named(name).filter(|(rest, _)| rest.is_empty()).map(|(_, value)| value)
    }

    /// The blocks of this name, apart.
    pub fn each(&self, name: &str) -> impl Iterator<Item = Self> {
        self.values(name).filter_map(|value| match value {
            Value::Object(items) => Some(Self::new(items)),
            _ => None,
        })
    }

    /// The blocks of this name as one. The form `client "server_join" {` comes first.
    pub fn block(&self, name: &str) -> Self {
        let labelled = self.named(name).filter(|(rest, _)| !rest.is_empty());
        Self(labelled.chain(self.each(name).flat_map(|block| block.0)).collect())
    }

    /// Within a file the last value wins, even an empty one.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.values(name).filter_map(Value::text).last()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        Some(matches!(self.text(name)?.to_ascii_lowercase().as_str(), "1" | "t" | "true"))
    }

    /// As Go reads an integer, in which a leading zero means octal.
    pub fn number(&self, name: &str) -> Option<i64> {
        let text = self.text(name)?.to_ascii_lowercase().replace('_', "");
        let digits = text.trim_start_matches(['-', '+']);
        let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)]
            .into_iter()
            .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)))?;
        let size = if digits.is_empty() { 0 } else { i64::from_str_radix(digits, radix).ok()? };
        if text.starts_with('-') { size.checked_neg() } else { Some(size) }
    }

    /// Within a file, lists add up.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let entries = self.values(name).flat_map(|value| match value {
            Value::List(entries) => &entries[..],
            _ => &[],
        });
        entries.filter_map(Value::text)
    }
}

impl Value {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Scalar(text) => Some(text),
            _ => None,
        }
    }
}
