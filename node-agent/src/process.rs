//! Finding and signalling processes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use berth_model::Exit;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, Uid, getpgid, getsid};

/// The variable in which every process of an attempt carries the attempt's name.
pub const ATTEMPT_VARIABLE: &str = "BERTH_ATTEMPT";

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

/// The state is field 0, and the parent field 1.
fn status_field(pid: Pid, index: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The process's name comes before, in parentheses, and may hold any bytes.
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(index).map(Into::into)
}

fn parent(pid: Pid) -> Option<Pid> {
    status_field(pid, 1)?.parse().ok().map(Pid::from_raw)
}

/// Parents come before their children.
pub fn descendants() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for pid in all() {
        if let Some(parent) = parent(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this()).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A child and the processes of its group.
pub fn family(child: Pid) -> Vec<Pid> {
    all().filter(|&pid| pid == child || getpgid(Some(pid)) == Ok(child)).collect()
}

/// A hook's value of [`ATTEMPT_VARIABLE`]. It holds only in the session that started the hook, so not for a daemon.
pub fn hook_mark(attempt_name: &str, session: Pid) -> String {
    format!("{attempt_name}/{session}")
}

/// Finds the processes of an attempt that has lost its supervisor, and with it the family tree: those that carry its
/// name, and the same user's others in their sessions. Sessions are remembered from one call to the next.
///
/// Reading a stuck process's environment can hang. So where a cgroup holds the job, only hooks are looked for.
pub fn orphans(attempt_name: &str, only_hooks: bool) -> impl FnMut() -> Vec<Pid> {
    let mut sessions = HashSet::new();
    move || {
        let mut living = Vec::new();
        for pid in all().filter(|&pid| status_field(pid, 0).is_some_and(|state| state != "Z")) {
            let (Ok(session), Ok(entry)) = (getsid(Some(pid)), fs::metadata(format!("/proc/{pid}"))) else { continue };
            if only_hooks && entry.uid() != Uid::effective().as_raw() {
                continue;
            }
            let marks = [attempt_name, &hook_mark(attempt_name, session)].map(|it| format!("{ATTEMPT_VARIABLE}={it}"));
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            if environment.split(|&byte| byte == 0).any(|entry| marks.iter().any(|mark| entry == mark.as_bytes())) {
                sessions.insert((session, entry.uid()));
            }
            living.push((pid, (session, entry.uid())));
        }
        living.into_iter().filter(|(_, session)| sessions.contains(session)).map(|(pid, _)| pid).collect()
    }
}

/// Takes a number, because users may send real-time signals. A process that has gone is no error.
pub fn signal(pid: Pid, signal: i32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

pub fn signal_group(leader: Pid, number: i32) {
    signal(Pid::from_raw(-leader.as_raw()), number);
}

/// For a child that has not been reaped, and may be too young to have made its group.
pub fn signal_family(child: Pid, number: i32) {
    if getpgid(Some(child)) == Ok(child) { signal_group(child, number) } else { signal(child, number) }
}

pub fn exit_of(wait_status: i32) -> Exit {
    if libc::WIFSIGNALED(wait_status) {
        Exit { code: 0, signal: libc::WTERMSIG(wait_status) as u8 }
    } else {
        Exit { code: libc::WEXITSTATUS(wait_status) as u8, signal: 0 }
    }
}

/// Only for a process that will not use or drop the owners of these descriptors again.
pub fn close_descriptors(first: u32, last: u32) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
}

/// Returns the limits as they were.
pub fn raise_file_limit() -> nix::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok((soft, hard))
}
