//! Namespaces of the test's own, so that no link, rule, mount or process can outlast it or touch the machine's.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, thread};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::cluster::Layout;

const INSIDE: &str = "CHAOS_INSIDE_SANDBOX";
/// The shell stays, as process 1, to reap orphans.
const INIT: &str = r#"mount -t tmpfs none /run && echo 1 >/proc/sys/net/ipv4/ip_forward && "$@"; exit $?"#;

/// Runs the named test again inside new namespaces and gives `None`, or else says how this process is to run it.
pub fn enter(test: &str) -> Option<Layout> {
    if env::var_os(INSIDE).is_some() {
        return Some(Layout::Namespaces);
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]);
        command
    };
    if !unshare().arg("true").stderr(Stdio::null()).status().unwrap().success() {
        return Some(Layout::Loopback);
    }
    let mut again = unshare();
    again.args(["sh", "-c", INIT, "init"]).arg(env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
    let status = end_with_this_thread(&mut again).env(INSIDE, "1").stdout(Stdio::null()).status().unwrap();
    assert!(status.success(), "the test failed in its namespaces, as it says above");
    None
}

pub fn end_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: prctl is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) }
}

/// Runs a line of `sh` that must succeed.
pub fn shell(line: &str) {
    let succeeded = Command::new("sh").args(["-ec", line]).status().is_ok_and(|status| status.success());
    assert!(succeeded || thread::panicking(), "`{line}` failed");
}

/// Unlike `eprintln!`, this is shown also for a test that passes.
pub fn say(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}
