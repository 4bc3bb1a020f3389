//! `srun`'s own terminal, under `--pty`.

use std::io::stdin;

use berth_protocol::step::TerminalSize;
use nix::libc;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// While this lives, every key goes to the task, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<RawMode> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| RawMode(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

pub fn size() -> TerminalSize {
    let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointer outlives the call, which leaves the size alone if there is no terminal.
    unsafe { libc::ioctl(0, libc::TIOCGWINSZ, &mut size) };
    TerminalSize { rows: size.ws_row, columns: size.ws_col }
}
