//! The small process that supervisors are forked from.
//!
//! A fork costs a fraction of an exec, but the agent cannot fork itself: it has threads, and holds the TLS key.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, signal};
use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use nix::unistd::{ForkResult, fork, setsid};

use crate::{process, supervisor};

/// The name under which the agent's program is the forker. `ps` shows it for supervisors too.
pub const PROGRAM_NAME: &str = "berth-supervisor";

pub struct Forker {
    requests: OwnedFd,
    child: Child,
}

impl Forker {
    pub fn start() -> io::Result<Forker> {
        let (requests, theirs) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let mut command = Command::new("/proc/self/exe");
        // The spool's path is for those who look for a node's supervisors.
        command.arg0(PROGRAM_NAME).arg(std::env::current_dir()?);
        command.stdin(theirs).stdout(Stdio::null()).process_group(0);
        Ok(Forker { requests, child: command.spawn()? })
    }

    /// Has a supervisor started, which takes over the listener.
    pub fn fork(&mut self, listener: &UnixListener) -> io::Result<()> {
        if self.child.try_wait()?.is_some() {
            *self = Forker::start()?;
        }
        let rights = [ControlMessage::ScmRights(&[listener.as_raw_fd()])];
        socket::sendmsg::<()>(self.requests.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None)?;
        Ok(())
    }
}

/// Serves requests on standard input until the agent has gone.
pub fn serve() -> ExitCode {
    process::close_descriptors(3, u32::MAX);
    // SAFETY: no handler is installed. Ignoring the signal has the kernel reap supervisors.
    let _ = unsafe { signal(nix::sys::signal::SIGCHLD, SigHandler::SigIgn) };
    let _ = nix::sys::prctl::set_name(c"berth-supervisor");
    while let Some(listener) = next_listener() {
        // SAFETY: this process has one thread.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                let _ = setsid();
                // If supervisors kept the channel open, requests to a dead forker would seem to arrive.
                let _ = nix::unistd::dup2_stdin(io::stdout());
                return supervisor::run(listener);
            }
            Ok(ForkResult::Parent { .. }) => {}
            Err(error) => eprintln!("{PROGRAM_NAME}: cannot fork: {error}"),
        }
    }
    ExitCode::SUCCESS
}

fn next_listener() -> Option<UnixListener> {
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
        return Some(unsafe { UnixListener::from_raw_fd(*descriptors.first()?) });
    }
}
