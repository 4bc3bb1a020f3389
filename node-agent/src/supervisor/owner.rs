//! A supervisor's children, which keep none of its signal handlers, descriptors or rights.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use anyhow::{Context, bail};
use berth_model::{Exit, Usage};
use futures_util::future::LocalBoxFuture;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use super::{Attempt, Stage};
use crate::process;

/// Both lie above the descriptors that shell scripts use by number.
const FAILURE_FD: RawFd = 10;
pub const PMI_FD: RawFd = 11;
const FILE_PATIENCE: Duration = Duration::from_secs(5);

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

pub async fn wait_at_most(patience: Duration, child: io::Result<Child>) {
    if let Ok(Child { pid, ended }) = child
        && tokio::time::timeout(patience, ended).await.is_err()
    {
        process::signal_family(pid, libc::SIGKILL);
    }
}

pub fn fork(attempt: &Attempt, body: impl FnOnce(&mut File) -> anyhow::Result<Infallible>) -> io::Result<Child> {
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

pub fn duplicate(from: impl AsFd, to: RawFd, flags: i32) -> io::Result<()> {
    // SAFETY: whoever owned `to` in the supervisor is never used in the child.
    nix::errno::Errno::result(unsafe { libc::dup3(from.as_fd().as_raw_fd(), to, flags) })?;
    Ok(())
}

/// Closes all of the supervisor's descriptors, and gives these two their fixed numbers.
pub fn keep_only(failures: &mut File, pmi: Option<&OwnedFd>) -> io::Result<()> {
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

pub fn become_owner(attempt: &Attempt, cpus: &[usize]) -> anyhow::Result<()> {
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        sched_setaffinity(Pid::from_raw(0), &set).context("cannot pin the process to its CPUs")?;
    }
    let (soft, hard) = attempt.assignment.site.host.file_limit;
    setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
    drop_rights(attempt)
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
