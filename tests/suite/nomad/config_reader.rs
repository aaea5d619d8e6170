//! What we read from a folder must be what a real Nomad reports in `/v1/agent/self`.

use std::collections::HashSet;
use std::fs;

use fastrand::Rng;
use rejoin::agents::nomad::agent_config::{AgentConfig, Reader};
use rejoin::config::Setting;
use rejoin::config::value_of;
use serde_json::{Value, json};

use crate::lab::http::get;
use crate::lab::nomad::Nomad;
use crate::lab::{Lab, lab, until_some};

type Folder = Vec<(String, String)>;

/// Nomad's own default stands in for what no file sets.
fn as_nomad_reports(config: &AgentConfig) -> Value {
    let text = |setting: &Setting, default: &str| value_of(setting).unwrap_or(default.into());
    let (tls, consul) = (&config.tls.files, &config.consul);
    let list = value_of(&config.retry_join).unwrap_or_default();
    json!({
        "Region": text(&config.region, "global"),
        "DataDir": text(&config.data_dir, ""),
        "LogFile": text(&config.log_file, ""),
        "BindAddr": text(&config.bind_addr, "0.0.0.0"),
        "Addresses/HTTP": text(&config.http_address, &text(&config.bind_addr, "0.0.0.0")),
        "Ports/HTTP": value_of(&config.http_port).unwrap_or(4646),
        "Ports/RPC": value_of(&config.rpc_port).unwrap_or(4647),
        "Server/Enabled": config.is_server,
        "Client/Enabled": config.is_client,
        "Client/StateDir": text(&config.state_dir, ""),
        "Client/ServerJoin/RetryJoin": list.iter().map(|it| it.expose()).collect::<Vec<_>>(),
        "Client/ServerJoin/RetryMaxAttempts": value_of(&config.retry_max).unwrap_or(0),
        "TLSConfig/EnableHTTP": config.tls.http,
        "TLSConfig/EnableRPC": config.tls.rpc,
        "TLSConfig/CAFile": text(&tls.ca, ""),
        "TLSConfig/CertFile": text(&tls.cert, ""),
        "TLSConfig/KeyFile": text(&tls.key, ""),
        "Consuls/0/Addr": text(&consul.address, "localhost:8500"),
        "Consuls/0/EnableSSL": value_of(&consul.ssl).unwrap_or(false),
        "Consuls/0/VerifySSL": value_of(&consul.verify_ssl).unwrap_or(true),
        "Consuls/0/CAFile": text(&consul.files.ca, ""),
        "Consuls/0/Token": if consul.token.is_some() { "<redacted>" } else { "" },
        "Consuls/0/ServerServiceName": text(&consul.server_service_name, "nomad"),
    })
}

/// Starts Nomad on the folder, beside the lab's `client.hcl`. Returns false if Nomad refuses it.
fn agrees(lab: &Lab, folder: &Folder) -> bool {
    lab.sh("rm -rf nomad.d client state-* client.log; mkdir -p nomad.d/folder.hcl");
    for (name, text) in folder {
        fs::write(lab.path(&format!("nomad.d/{name}")), text).unwrap();
    }
    let mut client = Nomad::new(lab).launch_client("client", "127.0.0.1", "nomad.d");
    let read = Reader::new(vec![lab.path("nomad.d").into()], "/absent/ours.hcl".into()).read();
    let ours = as_nomad_reports(&read.merged);
    let theirs = until_some("Nomad to serve or exit", || {
        let sockets = lab.sh("ss -Hltn");
        let address = sockets.split_whitespace().nth(3);
        let config = address.map(|at| get(&format!("{at}/v1/agent/self")).json()["config"].take());
        config.filter(Value::is_object).map(Some).or((!client.is_running()).then_some(None))
    });
    let Some(theirs) = theirs else {
        lab.sh("grep '==> Error' client.log >> refusals.txt");
        return false;
    };
    assert_eq!(read.unreadable().next(), None, "{folder:#?}");
    for (field, value) in ours.as_object().unwrap() {
        let reported = theirs.pointer(&format!("/{field}")).unwrap_or(&Value::Null);
        let is_empty_list = reported.is_null() && *value == json!([]);
        assert!(reported == value || is_empty_list, "{field}: {reported} != {value}: {folder:#?}");
    }
    let files: Vec<_> = read.files.iter().map(|file| &file.path).collect();
    assert_eq!(theirs["Files"], json!(files));
    true
}

