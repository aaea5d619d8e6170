//! Runs the operator's commands: with no shell, no secrets, a time limit and bounded output.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::capabilities::drop_net_admin;
use super::files::off_thread;
use crate::model::{Problem, Reason};

/// All that a child inherits. A list of what to remove would miss somebody's secret.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "XDG_RUNTIME_DIR"];
const MAX_OUTPUT_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

impl Command {
    /// A failure has `reason`, and as its detail the start of what the command printed on both
    /// streams. `redact` sees that before it is cut to a line or escaped.
    pub async fn run(
        &self,
        limit: Duration,
        reason: Reason,
        redact: impl Fn(&str) -> String,
    ) -> Result<(), Problem> {
        self.try_run(limit, reason, redact).await?
    }

    /// The same, but the outer error is for a command that could not be started.
    pub async fn try_run(
        &self,
        limit: Duration,
        reason: Reason,
        redact: impl Fn(&str) -> String,
    ) -> Result<Result<(), Problem>, Problem> {
        let problem = |cause: String| Problem::new(reason, format!("{self} {cause}"));
        let mut output = Vec::new();
        let cause = match tokio::time::timeout(limit, self.wait(&mut output)).await {
            Ok(Ok(status)) if status.success() => return Ok(Ok(())),
            Ok(Ok(status)) => format!("failed ({status})"),
            Ok(Err(error)) => return Err(problem(format!("could not start: {error}"))),
            Err(_) => format!("was killed after {}", humantime::format_duration(limit)),
        };
        Ok(Err(problem(cause).detail(redact(&String::from_utf8_lossy(&output)))))
    }

    /// The start of what it prints, if it succeeds.
    pub async fn output(&self, limit: Duration) -> Option<String> {
        let mut output = Vec::new();
        let status = tokio::time::timeout(limit, self.wait(&mut output)).await.ok()?.ok()?;
        status.success().then(|| String::from_utf8_lossy(&output).into_owned())
    }

    /// Whether there is a program to run. It may block.
    pub fn exists(&self) -> bool {
        let is_program =
            |path: &Path| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
        if self.program.components().count() > 1 {
            return is_program(&self.program);
        }
        let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        std::env::split_paths(&folders).any(|folder| is_program(&folder.join(&self.program)))
    }

    async fn wait(&self, output: &mut Vec<u8>) -> std::io::Result<ExitStatus> {
        let (reader, writer) = std::io::pipe()?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut command = detached(&self.program);
        command
            .args(&self.arguments)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        // Starting a program waits for its file, which may be on a disk that hangs.
        let (mut child, mut group) = off_thread(move || {
            let child = start(&mut command)?;
            let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
            std::io::Result::Ok((child, group))
        })
        .await?;
        let mut chunk = vec![0; 4096];
        let mut keep = |read: &[u8]| {
            output.extend(read.iter().take(MAX_OUTPUT_BYTES.saturating_sub(output.len())));
        };
        // Waits for the exit and not for the pipe, which a daemon that it starts may hold open.
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                Ok(count @ 1..) = reader.read(&mut chunk) => keep(&chunk[..count]),
            }
        };
        group.0 = None;
        // What it printed last is still in the pipe, which holds 64 KiB.
        for _ in 0..32 {
            match rustix::io::read(&reader, &mut chunk) {
                Ok(0) => return Ok(status),
                Ok(count) => keep(&chunk[..count]),
                Err(_) => break,
            }
        }
        tokio::spawn(discard_output(reader));
        Ok(status)
    }
}

/// Call it only inside [`off_thread`], because the calling thread loses `CAP_NET_ADMIN`.
fn start(command: &mut tokio::process::Command) -> std::io::Result<tokio::process::Child> {
    drop_net_admin()?;
    command.spawn()
}

/// In a process group of its own, and with almost none of our environment.
fn detached(program: &Path) -> tokio::process::Command {
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = tokio::process::Command::new(program);
    command.env_clear().envs(inherited).process_group(0);
    command
}

/// A daemon that a command has started still holds the pipe, and would die of SIGPIPE if nobody
/// read it. So `cat` reads it, which outlives us and ends with that daemon.
async fn discard_output(reader: pipe::Receiver) -> std::io::Result<()> {
    let pipe = reader.into_blocking_fd()?;
    let mut cat = detached(Path::new("cat"));
    cat.stdin(pipe.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    match off_thread(move || start(&mut cat)).await {
        Ok(mut cat) => {
            drop(pipe);
            cat.wait().await.map(drop)
        }
        // A small container may have no `cat`.
        Err(_) => {
            let mut reader = pipe::Receiver::from_owned_fd(pipe)?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.map(drop)
        }
    }
}

impl fmt::Display for Command {
    /// Only the program: arguments may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.program.display())
    }
}

/// Kills a process group whose leader we stop waiting for, at a time-out or at shutdown.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // It fails only if they have all ended already.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;

    use super::*;
    use crate::model::time::secs;

    /// The message of a script's failure, and the output that was kept.
    async fn fail(script: &str) -> (String, String) {
        let shell = Command { program: "sh".into(), arguments: vec!["-c".into(), script.into()] };
        let output = OnceCell::new();
        let keep = |text: &str| output.get_or_init(|| text.to_owned()).clone();
        let problem = shell.run(secs(60), Reason::CheckFailed, keep).await.unwrap_err();
        (problem.message, output.into_inner().unwrap())
    }

    #[tokio::test]
    async fn a_failure_carries_the_start_of_both_streams() {
        let script = "echo out; echo err >&2; head -c 1000000 /dev/zero; exit 3";
        let (message, output) = fail(script).await;
        assert_eq!(message, "`sh` failed (exit status: 3)");
        assert!(output.starts_with("out\nerr\n"));
        assert_eq!(output.len(), MAX_OUTPUT_BYTES);
    }

    #[tokio::test]
    async fn a_child_inherits_almost_nothing() {
        let (_, output) = fail("env; false").await;
        assert!(output.contains("PATH="));
        assert!(std::env::var("CARGO_PKG_NAME").is_ok() && !output.contains("CARGO_PKG"));
    }
}
