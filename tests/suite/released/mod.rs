//! The interface that version 0.1.0 released, as seen from outside the binary.
//!
//! A later release may add to it and reword its messages, so every check is of a subset. Nothing
//! may leave these lists: a failure here means that somebody's config, script or alert breaks.

mod commands;
mod config;
mod environment;
mod fixtures;
mod reasons;
mod reports;
mod templates;

use serde_json::Value;

use crate::lab::fake::{Fake, catalog, steady};

/// A target that needs no agent. Further keys may follow it.
const TEMPLATE: &str = "[template.t]\nservice = 'nomad'\nfile = 'out'\ncontents = 'text'\n";
const SWARM: &str = "[swarm]\nsocket = 'docker.sock'\n";

/// Lists one server, and one instance that must be skipped.
fn fake_consul() -> Fake {
    Fake::start("127.0.0.1:8500", steady(catalog(["127.0.0.2", "not an address"])))
}

/// `fields` has words of the form `PATH:TYPE`. A null field must be present too.
fn has_fields(object: &Value, fields: &str) -> bool {
    fields.split_whitespace().all(|field| {
        let (path, kind) = field.split_once(':').unwrap();
        object.pointer(&format!("/{path}")).is_some_and(|value| match kind {
            "string" => value.is_string(),
            "integer" => value.is_u64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "list" => value.is_array(),
            "null" => value.is_null(),
            _ => panic!("{kind} is not a type"),
        })
    })
}

#[track_caller]
fn expect_fields(object: &Value, fields: &str) {
    for field in fields.split_whitespace() {
        assert!(has_fields(object, field), "{field} is not in {object:#}");
    }
}

/// The item of `list` whose `key` is `wanted`, so that new items may go anywhere.
#[track_caller]
fn item<'a>(list: &'a Value, key: &str, wanted: &str) -> &'a Value {
    let found = list.as_array().into_iter().flatten().find(|item| item[key] == wanted);
    found.unwrap_or_else(|| panic!("no {key} is {wanted:?} in {list:#}"))
}
