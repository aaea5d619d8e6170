//! Splits a service's reply into its entries, and parses only those that have changed.
//!
//! Consul sends the whole service after each change. With thousands of instances, to parse them all
//! would take longer than Consul does, and would keep each in memory twice.

use std::collections::HashMap;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::de::IgnoredAny;

use super::health::parse_instance;
use crate::model::Instance;
use crate::system::http::json;

pub const MAX_INSTANCES: usize = 50_000;

/// Tells the text of one entry from all others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Print {
    length: usize,
    digest: [u8; 16],
}

impl Print {
    fn of(text: &[u8]) -> Self {
        let digest = digest(&SHA256, text).as_ref().first_chunk().copied().unwrap_or_default();
        Self { length: text.len(), digest }
    }

    fn begins(&self, text: &[u8]) -> bool {
        text.get(..self.length).is_some_and(|start| Self::of(start) == *self)
    }
}

/// The entries of the last good reply, in its order.
#[derive(Default)]
pub struct Instances(Vec<(Print, Arc<Instance>)>);

impl Instances {
    pub fn parse(&mut self, body: &[u8]) -> Result<Arc<[Arc<Instance>]>, String> {
        // This names the fault of a reply that is no list.
        let malformed =
            || json::parse::<Vec<IgnoredAny>>(body).err().unwrap_or("the reply is not JSON");
        let list = body.trim_ascii().strip_prefix(b"[").and_then(|it| it.strip_suffix(b"]"));
        let mut rest = list.ok_or_else(malformed)?.trim_ascii();
        let (mut entries, mut expected, mut places) = (Vec::new(), 0, None);
        while !rest.is_empty() {
            if !entries.is_empty() {
                rest = rest.strip_prefix(b",").ok_or_else(malformed)?.trim_ascii_start();
            }
            // Consul keeps the order, so the next entry is nearly always the one that came next before.
            let entry = match self.0.get(expected).filter(|(print, _)| print.begins(rest)) {
                Some(known) => {
                    expected += 1;
                    known.clone()
                }
                None => {
                    let text = first_value(rest).ok_or_else(malformed)?;
                    let print = Print::of(text);
                    match places.get_or_insert_with(|| self.places()).get(&print).copied() {
                        Some(place) => {
                            expected = place + 1;
                            self.0[place].clone()
                        }
                        None => (print, Arc::new(parse_instance(text)?)),
                    }
                }
            };
            rest = rest[entry.0.length..].trim_ascii_start();
            entries.push(entry);
            if entries.len() > MAX_INSTANCES {
                return Err(format!("the reply has more than {MAX_INSTANCES} instances"));
            }
        }
        self.0 = entries;
        Ok(self.0.iter().map(|(_, instance)| instance.clone()).collect())
    }

    fn places(&self) -> HashMap<Print, usize> {
        self.0.iter().enumerate().map(|(place, (print, _))| (*print, place)).collect()
    }
}

fn first_value(text: &[u8]) -> Option<&[u8]> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    text.get(..values.byte_offset())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn reply(nodes: &[u8], is_pretty: bool) -> Vec<u8> {
        let entry = |node: &u8| json!({"Node": {"Node": format!("],{node}")}, "Service": {}});
        let list = serde_json::Value::from_iter(nodes.iter().map(entry));
        if is_pretty { format!("{list:#}\n") } else { list.to_string() }.into_bytes()
    }

    proptest! {
        #[test]
        fn no_earlier_reply_changes_what_one_means(
            replies in prop::collection::vec((prop::collection::vec(0..12_u8, 0..9), any::<bool>()), 1..6)
        ) {
            let mut instances = Instances::default();
            for (nodes, is_pretty) in replies {
                let found = instances.parse(&reply(&nodes, is_pretty)).unwrap();
                let names = Vec::from_iter(found.iter().map(|it| it.node.clone()));
                prop_assert_eq!(names, Vec::from_iter(nodes.iter().map(|it| format!("],{it}"))));
            }
        }
    }

    #[test]
    fn an_entry_that_stays_is_shared_and_a_broken_list_is_refused() {
        let mut instances = Instances::default();
        let before = instances.parse(&reply(&[1, 2, 3], false)).unwrap();
        let one = r#"{"Node":{"Node":"],1"},"Service":{}}"#;
        for broken in ["[X,]", "[,X]", "[X X]", "[X", "[X]]", "[X,1]", "{}", "null", ""] {
            assert!(instances.parse(broken.replace('X', one).as_bytes()).is_err(), "{broken}");
        }
        let after = instances.parse(&reply(&[0, 3, 4], false)).unwrap();
        assert!(Arc::ptr_eq(&before[2], &after[1]));
    }
}
