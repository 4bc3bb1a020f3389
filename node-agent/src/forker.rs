//! The small process that supervisors are forked from.
//!
//! A fork costs a fraction of an exec, but the agent cannot fork itself: it has threads, and holds the TLS key. The
//! forker is sent a [`Handover`] for each new supervisor, and over that the supervisor is sent its attempt's listener.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use nix::unistd::{ForkResult, fork, setsid};

use crate::{process, supervisor};

/// The name under which the agent's program is the forker. `ps` shows it for supervisors too.
pub const PROGRAM_NAME: &str = "berth-supervisor";

pub struct Forker {
    requests: Handover,
    child: Child,
}

/// The sending end of a channel for descriptors.
pub struct Handover(OwnedFd);

impl Forker {
    pub fn start() -> io::Result<Forker> {
        let (requests, theirs) = Handover::new()?;
        let mut command = Command::new("/proc/self/exe");
        // The spool's path tells the supervisors of several agents apart in `ps`.
        command.arg0(PROGRAM_NAME).arg(std::env::current_dir()?);
        Ok(Forker { requests, child: command.stdin(theirs).stdout(Stdio::null()).process_group(0).spawn()? })
    }

    /// Has a supervisor started. It exits when it has no attempt and the result is dropped.
    pub fn fork(&mut self) -> io::Result<Handover> {
        if self.child.try_wait()?.is_some() {
            *self = Forker::start()?;
        }
        let (ours, theirs) = Handover::new()?;
        self.requests.send(theirs).map(|()| ours)
    }
}

impl Handover {
    fn new() -> io::Result<(Handover, OwnedFd)> {
        let (ours, theirs) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Handover(ours), theirs))
    }

    pub fn send(&self, descriptor: impl AsFd) -> io::Result<()> {
        let rights = [ControlMessage::ScmRights(&[descriptor.as_fd().as_raw_fd()])];
        socket::sendmsg::<()>(self.0.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None)?;
        Ok(())
    }
}

/// Serves requests on standard input until the agent has gone.
pub fn serve() -> ExitCode {
    process::close_descriptors(3, u32::MAX);
    // SAFETY: no handler is installed. Ignoring the signal has the kernel reap supervisors.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) };
    let _ = nix::sys::prctl::set_name(c"berth-supervisor");
    while let Some(handover) = receive() {
        // SAFETY: this process has one thread.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                let _ = setsid();
                let listeners = std::iter::from_fn(receive).map(Into::into);
                let served =
                    nix::unistd::dup2_stdin(handover).map_err(Into::into).and_then(|()| supervisor::run(listeners));
                return served
                    .inspect_err(|error| eprintln!("{PROGRAM_NAME}: {error:#}"))
                    .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
            }
            Ok(ForkResult::Parent { .. }) => {}
            Err(error) => eprintln!("{PROGRAM_NAME}: cannot fork: {error}"),
        }
    }
    ExitCode::SUCCESS
}

/// The next descriptor on standard input.
fn receive() -> Option<OwnedFd> {
    let mut space = nix::cmsg_space!(RawFd);
    loop {
        let mut byte = [0];
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = match socket::recvmsg::<()>(0, &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC) {
            Err(Errno::EINTR) => continue,
            message => message.ok()?,
        };
        let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else { return None };
        // SAFETY: the kernel has just made this descriptor for us.
        return Some(unsafe { OwnedFd::from_raw_fd(*descriptors.first()?) });
    }
}
