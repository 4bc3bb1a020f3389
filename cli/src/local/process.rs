//! Finds and ends processes that are not this one's children, through `/proc`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PF_EXITING: u32 = 4;

/// Empty for a process that is gone, or that is not ours to look at.
pub fn arguments(pid: Pid) -> Vec<OsString> {
    strings(pid, "cmdline")
}

pub fn environment(pid: Pid) -> Vec<OsString> {
    strings(pid, "environ")
}

fn strings(pid: Pid, file: &str) -> Vec<OsString> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Whether it was sent SIGKILL or has begun to exit. `None` once it has let go of its files, reaped or not.
fn is_doomed(pid: Pid) -> Option<bool> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    if field("State:")?.starts_with(['Z', 'X']) && field("Threads:")? == "1" {
        return None;
    }
    let pending = u64::from_str_radix(field("ShdPnd:")?, 16).ok()?;
    Some(pending & (1 << (Signal::SIGKILL as i32 - 1)) != 0 || kernel_flags(pid)? & PF_EXITING != 0)
}

fn kernel_flags(pid: Pid) -> Option<u32> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&bytes).rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()
}

/// A process loses its arguments, and `kill -9` returns, before it has given up its ports and locks.
pub fn wait_if_ending(pid: Pid) {
    wait_until(Duration::from_secs(10), || is_doomed(pid) != Some(true));
}

/// The other processes that `wanted` picks.
pub fn find(wanted: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    pids.filter(|&pid| pid != Pid::this() && wanted(pid)).collect()
}

/// Says whether all were gone in time.
pub fn signal_and_wait(pids: &[Pid], signal: Signal, patience: Duration) -> bool {
    for &pid in pids {
        // One that has just ended cannot be signalled, and one that may not be shows up as a survivor.
        let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
    }
    wait_until(patience, || pids.iter().all(|&pid| is_doomed(pid).is_none()))
}

pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
