//! Each recipe, set up as its page says, in the unit's sandbox and with Debian's own proxy units.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::guest::{PACKAGE, guest};
use crate::lab::fake::{Fake, catalog, reply, steady};
use crate::lab::http::get;
use crate::lab::{Lab, until};

#[test]
#[ignore = "boots a virtual machine: make release-check"]
fn every_recipe_works_in_the_sandbox() {
    guest(&[|lab| {
        lab.sh(&format!("dpkg -i {PACKAGE}"));
        let consul = Fake::start("127.0.0.1:8500", |_, _| {});
        for ip in ["127.0.0.2", "127.0.0.3"] {
            Fake::start(&format!("{ip}:4647"), move |_, stream| reply(stream, 200, "", ip));
        }
        for proxy in ["nginx", "haproxy"] {
            lab.sh(&format!("systemctl start {proxy}"));
            set_up(lab, &format!("kubelet-{proxy}"));
            for ip in ["127.0.0.2", "127.0.0.3"] {
                list(&consul, ip);
                until(&format!("{proxy} to reach {ip}"), || get("127.0.0.1:6443/").body == ip);
            }
            await_joined();
            lab.sh(&format!("systemctl stop {proxy}"));
        }

        lab.sh("mkdir -p /etc/rancher/k3s/config.yaml.d /etc/kubernetes; cd /etc/rejoin
            echo CLOUD_CLIENT_ID=from-variable > cloud.env; echo from-file > cloud-client-secret");
        set_up(lab, "k3s");
        await_joined();
        lab.sh("grep from-key /etc/rancher/k3s/config.yaml.d/50-rejoin.yaml");
        set_up(lab, "cloud-provider");
        await_joined();
        lab.sh("for source in key variable file; do grep from-$source /etc/kubernetes/cloud.json; done");
    }]);
}

/// The recipe goes without its probe, as the guest has no kubelet.
fn set_up(lab: &Lab, recipe: &str) {
    let folder = Path::new("/usr/share/rejoin/recipes").join(recipe);
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let (config, sandbox) = (read("rejoin.toml"), read("sandbox.conf"));
    let config = config.split("probe = ").next().unwrap();
    fs::write("/etc/rejoin/rejoin.toml", format!("{config}remove_after = 0")).unwrap();
    let drop_in = sandbox.lines().next().unwrap().strip_prefix("# Install as ").unwrap();
    lab.sh(&format!(
        "cd {}; cp *.j2 /etc/rejoin/
        rm -rf /etc/systemd/system/rejoin.service.d; install -D -m 644 sandbox.conf {drop_in}
        systemctl daemon-reload; systemctl restart rejoin",
        folder.display()
    ));
}

/// Every service has one instance, at `ip`, and every key holds `from-key`.
fn list(consul: &Fake, ip: &str) {
    let entry = json!({"Key": "k", "Value": "ZnJvbS1rZXk=", "Flags": 0,
        "CreateIndex": 1, "ModifyIndex": 1, "LockIndex": 0});
    let key = steady(json!([entry]).to_string());
    let service = steady(catalog([ip]));
    consul.play(move |request, stream| match request.path().starts_with("/v1/kv/") {
        true => key(request, stream),
        false => service(request, stream),
    });
}

#[track_caller]
fn await_joined() {
    until("the target to be joined", || get("127.0.0.1:4649/health").code == 200);
}
