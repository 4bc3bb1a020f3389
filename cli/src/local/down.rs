//! `berth down`. It asks the cluster for nothing that it cannot do without, so it also works without a quorum.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use berth_model::{Command, JobAction, JobFilter, JobState};
use berth_protocol::local::SOCKET_VARIABLE;
use itertools::Itertools;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::site::{Daemon, Kind, Site};
use super::{DirArgs, process};

const GRACE: Duration = Duration::from_secs(3);
const KILL_PATIENCE: Duration = Duration::from_secs(20);

pub fn down(args: DirArgs) -> anyhow::Result<()> {
    let site = Site::open(args.dir)?;
    let _lock = Site::lock(&site.dir)?;
    // With the compute agents gone first, the end of a job starts no other, and the queue is kept.
    stop_daemons(&site, |daemon| daemon.kind == Kind::Node, Signal::SIGTERM)?;
    cancel_running_jobs(&site);
    // All that controllers have acknowledged is on disk, and a polite stop would only pass the leadership around.
    stop_daemons(&site, |_| true, Signal::SIGKILL)?;
    stop_jobs(&site)
}

pub(super) fn stop_daemons(site: &Site, chosen: impl Fn(&Daemon) -> bool, signal: Signal) -> anyhow::Result<()> {
    let daemons = site.daemons.iter().filter(|daemon| chosen(daemon)).collect_vec();
    let pids = daemons.iter().filter_map(|daemon| site.running(daemon)).collect_vec();
    let stopped = process::signal_and_wait(&pids, signal, GRACE)
        || process::signal_and_wait(&pids, Signal::SIGKILL, KILL_PATIENCE);
    anyhow::ensure!(stopped, "cannot stop all of the processes {}; are they another user's?", pids.iter().join(", "));
    for daemon in daemons {
        let _ = fs::remove_file(site.pid_file(daemon));
    }
    Ok(())
}

/// This only decides what the history says. Without it, the jobs are recorded as ended by a signal.
fn cancel_running_jobs(site: &Site) {
    if site.daemons.iter().any(|daemon| daemon.kind == Kind::Login && site.running(daemon).is_some()) {
        let filter = JobFilter { states: vec![JobState::Configuring, JobState::Running], ..JobFilter::default() };
        let mut client = site.client().with_timeout(Duration::from_secs(2));
        let _ = client.command(Command::Jobs(Box::new(filter), JobAction::Cancel));
    }
}

/// Supervisors are spared at first, so that they record how their jobs ended and run the epilogs.
fn stop_jobs(site: &Site) -> anyhow::Result<()> {
    let nodes = site.daemons.iter().filter(|daemon| daemon.kind == Kind::Node).collect_vec();
    let is_supervisor = |pid: Pid| match &process::arguments(pid)[..] {
        [program, arguments @ ..] => {
            let in_spool = |word| nodes.iter().any(|node| Path::new(word).starts_with(site.state(node)));
            program == "berth-supervisor" && arguments.iter().any(in_spool)
        }
        [] => false,
    };
    // A job whose supervisor was killed is still known by the socket that its agent gave it.
    let marks: Vec<OsString> =
        nodes.iter().map(|node| format!("{SOCKET_VARIABLE}={}", site.socket(&node.name).display()).into()).collect();
    let is_marked = |pid| process::environment(pid).iter().any(|variable| marks.contains(variable));
    let everyone = || process::family(|pid| is_supervisor(pid) || is_marked(pid));

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let jobs = everyone().into_iter().filter(|&pid| !is_supervisor(pid)).collect_vec();
        process::signal_and_wait(&jobs, signal, Duration::ZERO);
        if process::wait_until(GRACE, || everyone().is_empty()) {
            return Ok(());
        }
    }
    let stopped = process::wait_until(KILL_PATIENCE, || {
        let (supervisors, jobs): (Vec<Pid>, Vec<Pid>) = everyone().into_iter().partition(|&pid| is_supervisor(pid));
        let next = if jobs.is_empty() { supervisors } else { jobs };
        process::signal_and_wait(&next, Signal::SIGKILL, Duration::ZERO);
        next.is_empty()
    });
    anyhow::ensure!(stopped, "the job processes {} survive SIGKILL", everyone().iter().join(", "));
    Ok(())
}
