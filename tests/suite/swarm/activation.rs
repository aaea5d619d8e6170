//! Docker behind `docker.socket`, under a real systemd, with rejoin in its shipped unit.

use crate::lab::container::{self, Container};
use crate::lab::docker::NEEDS;
use crate::lab::http::get;
use crate::lab::rejoin::BINARY;
use crate::lab::{Lab, holds_for, lab, shipped, until};

const SOCKET: &str = "[Socket]\nListenStream=/run/docker.sock\n";
const DOCKERD: &str =
    "/usr/local/bin/dockerd --iptables=false --ip-forward=false --bridge=none --storage-driver=vfs";

/// Docker's own unit, but slow to stop, as it is with containers.
fn service() -> String {
    format!(
        "[Unit]\nRequires=docker.socket\nAfter=docker.socket\n[Service]\nType=notify\n\
         ExecStart={DOCKERD} -H fd://\nExecStopPost=/bin/sleep 6\n"
    )
}

fn install(lab: &Lab, host: &Container) {
    lab.write("units/docker.socket", SOCKET);
    lab.write("units/docker.service", service());
    lab.write("units/rejoin.service", shipped("deploy/systemd/rejoin.service"));
    lab.write("rejoin.toml", "[swarm]\n");
    lab.sh(&format!(
        r#"cp {BINARY} rejoin; tools=$(dirname "$(command -v dockerd-26)")/../docker-26/bin
        mkdir docker; cp -L "$tools/dockerd" "$tools/docker-proxy" "$tools/containerd" docker/"#
    ));
    host.sudo(
        "cp /lab/units/* /etc/systemd/system/; install -D /lab/rejoin.toml /etc/rejoin/rejoin.toml
        ln -s /lab/rejoin /usr/bin/; ln -s /lab/docker/* /usr/local/bin/
        systemctl daemon-reload; systemctl start docker.socket rejoin",
    );
}

fn await_docker(answers: bool) {
    until(&format!("rejoin to find that Docker answers: {answers}"), || {
        let status = get("127.0.0.1:4649/status").body;
        // With no Consul, only a Docker that answers gives `not_joined` without this reason.
        match answers {
            true => status.contains("not_joined") && !status.contains("agent_unreachable"),
            false => status.contains("docker.service is not running"),
        }
    });
}

#[test]
#[ignore = "needs root: make test-system"]
fn a_docker_that_was_stopped_stays_stopped() {
    lab(&[NEEDS, &["ssh", container::ROOT]].concat(), |lab| {
        let host = Container::start(lab, &["runc"]);
        let state = || host.sudo("systemctl show --value -p ActiveState docker").trim().to_owned();
        install(lab, &host);
        // Only the socket was started, so Docker waits for its first client.
        until("Docker to start or fail", || {
            !["inactive", "activating"].contains(&state().as_str())
        });
        assert_eq!(state(), "active");
        await_docker(true);

        host.sudo("systemctl stop docker");
        holds_for(4, "Docker is stopped", || state() == "inactive");
        await_docker(false);
        host.ssh("sudo rejoin doctor").expect_code(1).says("systemctl start docker");
        host.sudo("rejoin pause; systemctl restart rejoin");
        await_docker(false);
        host.sudo("rejoin resume; systemctl stop rejoin");
        host.ssh("sudo rejoin once").says("docker.service is not running");
        host.sudo("systemctl start rejoin");
        await_docker(false);
        assert_eq!(state(), "inactive");

        host.sudo("systemctl start docker");
        await_docker(true);

        // A dockerd that is started by hand takes the socket's path.
        host.sudo("systemctl stop docker");
        await_docker(false);
        host.sudo(&format!("systemd-run {DOCKERD} --pidfile /run/other.pid"));
        await_docker(true);
        assert_eq!(state(), "inactive");
    });
}
