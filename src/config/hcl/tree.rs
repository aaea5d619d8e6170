//! A parsed file, and the way in which the HCL 1 library looks things up in it.

/// A setting or a block. Labels count as keys, so `a "b" { ... }` has two.
#[derive(Debug)]
pub struct Item {
    pub keys: Vec<String>,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    /// The library converts freely between strings, numbers and booleans.
    Scalar(String),
    List(Vec<Value>),
    Object(Vec<Item>),
}

/// The items of every block with one name, in the order in which they apply.
#[derive(Default)]
pub struct Block<'a>(Vec<(&'a [String], &'a Value)>);

impl<'a> Block<'a> {
    pub fn new(items: &'a [Item]) -> Self {
        Self(items.iter().map(|item| (&item.keys[..], &item.value)).collect())
    }

    /// The items whose first key is `name`, each with its remaining keys.
    fn named(&self, name: &str) -> impl Iterator<Item = (&'a [String], &'a Value)> {
        self.0.iter().filter_map(move |(keys, value)| {
            let (first, rest) = keys.split_first()?;
            first.eq_ignore_ascii_case(name).then_some((rest, *value))
        })
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.named(name).filter(|(rest, _)| rest.is_empty()).map(|(_, value)| value)
    }

    /// Each block of this name by itself.
    pub fn each(&self, name: &str) -> impl Iterator<Item = Self> {
        self.values(name).filter_map(|value| match value {
            Value::Object(items) => Some(Self::new(items)),
            _ => None,
        })
    }

    /// All blocks of this name, merged. Labelled ones, like `client "server_join" {`, apply first.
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

    /// Reads an integer as Go does, so a leading zero means octal. Consul drops a fraction.
    pub fn number(&self, name: &str) -> Option<i64> {
        let text = self.text(name)?.to_ascii_lowercase().replace('_', "");
        let digits = text.trim_start_matches(['-', '+']).split('.').next()?;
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
