//! A real kubelet follows its API server, through the nginx recipe.

use std::process::Command;

use serde_json::json;

use super::list_api_server;
use super::proxies::{nginx_recipe, start_nginx};
use crate::lab::consul::Consul;
use crate::lab::http::get;
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process, REPOSITORY, lab, run, within};

const NEEDS: &[&str] = &[
    "root",
    "consul",
    "nginx",
    "etcd",
    "kube-apiserver",
    "kubelet",
    "containerd",
    "openssl",
    "curl",
];
const NODE_IP: &str = "10.99.0.1";

/// A kubelet writes to fixed paths, sysctls and cgroups. None of that may reach the machine.
fn fence_off(lab: &Lab) {
    lab.sh(&format!(
        "mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys
        for path in $(findmnt -Rnl -o TARGET /sys); do mount -o remount,bind,ro $path; done
        mount -t tmpfs none /var/lib; mount -t tmpfs none /var/log
        ip address add {NODE_IP}/32 dev lo; hostname node1
        echo '127.0.0.1 localhost node1' > hosts; mount --bind hosts /etc/hosts
        echo 'nameserver 127.0.0.1' > resolv.conf; mount --bind resolv.conf /etc/resolv.conf"
    ));
}

fn start(lab: &Lab, command: &str) -> Process {
    let words: Vec<&str> = command.split_whitespace().collect();
    lab.spawn(words[0], Command::new(words[0]).args(&words[1..]))
}

fn start_api_server(lab: &Lab, ip: &str) -> Process {
    start(lab, &format!(
        "kube-apiserver --bind-address={ip} --advertise-address={NODE_IP} --endpoint-reconciler-type=none
        --etcd-servers=http://127.0.0.1:2379 --service-cluster-ip-range=10.96.0.0/24
        --tls-cert-file=api.crt --tls-private-key-file=api.key --client-ca-file=ca.crt
        --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
        --service-account-issuer=https://127.0.0.1 --service-account-key-file=api.crt
        --service-account-signing-key-file=api.key"
    ))
}

fn start_node(lab: &Lab) -> [Process; 2] {
    let unused = ["aufs", "btrfs", "zfs", "devmapper", "overlayfs"]
        .map(|name| format!("io.containerd.snapshotter.v1.{name}"));
    let disabled = json!([&unused[..], &["io.containerd.internal.v1.opt".into()]].concat());
    lab.write(
        "cni/lo.conflist",
        r#"{"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}"#,
    );
    lab.write("containerd.toml", format!(
        "version = 2\nroot = '{}'\ndisabled_plugins = {disabled}\n[plugins.'io.containerd.grpc.v1.cri']
        disable_apparmor = true\ncontainerd.snapshotter = 'native'\ncni.conf_dir = '{}'",
        lab.path("containerd"), lab.path("cni"),
    ));
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": "ca.crt"}}],
        "users": [{"name": "u", "user": {"client-certificate": "node.crt", "client-key": "node.key"}}],
    });
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "failSwapOn": false,
        "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
        "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "1Mi"},
        "volumePluginDir": lab.path("plugins"),
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    });
    lab.write("kubeconfig", kubeconfig.to_string());
    lab.write("kubelet.json", settings.to_string());
    let containerd = start(lab, "containerd -c containerd.toml");
    crate::lab::until("containerd", || {
        std::path::Path::new("/run/containerd/containerd.sock").exists()
    });
    // Only in a user namespace does it forgive the sysctls that it cannot set.
    let kubelet = format!(
        "unshare -Urm kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip {NODE_IP} --cloud-provider="
    );
    [containerd, start(lab, &kubelet)]
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_kubelet_follows_its_api_server_to_a_new_address() {
    lab(NEEDS, |lab| {
        fence_off(lab);
        lab.make_ca("ca");
        lab.make_cert("api", "ca", "/CN=api", "IP:127.0.0.1,IP:127.0.0.3");
        lab.make_cert("node", "ca", "/O=system:nodes/CN=system:node:node1", "DNS:node1");
        let _etcd = start(lab, "etcd --data-dir etcd");
        let api_server = start_api_server(lab, "127.0.0.2");
        let consul = Consul::start(lab);
        list_api_server(&consul, "api", "127.0.0.2");
        let script = format!("{REPOSITORY}/deploy/recipes/kubelet-lease");
        let probe = [&script, "--ca", "ca.crt", "--cert", "node.crt", "--key", "node.key"];
        nginx_recipe(lab, &format!("probe = {}", json!(probe)));
        let rejoin = Rejoin::start(lab);
        let (_nginx, node) = (start_nginx(lab), start_node(lab));
        let await_health = |code| {
            within(180, "the health to change", || {
                (rejoin.get("/health").code == code).then_some(())
            })
        };
        await_health(200);

        drop(api_server);
        consul.deregister("api");
        await_health(503);
        assert!(rejoin.has("probe_failed"));
        assert_eq!(get("127.0.0.1:10248/healthz").body, "ok");

        let _api_server = start_api_server(lab, "127.0.0.3");
        list_api_server(&consul, "api", "127.0.0.3");
        await_health(200);
        // Asked of the new server itself: a renewal from the last second cannot be from before the move.
        let is_renewed = || {
            run(Command::new(probe[0]).args(&probe[1..]).args([
                "--server",
                "https://127.0.0.3:6443",
                "--max-age",
                "1",
            ]))
            .code
                == Some(0)
        };
        crate::lab::until("a new renewal", is_renewed);

        // With the proxy and the API server well, only the Lease can tell.
        drop(node);
        await_health(503);
        assert!(
            rejoin.target()["problems"][0]["detail"].as_str().unwrap().contains("last renewed")
        );
    });
}
