//! The text of the drop-in.
//!
//! It sets `retry_join` and never `client.servers`, where one stale entry turns off Nomad's own
//! discovery and stalls both its start and a rescue.

use std::path::Path;

use serde_json::{Value, json};

use super::other_files::OtherFiles;
use crate::agents::nomad::logic::RPC_PORT;
use crate::model::{ServerSet, Syntax};

const HEADER: &str = "# Written by rejoin, which undoes any edit. To stop it: rejoin pause nomad\n";

const EXEC: &str = "\"exec=/bin/cat ";

pub struct DropIn<'a> {
    pub syntax: Syntax,
    pub servers: &'a ServerSet,
    pub ip_file: &'a Path,
    pub fallback: &'a [String],
    pub other_files: &'a OtherFiles,
    pub allows_fast_retry: bool,
}

impl DropIn<'_> {
    pub fn render(&self) -> String {
        // The last file's retry_join replaces the others', and the operator's must win.
        if self.other_files.would_be_displaced {
            return match self.syntax {
                Syntax::Hcl => {
                    format!(
                        "{HEADER}# Empty, because another file has retry settings that a list here would disturb.\n"
                    )
                }
                Syntax::Json => "{}\n".into(),
            };
        }
        let entries: Vec<Value> = (self.servers.addresses().map(ToString::to_string))
            .chain([format!("exec=/bin/cat {}", self.ip_file.display())])
            .chain(self.fallback.iter().cloned())
            .map(Value::String)
            .collect();
        // The interval applies to everyone's entries: it would hammer a cloud API, and use up a
        // retry_max, which ends the agent.
        let asks_a_cloud = self.fallback.iter().any(|entry| entry.starts_with("provider="));
        let allows_fast_retry = self.allows_fast_retry
            && self.exec_can_help()
            && !asks_a_cloud
            && !self.other_files.may_set_retries;
        match self.syntax {
            Syntax::Hcl => {
                let list: String =
                    entries.iter().map(|entry| format!("      {entry},\n")).collect();
                let interval = if allows_fast_retry { "    retry_interval = \"1s\"\n" } else { "" };
                let join = format!("    retry_join = [\n{list}    ]\n{interval}");
                format!("{HEADER}client {{\n  server_join {{\n{join}  }}\n}}\n")
            }
            Syntax::Json => {
                let join = match allows_fast_retry {
                    true => json!({"retry_join": entries, "retry_interval": "1s"}),
                    false => json!({"retry_join": entries}),
                };
                format!("{:#}\n", json!({"client": {"server_join": join}}))
            }
        }
    }

    /// The `exec=` entry knows only the usual port. Where it can never succeed, a client that found
    /// its servers in another way would log an error at each interval for as long as it runs.
    fn exec_can_help(&self) -> bool {
        match self.servers.is_empty() {
            true => !self.other_files.has_other_rpc_port,
            false => self.servers.addresses().any(|server| server.port == RPC_PORT),
        }
    }
}

pub fn is_our_entry(entry: &str) -> bool {
    entry.starts_with("exec=/bin/cat ") && entry.ends_with("/nomad.ips")
}

/// The servers in a drop-in that we wrote.
pub fn servers_in(text: &str) -> ServerSet {
    // Purging the package removes the exec= entry, and leaves a header that names us.
    let has_header = text.starts_with("# Left by rejoin");
    let ours =
        text.split_once(EXEC).map_or(if has_header { text } else { "" }, |(before, _)| before);
    // A setting that somebody added may be a secret that looks like an address.
    let lines = ours.lines().map(|line| line.trim().trim_end_matches(','));
    let quoted = lines.filter_map(|line| line.strip_prefix('"')?.strip_suffix('"'));
    quoted.filter_map(|entry| entry.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Endpoint;

    fn render(
        syntax: Syntax,
        servers: &ServerSet,
        fallback: &[String],
        other_files: &OtherFiles,
    ) -> String {
        DropIn {
            syntax,
            servers,
            ip_file: Path::new("/s/nomad.ips"),
            fallback,
            other_files,
            allows_fast_retry: true,
        }
        .render()
    }

    fn server_join(syntax: Syntax, text: &str) -> Value {
        let config: Value = match syntax {
            Syntax::Hcl => hcl::from_str(text).unwrap(),
            Syntax::Json => serde_json::from_str(text).unwrap(),
        };
        config["client"]["server_join"].clone()
    }

    #[test]
    fn the_interval_and_the_list_give_way_to_the_operators() {
        for syntax in [Syntax::Hcl, Syntax::Json] {
            let join = |fallback: &[String], other_files| {
                server_join(syntax, &render(syntax, &ServerSet::default(), fallback, &other_files))
            };
            let alone = OtherFiles::default;
            let only_exec =
                json!({"retry_join": ["exec=/bin/cat /s/nomad.ips"], "retry_interval": "1s"});
            assert_eq!(join(&[], alone()), only_exec);
            assert!(join(&["provider=aws".into()], alone())["retry_interval"].is_null());
            assert!(
                join(&[], OtherFiles { may_set_retries: true, ..alone() })["retry_interval"]
                    .is_null()
            );
            assert!(join(&[], OtherFiles { would_be_displaced: true, ..alone() }).is_null());
        }
    }

    #[test]
    fn the_interval_is_left_out_where_it_would_only_fill_logs() {
        let hurries = |servers: &[&str], has_other_rpc_port, allows_fast_retry| {
            let drop_in = DropIn {
                syntax: Syntax::Hcl,
                servers: &servers.iter().map(|one| one.parse::<Endpoint>().unwrap()).collect(),
                ip_file: Path::new("/s/nomad.ips"),
                fallback: &[],
                other_files: &OtherFiles { has_other_rpc_port, ..OtherFiles::default() },
                allows_fast_retry,
            };
            drop_in.render().contains("retry_interval")
        };
        assert!(hurries(&["10.0.0.1:4647", "10.0.0.2:5647"], true, true));
        assert!(!hurries(&["10.0.0.1:4647"], false, false));
        assert!(!hurries(&["10.0.0.2:5647"], false, true));
        assert!(!hurries(&[], true, true));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_drop_in_parses_back_to_the_same_list(
            addresses in prop::collection::vec(Endpoint::strategy(), 0..9),
            fallback in prop::collection::vec("provider=[a-zé \"\\\\=#}]{1,20}", 0..3),
            syntax in prop::sample::select(&[Syntax::Hcl, Syntax::Json][..]),
        ) {
            let servers: ServerSet = addresses.into_iter().collect();
            let text = render(syntax, &servers, &fallback, &OtherFiles::default());
            let mut entries: Vec<String> = servers.addresses().map(ToString::to_string).collect();
            entries.push("exec=/bin/cat /s/nomad.ips".into());
            entries.extend(fallback.clone());
            prop_assert_eq!(&server_join(syntax, &text)["retry_join"], &json!(entries));
            prop_assert_eq!(servers_in(&text), servers);
        }
    }
}
