//! Starting a process as the job's owner.
//!
//! All that depends on the user's paths and programs happens in the child, once it has only the user's rights. There
//! it may also block, on a FIFO or a dead file server, without keeping the supervisor from ending the job.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use berth_model::text::printable;
use berth_model::{Exit, Usage};
use berth_protocol::step::SoftLimits;
use futures_util::future::LocalBoxFuture;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use super::{Attempt, Stage};
use crate::environment::Environment;
use crate::process;

/// Both lie above the descriptors that shell scripts use by number.
const FAILURE_FD: RawFd = 10;
const PMI_FD: RawFd = 11;
const FILE_PATIENCE: Duration = Duration::from_secs(5);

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

pub struct Child {
    pub pid: Pid,
    pub ended: LocalBoxFuture<'static, Ended>,
}

pub struct Ended {
    pub exit: Exit,
    pub usage: Usage,
    /// Why the program never ran.
    pub failure: Option<String>,
}

impl Program {
    /// The process leads a session of its own.
    pub fn start(self, attempt: &Attempt) -> io::Result<Child> {
        fork(attempt, |failures| self.execute(attempt, failures))
    }

    fn execute(mut self, attempt: &Attempt, failures: &mut File) -> anyhow::Result<Infallible> {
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
        let error = Command::new(program).args(arguments).env_clear().envs(self.environment.iter()).exec();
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

/// Works on the job's files with the owner's rights. It gives up rather than hold up the job.
pub async fn as_owner(attempt: &Attempt, work: impl FnOnce() -> io::Result<()>) {
    let child = fork(attempt, |failures| {
        // A path such as /dev/stderr must not lead to the agent's log.
        duplicate(io::stdout(), 2, 0)?;
        keep_only(failures, None)?;
        drop_rights(attempt)?;
        work()?;
        // SAFETY: ends the child without running the supervisor's destructors.
        unsafe { libc::_exit(0) }
    });
    wait_at_most(FILE_PATIENCE, child).await;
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
    wait_at_most(attempt.config().hook_timeout.duration(), epilog.start(attempt)).await;
}

async fn wait_at_most(patience: Duration, child: io::Result<Child>) {
    if let Ok(Child { pid, ended }) = child
        && tokio::time::timeout(patience, ended).await.is_err()
    {
        process::signal_family(pid, libc::SIGKILL);
    }
}

fn fork(attempt: &Attempt, body: impl FnOnce(&mut File) -> anyhow::Result<Infallible>) -> io::Result<Child> {
    if attempt.orders.borrow().stage == Stage::Closed {
        return Err(io::Error::other("the job has ended"));
    }
    let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    // A signal that comes before the child has dropped the supervisor's handlers must wait, or it would be lost.
    let _ = SigSet::all().thread_block();
    // SAFETY: a supervisor has one thread, so its child may do anything.
    let forked = unsafe { unistd::fork() };
    if let Ok(ForkResult::Child) = forked {
        let _ = unistd::setsid();
        for each in Signal::iterator() {
            // SAFETY: no handler is installed.
            let _ = unsafe { signal(each, SigHandler::SigDfl) };
        }
        let _ = SigSet::all().thread_unblock();
        let mut failures = File::from(writer);
        let Err(error) = body(&mut failures);
        let cause = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        let message = format!("{error:#}");
        let message = message.rsplit_once(" (os error").map_or(message.as_str(), |(words, _)| words);
        let _ = failures.write_all(message.as_bytes());
        let _ = writeln!(io::stderr(), "{}: error: {message}", attempt.speaker());
        // SAFETY: ends the child without running the supervisor's destructors.
        unsafe { libc::_exit(cause.unwrap_or(1)) }
    }
    let _ = SigSet::all().thread_unblock();
    let ForkResult::Parent { child } = forked? else { unreachable!("the child has exited") };
    let exited = attempt.children.watch(child);
    let ended = Box::pin(async {
        let (exit, usage) = exited.await;
        let mut failure = String::new();
        let _ = File::from(reader).read_to_string(&mut failure);
        Ended { exit, usage, failure: Some(failure).filter(|failure| !failure.is_empty()) }
    });
    Ok(Child { pid: child, ended })
}

fn duplicate(from: impl AsFd, to: RawFd, flags: i32) -> io::Result<()> {
    // SAFETY: whoever owned `to` in the supervisor is never used in the child.
    nix::errno::Errno::result(unsafe { libc::dup3(from.as_fd().as_raw_fd(), to, flags) })?;
    Ok(())
}

/// Closes all of the supervisor's descriptors, and gives these two their fixed numbers.
fn keep_only(failures: &mut File, pmi: Option<&OwnedFd>) -> io::Result<()> {
    let lift = |descriptor: &dyn AsFd| {
        // SAFETY: the call returns a new descriptor.
        fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(PMI_FD + 1)).map(|raw| unsafe { OwnedFd::from_raw_fd(raw) })
    };
    let lifted_pmi = pmi.map(|pmi| lift(pmi)).transpose()?;
    duplicate(lift(failures)?, FAILURE_FD, libc::O_CLOEXEC)?;
    // SAFETY: the descriptor was made just above.
    std::mem::forget(std::mem::replace(failures, unsafe { File::from_raw_fd(FAILURE_FD) }));
    let last_kept = lifted_pmi.map_or(Ok(FAILURE_FD), |pmi| duplicate(pmi, PMI_FD, 0).map(|()| PMI_FD))?;
    process::close_descriptors(3, FAILURE_FD as u32 - 1);
    process::close_descriptors(last_kept as u32 + 1, u32::MAX);
    Ok(())
}

fn become_owner(attempt: &Attempt, cpus: &[usize]) -> anyhow::Result<()> {
    attempt.cgroup.enter()?;
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        sched_setaffinity(Pid::from_raw(0), &set).context("cannot pin the process to its CPUs")?;
    }
    let (soft, hard) = attempt.file_limit;
    setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
    drop_rights(attempt)
}

