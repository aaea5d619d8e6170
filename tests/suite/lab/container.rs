//! A Debian host with systemd and sshd, on the lab's network. It starts in about a second, where
//! the virtual machine of the package's tests is too slow for real agents.

use std::path::Path;
use std::process::Command;

use super::{Lab, Output, Process, REPOSITORY, run, until};

pub const ROOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../tools/container/root");
/// The host's name in the lab's `ssh_config`. Its user may use sudo.
pub const NAME: &str = "host";

const SSH_CONFIG: &str = "Host host
    HostName 127.0.0.1
    User admin
    IdentityFile LAB/ssh-key
    UserKnownHostsFile LAB/known_hosts
    StrictHostKeyChecking accept-new
    BatchMode yes
    LogLevel error
    ControlMaster auto
    ControlPath LAB/ssh-socket
    ControlPersist 5m
";

pub struct Container<'a> {
    lab: &'a Lab,
    systemd: Process,
    cgroup: String,
}

impl<'a> Container<'a> {
    /// The container gets these programs of the host's.
    pub fn start(lab: &'a Lab, programs: &[&str]) -> Self {
        lab.sh("ssh-keygen -q -t ed25519 -N '' -f ssh-key");
        lab.write("ssh_config", SSH_CONFIG.replace("LAB/", &lab.path("")));
        // systemd gets a new cgroup below ours, and sees no other.
        let cgroup = new_cgroup(lab);
        let mut command = Command::new("sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#, &cgroup]);
        command.args(["unshare", "--cgroup", "--mount", "--uts", "--ipc", "--pid", "--kill-child"]);
        command.arg(format!("{REPOSITORY}/tests/suite/lab/container.sh")).arg(ROOT).args(programs);
        let mut container = Self { lab, systemd: lab.spawn("container", &mut command), cgroup };
        until("the container to start", || {
            assert!(container.systemd.is_running(), "{}", lab.read("container.log"));
            container.ssh("true").code == Some(0)
        });
        container
    }

    /// Runs a script as an operator who has logged in. It stops at the first command that fails.
    pub fn ssh(&self, script: &str) -> Output {
        self.ssh_through("bash", script)
    }

    /// Runs a script as root. It must succeed.
    #[track_caller]
    pub fn sudo(&self, script: &str) -> String {
        self.ssh_through("sudo bash", script).expect_code(0).stdout
    }

    fn ssh_through(&self, shell: &str, script: &str) -> Output {
        let quoted = script.replace('\'', r"'\''");
        let mut command = Command::new("ssh");
        command.args(["-F", &self.lab.path("ssh_config"), NAME]);
        run(command.arg(format!("{shell} -e -o pipefail -c '{quoted}'")))
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.lab.write("journal.log", self.ssh("sudo journalctl --no-pager").stdout);
        }
        self.systemd.kill();
        // A cgroup can be removed only once its processes have ended.
        until("the container's cgroup to go", || {
            run(Command::new("find").args([&self.cgroup, "-type", "d", "-delete"]));
            !Path::new(&self.cgroup).exists()
        });
    }
}

/// The path of a new cgroup below ours. The caller removes it.
pub fn new_cgroup(lab: &Lab) -> String {
    let path = lab.sh(r#"tree=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)
        mktemp -d "${tree:?}$(sed -n 's/^0:://p' /proc/self/cgroup)/rejoin-lab.XXXXXX""#);
    path.trim().to_owned()
}
