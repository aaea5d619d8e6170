mod dry_run;
mod etcd;
mod inputs;
mod kubelet;
mod language;
mod migrated;
mod proxies;
mod reloads;
mod values;

use serde_json::{Value, json};

use crate::lab::consul::Consul;
use crate::lab::{Lab, shipped, until};

/// Sets a shipped recipe up, with its `/etc` inside the lab and `changes` made to its text.
pub fn use_recipe(lab: &Lab, recipe: &str, template: &str, changes: &[(&str, &str)]) {
    let adapt = |name: &str| {
        let text =
            shipped(&format!("deploy/recipes/{recipe}/{name}")).replace("/etc/", &lab.path("etc/"));
        changes.iter().fold(text, |text, (old, new)| text.replace(old, new))
    };
    lab.write(template, adapt(template));
    let config = adapt("rejoin.toml");
    let file = config.lines().find_map(|line| line.strip_prefix("file = \"")).unwrap();
    std::fs::create_dir_all(std::path::Path::new(file).parent().unwrap()).unwrap();
    lab.configure(&config);
    lab.rejoin(&["validate"]).expect_code(0);
}

/// Makes `ip` the address of the API server on `node`.
pub fn list_api_server(consul: &Consul, node: &str, ip: &str) {
    consul.register(
        node,
        json!({"Service": "kube-apiserver", "Address": ip, "Port": 6443}),
        "passing",
    );
}

/// The target `t` writes `out` from `source`. `more` goes on in its section.
pub fn configure(lab: &Lab, source: &str, more: &str) {
    lab.write("t.j2", source);
    lab.configure(&format!("[template.t]\nsource = 't.j2'\nfile = 'out'\n{more}\n"));
}

/// Registers `service` on the node `nNUMBER`, at `127.0.1.NUMBER:80`, with `fields` added.
pub fn list(consul: &Consul, service: &str, number: u8, status: &str, mut fields: Value) {
    fields["Service"] = service.into();
    fields["Address"] = format!("127.0.1.{number}").into();
    fields["Port"] = 80.into();
    consul.register(&format!("n{number}"), fields, status);
}

#[track_caller]
pub fn await_file(lab: &Lab, text: &str) {
    until(&format!("the file to be {text:?}"), || lab.read("out") == text);
}