/// As far as the node's hard limits allow.
fn apply_limits(SoftLimits { stack, core, files }: SoftLimits) -> nix::Result<()> {
    let wanted = [(Resource::RLIMIT_STACK, stack), (Resource::RLIMIT_CORE, core), (Resource::RLIMIT_NOFILE, files)];
    wanted.into_iter().try_for_each(|(resource, soft)| {
        let (_, hard) = getrlimit(resource)?;
        setrlimit(resource, soft.min(hard), hard)
    })
}

fn drop_rights(attempt: &Attempt) -> anyhow::Result<()> {
    let owner = &attempt.assignment.launch.job.owner;
    if Uid::effective().is_root() {
        let groups: Vec<_> = attempt.assignment.account.gids.iter().map(|&gid| Gid::from_raw(gid)).collect();
        unistd::setgroups(&groups).context("cannot take the owner's groups")?;
        unistd::setgid(owner.gid.into()).context("cannot take the owner's group")?;
        unistd::setuid(owner.uid.into()).context("cannot become the job's owner")?;
    } else if Uid::effective().as_raw() != owner.uid {
        bail!("this node's agent does not run as root, so it cannot run jobs of {}", owner.user);
    }
    Ok(())
}

/// Always appends, because a job's processes and its supervisor may share the file.
fn open_output(path: &Path, append: bool) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).custom_flags(if append { 0 } else { libc::O_TRUNC }).open(path)
}

/// Not through a pipe, whose end a daemon that the program starts could hold back.
fn output_of(command: &mut Command) -> io::Result<(std::process::ExitStatus, Vec<u8>)> {
    let mut file = File::from(memfd_create(c"output", MFdFlags::MFD_CLOEXEC)?);
    let status = command.stdin(Stdio::null()).stdout(file.try_clone()?).status()?;
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok((status, output))
}

fn login_environment(attempt: &Attempt) -> anyhow::Result<Environment> {
    let account = &attempt.assignment.account;
    let mut base = Environment::default();
    base.set_both("USER", "LOGNAME", &attempt.assignment.launch.job.owner.user);
    base.put("HOME", &account.home);
    base.put("SHELL", &account.shell);
    base.put("PATH", &attempt.assignment.site.host.search_path);
    // A dash before its name makes any shell a login shell. The first NUL ends whatever the profile prints.
    let mut shell = Command::new(&account.shell);
    shell.arg0(format!("-{}", account.shell.file_name().unwrap_or_default().display()));
    shell.args(["-c", r"/usr/bin/printf '\0'; /usr/bin/env -0"]).env_clear().envs(base.iter()).stderr(Stdio::null());
    let (_, output) = output_of(&mut shell)
        .with_context(|| format!("cannot load the login environment with {}", account.shell.display()))?;
    let mut loaded = Environment::parse(output.split(|&byte| byte == 0).skip(1));
    loaded.underlay(base);
    Ok(loaded)
}

/// Obeys the lines `export NAME=value`, `unset NAME` and `print TEXT` of its output.
fn run_task_prolog(program: &str, environment: &mut Environment) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter()).env("SLURM_SCRIPT_CONTEXT", "prolog_task");
    let (status, output) = output_of(&mut command).with_context(|| format!("cannot run the TaskProlog {program}"))?;
    for line in output.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if let Some(entry) = line.strip_prefix(b"export ") {
            environment.assign(entry.trim_ascii());
        } else if let Some(name) = line.strip_prefix(b"unset ") {
            environment.unset(OsStr::from_bytes(name.trim_ascii()));
        } else if let Some(text) = line.strip_prefix(b"print ") {
            io::stdout().write_all(&[text, b"\n"].concat())?;
        }
    }
    anyhow::ensure!(status.success(), "the TaskProlog {program} failed with {status}");
    Ok(())
}
