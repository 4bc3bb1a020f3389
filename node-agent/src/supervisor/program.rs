//! Starting a script, a task or a task epilog.
//!
//! All that depends on the user's paths and programs happens in the child, once it has only the user's rights. There
//! it may also block, on a FIFO or a dead file server, without keeping the supervisor from ending the job.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, anyhow};
use berth_model::text::printable;
use berth_protocol::step::SoftLimits;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

use super::Attempt;
use super::owner::{Child, PMI_FD, become_owner, duplicate, fork, keep_only, wait_at_most};
use super::shaping::{login_environment, run_task_prolog};
use crate::cgroup::Cgroup;
use crate::environment::Environment;

pub enum Stream {
    Null,
    Open(OwnedFd),
    File {
        path: PathBuf,
        append: bool,
    },
    /// For standard error: wherever standard output goes.
    Output,
}

pub struct Program {
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub login_environment: bool,
    pub work_dir: PathBuf,
    pub umask: u32,
    /// `None` keeps those that the agent was started with.
    pub soft_limits: Option<SoftLimits>,
    pub streams: [Stream; 3],
    /// Standard input is a terminal, which becomes the controlling one.
    pub terminal: bool,
    pub pmi: Option<OwnedFd>,
    /// Of the host; none leaves it unpinned.
    pub cpus: Vec<usize>,
    pub task_prologs: Vec<String>,
}

impl Program {
    /// The process leads a session of its own.
    pub fn start(self, attempt: &Attempt, cgroup: &Cgroup) -> io::Result<Child> {
        fork(attempt, |failures| self.execute(attempt, cgroup, failures))
    }

    fn execute(mut self, attempt: &Attempt, cgroup: &Cgroup, failures: &mut File) -> anyhow::Result<Infallible> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        for (number, stream) in (0..).zip(&self.streams) {
            duplicate(if let Stream::Open(open) = stream { open.as_fd() } else { null.as_fd() }, number, 0)?;
        }
        if self.terminal {
            // SAFETY: the request takes no pointer.
            unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) };
        }
        keep_only(failures, self.pmi.as_ref())?;
        // Their numbers are closed, and may be given out again.
        std::mem::forget(null);
        let files = self.streams.map(|stream| match stream {
            Stream::Open(open) => {
                std::mem::forget(open);
                Stream::Null
            }
            other => other,
        });
        let has_pmi = self.pmi.map(std::mem::forget).is_some();
        cgroup.enter()?;
        become_owner(attempt, &self.cpus)?;
        umask(Mode::from_bits_truncate(self.umask));
        self.soft_limits.map_or(Ok(()), apply_limits)?;

        let moved = std::env::set_current_dir(&self.work_dir);
        moved.with_context(|| format!("cannot enter the working directory {}", self.work_dir.display()))?;
        for (number, name) in [(1, "output"), (2, "error"), (0, "input")] {
            match &files[number as usize] {
                Stream::File { path, append } => {
                    let file = if number == 0 { File::open(path) } else { open_output(path, *append) };
                    let path = self.work_dir.join(path);
                    duplicate(
                        file.with_context(|| format!("cannot open the {name} file {}", path.display()))?,
                        number,
                        0,
                    )?;
                }
                Stream::Output => duplicate(io::stdout(), number, 0)?,
                Stream::Null | Stream::Open(_) => {}
            }
        }

        if self.login_environment {
            self.environment.underlay(login_environment(attempt)?);
        }
        self.environment.put("PWD", &self.work_dir);
        self.environment.set("SLURM_TASK_PID", Pid::this());
        if has_pmi {
            self.environment.set("PMI_FD", PMI_FD);
        }
        for prolog in &self.task_prologs {
            run_task_prolog(prolog, &mut self.environment)?;
        }
        let (program, arguments) = self.command.split_first().context("no command was given")?;
        let exec = |path: &Path| Command::new(path).args(arguments).env_clear().envs(self.environment.iter()).exec();
        let (mut error, here) = (exec(program.as_ref()), Path::new(".").join(program));
        // As in Slurm, the working directory comes after PATH.
        if here.is_file() {
            error = exec(&here);
        }
        let culprit = missing_interpreter(program).unwrap_or_else(|| program.display().to_string());
        Err(anyhow!(error).context(format!("execve(): {culprit}")))
    }
}

/// The kernel blames a script for the absence of the program in its first line.
fn missing_interpreter(script: &OsStr) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let interpreter = line.split([' ', '\t', '\n']).find(|word| !word.is_empty())?;
    (!Path::new(interpreter).exists()).then(|| format!("the script's interpreter {}", printable(interpreter)))
}

/// Runs a TaskEpilog as the job's owner. Its failure changes nothing.
pub async fn run_task_epilog(attempt: &Attempt, program: &str, environment: &Environment, work_dir: &str) {
    let mut environment = environment.clone();
    environment.set("SLURM_SCRIPT_CONTEXT", "epilog_task");
    let epilog = Program {
        command: vec![program.into()],
        environment,
        login_environment: false,
        work_dir: work_dir.into(),
        umask: 0o022,
        soft_limits: None,
        streams: [Stream::Null, Stream::Null, Stream::Null],
        terminal: false,
        pmi: None,
        cpus: attempt.assignment.cpus.clone(),
        task_prologs: Vec::new(),
    };
    drop(attempt.killing.lock().await);
    wait_at_most(attempt.config().hook_timeout.duration(), epilog.start(attempt, &attempt.cgroup)).await;
}

/// As far as the node's hard limits allow.
fn apply_limits(SoftLimits { stack, core, files }: SoftLimits) -> nix::Result<()> {
    let wanted = [(Resource::RLIMIT_STACK, stack), (Resource::RLIMIT_CORE, core), (Resource::RLIMIT_NOFILE, files)];
    wanted.into_iter().try_for_each(|(resource, soft)| {
        let (_, hard) = getrlimit(resource)?;
        setrlimit(resource, soft.min(hard), hard)
    })
}

/// Always appends, because a job's processes and its supervisor may share the file.
fn open_output(path: &Path, append: bool) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).custom_flags(if append { 0 } else { libc::O_TRUNC }).open(path)
}
