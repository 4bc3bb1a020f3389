//! The supervisor's ends of a task's pipes and terminal.

use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;

use berth_protocol::step::{CHUNK_BYTES, TerminalSize};
use bytes::Bytes;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc;
use nix::unistd::{self, Uid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Ctrl-D twice, because the first only hands over a line that is unfinished.
const END_OF_TYPING: &[u8] = b"\x04\x04";

pub struct End(AsyncFd<OwnedFd>);

impl End {
    /// Returns the task's end too, which belongs to `owner` so that the task can open it again as `/dev/stdout`.
    fn pair(ours: OwnedFd, theirs: OwnedFd, owner: u32) -> io::Result<(End, OwnedFd)> {
        if Uid::effective().is_root() {
            fchown(&theirs, Some(owner), None)?;
        }
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        [&ours, &theirs].into_iter().try_for_each(|end| fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(drop))?;
        // SAFETY: it owns the descriptor.
        Ok((End(unsafe { AsyncFd::register(ours) }?), theirs))
    }

    pub fn pipe(task_reads: bool, owner: u32) -> io::Result<(End, OwnedFd)> {
        let (reader, writer) = unistd::pipe()?;
        if task_reads { End::pair(writer, reader, owner) } else { End::pair(reader, writer, owner) }
    }

    pub fn terminal(size: TerminalSize, owner: u32) -> io::Result<(End, OwnedFd)> {
        let pty = nix::pty::openpty(None, None)?;
        End::pair(pty.master, pty.slave, owner).inspect(|(end, _)| end.resize(size))
    }

    pub fn resize(&self, size: TerminalSize) {
        let size = libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the pointer outlives the call.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCSWINSZ, &size) };
    }

    /// `None` at the end.
    pub async fn read(&self) -> Option<Bytes> {
        self.0.async_io(Interest::READABLE, take).await.ok().filter(|bytes| !bytes.is_empty())
    }

    /// `None` if nothing is there now.
    pub fn read_now(&self) -> Option<Bytes> {
        take(self.0.get_ref()).ok().filter(|bytes| !bytes.is_empty())
    }

    /// No bytes mark the end, which a terminal has to be told of because it stays open for output.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() && self.0.get_ref().is_terminal() {
            bytes = END_OF_TYPING;
        }
        while !bytes.is_empty() {
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, |end| Ok(unistd::write(end, bytes)?)).await?..];
        }
        Ok(())
    }
}

fn take(end: &OwnedFd) -> io::Result<Bytes> {
    let mut buffer = [0; CHUNK_BYTES];
    let count = unistd::read(end, &mut buffer)?;
    Ok(Bytes::copy_from_slice(&buffer[..count]))
}