#[test]
fn odd_folders_are_read_as_nomad_reads_them() {
    let list = |ip| format!("client {{ server_join {{ retry_join = [\"127.0.0.{ip}\"] }} }}\n");
    let folders: [&[(&str, &str)]; 5] = [
        &[
            (".#lock.hcl", "not a config"),
            (".hidden.hcl", "region = \"hidden\""),
            ("x.hcl.tmp", &list(1)),
            ("x.HCL", &list(2)),
            ("Z.hcl", &list(3)),
            ("a.tmp.hcl", &(list(4) + &list(5))),
            ("empty.json", ""),
            ("z.hcl", "client { server_join { retry_join = [] }, enabled = false }\nregion ="),
        ],
        &[
            (
                "x.json",
                "Client \"Server_Join\" { \"RETRY_MAX\" = 0x70, }\r\nports = { http = \"011111\" }",
            ),
            (
                "y.hcl",
                r#" {"consul": [{"ssl": "true"}, {"SSL": 0, "token": "t",}], "region": null} x"#,
            ),
        ],
        &[(
            "x.hcl",
            "region = <<E\n/var/log/*.log \"\n  E\nconsul { server_service_name = <<-END\n  a\n   b\n  END\n}\n\
             tls { key_file = \"${a \"{}\"} \\n\\x41\\101\\u00e9 # //\" }",
        )],
        &[
            (
                "x.hcl",
                "consul { address = \"127.0.0.7:1\" }\nconsul { address = \"\", verify_ssl = false }",
            ),
            ("y.hcl", "consul { name = \"default\", server_service_name = 12 }\nports { rpc = 0 }"),
        ],
        &[
            (
                "x.json",
                r#"{"client": {"server_join": {"retry_join": ["127.0.0.8",, "127.0.0.9"]}}}"#,
            ),
            ("y.json", r#"{"region": "two" "log_file": "unread.log"}"#),
            (
                "z.json",
                r#"{"client": [{"server_join": [{"retry_max": "99"}]}, {"node_class": "a"}]}"#,
            ),
        ],
    ];
    lab(&["nomad", "ss"], |lab| {
        for files in folders {
            let folder = files.iter().map(|(name, text)| (name.to_string(), text.to_string()));
            agrees(lab, &folder.collect());
        }
        assert_eq!(lab.read("refusals.txt"), "");
    });
}

#[test]
fn generated_folders_are_read_as_nomad_reads_them() {
    lab(&["nomad", "ss", "openssl"], |lab| compare_generated(lab, 0..10));
}

#[test]
#[ignore = "takes some minutes: make release-check"]
fn many_generated_folders_are_read_as_nomad_reads_them() {
    lab(&["nomad", "ss", "openssl"], |lab| compare_generated(lab, 10..210));
}

fn compare_generated(lab: &Lab, seeds: std::ops::Range<u64>) {
    lab.make_ca("ca");
    let generate = |seed| Generator { rng: Rng::with_seed(seed), lab }.folder();
    let taken = seeds.clone().filter(|seed| agrees(lab, &generate(*seed))).count();
    assert!(
        taken * 3 >= seeds.count() * 2,
        "Nomad took only {taken}: {}",
        lab.read("refusals.txt")
    );
}

struct Generator<'a> {
    rng: Rng,
    lab: &'a Lab,
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())].clone()
    }

    fn folder(&mut self) -> Folder {
        let names = ["00", "10-a", "9", "A", "_", ".x", "client.old", "nomad", "z", "é"];
        let file = |_| {
            let name = format!("{}.{}", self.pick(&names), self.pick(&["hcl", "json"]));
            let is_json = self.rng.u8(..3) == 0;
            let mut settings: Vec<_> = (0..self.rng.usize(..9)).map(|_| self.setting()).collect();
            // Nomad refuses a file that repeats any other key.
            let mut seen = HashSet::new();
            settings.retain(|(path, _)| {
                let key = path.split('.').next().unwrap();
                ["client", "consul"].contains(&key) || seen.insert(key)
            });
            let items: Vec<_> =
                settings.iter().map(|(path, value)| self.item(path, value, is_json)).collect();
            let text = match is_json {
                true => format!("{{{}}}", items.join(",\n")),
                false => items.join(self.pick(&[
                    "\n",
                    "\r\n",
                    ", ",
                    " /* } \" */ ",
                    " # {\n",
                    " // /*\n",
                ])),
            };
            (name, text)
        };
        (0..6).map(file).collect()
    }

    /// Every address is on the lab's loopback.
    fn setting(&mut self) -> (&'static str, Value) {
        let n = self.rng.u8(1..100);
        let (ip, flag) = (
            format!("127.0.0.{n}"),
            self.pick(&[json!(true), json!("false"), json!(0), json!("1")]),
        );
        let odd =
            self.pick(&["", "a\"b", "/*", "x # y", "é\\", "}", "<<E", "a\nb\n", "retry_join"]);
        let number =
            self.pick(&[json!(0), json!(5000 + u32::from(n)), json!(format!("0x20{n:02}"))]);
        let settings = [
            ("region", json!(format!("r{n}"))),
            ("region", json!("")),
            ("log_file", json!(self.lab.path(&format!("state-{n}.out")))),
            ("bind_addr", json!(ip)),
            ("addresses.http", json!(ip)),
            ("ports.http", number.clone()),
            ("ports.rpc", json!(6000 + u32::from(n))),
            ("server.enabled", json!(false)),
            ("server.server_join.retry_join", json!([ip])),
            ("client.enabled", flag.clone()),
            ("client.state_dir", json!(self.lab.path(&format!("state-{n}")))),
            ("client.meta.retry_max", json!(odd)),
            ("client.server_join.retry_join", json!([ip, "127.0.0.200:1"])),
            ("client.server_join.retry_join", json!([])),
            ("client.server_join.retry_max", number),
            ("tls.ca_file", json!(self.pick(&["", "ca.crt", "./ca.crt"]))),
            ("tls.cert_file", json!(self.pick(&["", "ca.crt", "./ca.crt"]))),
            ("tls.key_file", json!(odd)),
            ("consul.address", json!(format!("{ip}:8500"))),
            ("consul.ssl", flag.clone()),
            ("consul.verify_ssl", flag),
            ("consul.token", json!(self.pick(&["", "token"]))),
            ("consul.server_service_name", json!(self.pick(&["", "a", "nomad-servers"]))),
        ];
        self.pick(&settings)
    }

    fn item(&mut self, path: &str, value: &Value, is_json: bool) -> String {
        let mut text = match value.as_str() {
            Some(lines) if !is_json && lines.ends_with('\n') => format!("<<EOT\n{lines}EOT\n"),
            _ => value.to_string(),
        };
        for (depth, key) in path.rsplit('.').enumerate() {
            let key = if self.rng.u8(..5) == 0 && key != "consul" {
                key.to_uppercase()
            } else {
                key.to_owned()
            };
            text = match (is_json, depth, self.rng.u8(..4)) {
                (true, 0, _) => format!("\"{key}\": {text}"),
                (true, _, 0) => format!("\"{key}\": [{{{text}}}]"),
                (true, ..) => format!("\"{key}\": {{{text}}}"),
                (false, 0, 0) => format!("\"{key}\" = {text}"),
                (false, 0, _) => format!("{key}={text}"),
                (false, _, 0) => format!("{key} = {{ {text} }}"),
                (false, _, 1) => format!("\"{key}\"\n{{\n{text},\n}}"),
                (false, ..) => format!("{key} {{ {text} }}"),
            };
        }
        text
    }
}
