//! Runs templates in a child process, with limits on its time and memory.
//!
//! The template engine can overflow its stack, panic, or loop inside a single step. In the daemon
//! that would end or stall every target. The child is this same program. It reads each job as one
//! line of JSON, and answers with one. To start it takes longer than a small render does, so it
//! stays for the next job.

use std::io::{self, BufRead, BufReader, BufWriter, PipeReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{
    DumpableBehavior, Resource, Rlimit, Signal, getrlimit, set_dumpable_behavior, setrlimit,
};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::agents::template::logic::{RenderFailure, Task, Template};
use crate::model::time::millis;
use crate::system::capabilities::drop_net_admin;
use crate::system::lock;

/// The only argument of the child. It is not part of the command line that users see.
pub const CHILD_ARGUMENT: &str = "--internal-render";
const MAX_CPU_SECONDS: u64 = 10;
const MAX_MEMORY_MIB: u64 = 512;
/// A child that has used this much processor time is ended. So each job has nearly all of the limits
/// to itself, and the memory of a large one goes back to the host.
const RETIRE_AFTER: Duration = millis(20);

static IDLE: Mutex<Option<Renderer>> = Mutex::new(None);

#[derive(Serialize, Deserialize)]
struct RenderJob {
    template: Template,
    /// Its ending says which syntax the output must have.
    file: String,
    task: Task,
}

type Answer = Result<String, String>;

#[derive(Serialize, Deserialize)]
struct Reply {
    answer: Answer,
    /// For all of the child's jobs so far.
    processor_time: Duration,
}

/// It blocks until the child has answered or crashed.
pub fn run(template: &Template, file: &Path, task: Task) -> Result<String, RenderFailure> {
    ask(template, file, task)?.map_err(|message| RenderFailure { message, may_retry: false })
}

/// Whether the template takes `host` from its context. It blocks. If the parse fails, so may the
/// render, and asking Consul does no harm.
pub fn uses_host(template: &Template) -> bool {
    let names = || run(template, Path::new(""), Task::Parse).ok();
    template.may_use_host() && names().is_none_or(|names| names.lines().any(|name| name == "host"))
}

/// It blocks. A template that crashes the parser is left to fail when it is rendered, so that the
/// other targets can start.
pub fn syntax_error(template: &Template) -> Option<String> {
    ask(template, Path::new(""), Task::Parse).ok()?.err()
}

/// Call it at the program's end. The child would end by itself, but as an orphan.
pub fn stop() {
    lock(&IDLE).take();
}

fn ask(template: &Template, file: &Path, task: Task) -> Result<Answer, RenderFailure> {
    let job =
        RenderJob { template: template.clone(), file: file.to_string_lossy().into_owned(), task };
    let answer = Renderer::take().map_err(cannot_run).and_then(|mut renderer| {
        let Reply { answer, processor_time } = renderer.ask(&job)?;
        if processor_time < RETIRE_AFTER {
            lock(&IDLE).get_or_insert(renderer);
        }
        Ok(answer)
    });
    answer.map_err(|why| RenderFailure {
        message: format!("{}: {}", template.origin, why.message),
        ..why
    })
}

struct Renderer {
    child: Child,
    /// Standard output and standard error together, so that the child cannot block on either.
    output: BufReader<PipeReader>,
}

impl Renderer {
    fn take() -> io::Result<Self> {
        let mut idle = lock(&IDLE).take();
        idle.take_if(|it| !matches!(it.child.try_wait(), Ok(None)));
        idle.map_or_else(Self::spawn, Ok)
    }

    fn spawn() -> io::Result<Self> {
        let (output, printing) = io::pipe()?;
        // This path still works after an upgrade has replaced the program's file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("rejoin").arg(CHILD_ARGUMENT).env_clear().process_group(0);
        command.stdin(Stdio::piped()).stdout(printing.try_clone()?).stderr(printing);
        Ok(Self { child: command.spawn()?, output: BufReader::new(output) })
    }

    fn ask(&mut self, job: &RenderJob) -> Result<Reply, RenderFailure> {
        if let Some(input) = &mut self.child.stdin {
            // If the child ends early, its exit status says why.
            let _ = write_line(input, job);
        }
        let mut printed = Vec::new();
        self.output.read_until(b'\n', &mut printed).map_err(cannot_run)?;
        if let Ok(reply) = serde_json::from_slice(&printed) {
            return Ok(reply);
        }
        drop(self.child.stdin.take());
        self.output.read_to_end(&mut printed).map_err(cannot_run)?;
        Err(explain_crash(&printed, self.child.wait().map_err(cannot_run)?))
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn write_line(pipe: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut pipe = BufWriter::with_capacity(64 << 10, pipe);
    serde_json::to_writer(&mut pipe, message)?;
    pipe.write_all(b"\n")?;
    pipe.flush()
}

fn cannot_run(error: io::Error) -> RenderFailure {
    RenderFailure { message: format!("cannot run the renderer: {error}"), may_retry: true }
}

fn explain_crash(printed: &[u8], status: ExitStatus) -> RenderFailure {
    // What the child printed may quote a value, so it is only searched.
    let says = |words| String::from_utf8_lossy(printed).contains(words);
    let message = if status.signal().and_then(Signal::from_named_raw) == Some(Signal::XCPU) {
        format!("the render is over its limit of {MAX_CPU_SECONDS} s of processor time")
    } else if says("memory allocation") {
        format!("the render is over its limit of {MAX_MEMORY_MIB} MiB of memory")
    } else if says("overflowed its stack") {
        "the template, or a value that it builds, is nested too deeply".into()
    } else if says("panicked") {
        "the template engine crashed on this template with these servers".into()
    } else {
        let message = format!("the renderer was stopped ({status})");
        return RenderFailure { message, may_retry: true };
    };
    RenderFailure { message, may_retry: false }
}

/// The child's `main`. It ends when the parent does, because that closes its input.
pub fn serve() -> ExitCode {
    if serve_jobs().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve_jobs() -> io::Result<()> {
    drop_net_admin()?;
    // A core dump would hold the values.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    for (resource, limit) in
        [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Data, MAX_MEMORY_MIB << 20)]
    {
        let maximum = getrlimit(resource).maximum;
        setrlimit(
            resource,
            Rlimit { current: Some(limit.min(maximum.unwrap_or(limit))), maximum },
        )?;
    }
    for line in BufReader::with_capacity(64 << 10, io::stdin()).split(b'\n') {
        let RenderJob { template, file, task } = serde_json::from_slice(&line?)?;
        let answer = template.perform(&task, Path::new(&file));
        let processor_time = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        write_line(io::stdout(), &Reply { answer, processor_time })?;
    }
    Ok(())
}
