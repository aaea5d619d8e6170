mod kubelet;
mod proxies;
mod reloads;
mod values;

use serde_json::json;

use crate::lab::consul::Consul;
use crate::lab::{Lab, shipped};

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
