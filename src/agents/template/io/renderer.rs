//! Runs templates in a child process, with limits on its time and memory.
//!
//! The template engine can overflow its stack, panic, or loop inside a single step. In the daemon
//! that would end or stall every target. The child is this same program. It reads its jobs as JSON
//! from standard input, and prints one line of JSON for each.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Output, Stdio};
use std::sync::Mutex;
use std::{fmt, io};

use rustix::process::{
    DumpableBehavior, Resource, Rlimit, Signal, getrlimit, set_dumpable_behavior,
    set_parent_process_death_signal, setrlimit,
};
use serde::{Deserialize, Serialize};

use crate::agents::template::logic::{RenderFailure, Task, Template};
use crate::system::capabilities::drop_net_admin;
use crate::system::lock;

/// The only argument of the child. It is not part of the command line that users see.
pub const CHILD_ARGUMENT: &str = "--internal-render";
const MAX_CPU_SECONDS: u64 = 10;
const MAX_MEMORY_MIB: u64 = 512;

/// It has had no job yet, so no template can leave anything in it for another.
static SPARE: Mutex<Option<Child>> = Mutex::new(None);

#[derive(Serialize, Deserialize)]
struct RenderJob {
    template: Template,
    /// Its ending says which syntax the output must have.
    file: String,
    task: Task,
}

type Answer = Result<String, String>;

/// It blocks until the child has ended.
pub fn run(template: &Template, file: &Path, task: Task) -> Result<String, RenderFailure> {
    let job =
        RenderJob { template: template.clone(), file: file.to_string_lossy().into_owned(), task };
    let failure = |why: &dyn fmt::Display, may_retry| RenderFailure {
        message: format!("{}: {why}", template.origin),
        may_retry,
    };
    let output = start(&[job])
        .map_err(|error| failure(&format!("cannot start the renderer: {error}"), true))?;
    if let Some(answer) = answers(&output).next() {
        return answer.map_err(|message| RenderFailure { message, may_retry: false });
    }
    // What the child printed may quote a value, so it is only searched.
    let printed = |words| String::from_utf8_lossy(&output.stderr).contains(words);
    let signal = output.status.signal().and_then(Signal::from_named_raw);
    Err(if signal == Some(Signal::XCPU) {
        failure(
            &format!("the render is over its limit of {MAX_CPU_SECONDS} s of processor time"),
            false,
        )
    } else if printed("memory allocation") {
        failure(&format!("the render is over its limit of {MAX_MEMORY_MIB} MiB of memory"), false)
    } else if printed("overflowed its stack") {
        failure(&"the template, or a value that it builds, is nested too deeply", false)
    } else if printed("panicked") {
        failure(&"the template engine crashed on this template with these servers", false)
    } else {
        failure(&format!("the renderer was stopped ({})", output.status), true)
    })
}

/// Whether the template takes `host` from its context. It blocks. If the parse fails, so may the
/// render, and asking Consul does no harm.
pub fn uses_host(template: &Template) -> bool {
    let names = || run(template, Path::new(""), Task::Parse).ok();
    template.may_use_host() && names().is_none_or(|names| names.lines().any(|name| name == "host"))
}

/// The place in the list of the first template with a syntax error, and that error. One that
/// crashes the parser is left to fail when it is rendered, so that the other targets can start.
pub fn first_syntax_error(templates: &[Template]) -> Option<(usize, String)> {
    let job = |template: &Template| RenderJob {
        template: template.clone(),
        file: String::new(),
        task: Task::Parse,
    };
    let jobs: Vec<RenderJob> = templates.iter().map(job).collect();
    let mut place = 0;
    while place < jobs.len() {
        for answer in answers(&start(&jobs[place..]).ok()?) {
            if let Err(why) = answer {
                return Some((place, why));
            }
            place += 1;
        }
        // Unless the child did them all, it ended on this one.
        place += 1;
    }
    None
}

/// Starts the next render's process ahead of time, which takes longer than a small render does. Call
/// it on a thread that lasts, because the child ends with that thread.
pub fn prepare() {
    let spare = &mut *lock(&SPARE);
    if spare.is_none() {
        *spare = spawn().ok();
    }
}

fn spawn() -> io::Result<Child> {
    // This path still works after an upgrade has replaced the program's file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rejoin").arg(CHILD_ARGUMENT).env_clear().process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

fn start(jobs: &[RenderJob]) -> io::Result<Output> {
    let mut spare = lock(&SPARE).take();
    spare.take_if(|child| !matches!(child.try_wait(), Ok(None)));
    let mut child = spare.map_or_else(spawn, Ok)?;
    if let Some(input) = child.stdin.take() {
        // If the child ends early, its exit status says why.
        let _ = serde_json::to_writer(io::BufWriter::with_capacity(64 << 10, input), jobs);
    }
    child.wait_with_output()
}

fn answers(output: &Output) -> impl Iterator<Item = Answer> {
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map_while(Result::ok)
}

/// The child's `main`.
pub fn serve() -> ExitCode {
    if serve_jobs().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve_jobs() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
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
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let jobs: Vec<RenderJob> = serde_json::from_slice(&input)?;
    drop(input);
    // The parent waits for our exit, and to free a long list would delay that.
    for RenderJob { template, file, task } in jobs.leak() {
        let answer: Answer = template.perform(task, Path::new(file));
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}
