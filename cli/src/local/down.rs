//! `berth down`. It asks the cluster for nothing that it cannot do without, so it also works without a quorum.

use std::ffi::OsString;
use std::fs;
use std::process::Child;
use std::time::Duration;

use berth_model::{Command, JobAction, JobFilter, JobState};
use berth_protocol::local::SOCKET_VARIABLE;
use itertools::Itertools;
use nix::sys::signal::Signal;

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

/// Jobs outlive their agents.
fn stop_jobs(site: &Site) -> anyhow::Result<()> {
    let nodes = site.daemons.iter().filter(|daemon| daemon.kind == Kind::Node && site.state(daemon).exists());
    let (mut stoppers, mut marks) = (Vec::new(), Vec::new());
    for node in nodes {
        let mut stopper = std::process::Command::new(node.program()?);
        stoppers.push(stopper.args(["--stop-jobs", "--spool-dir"]).arg(site.state(node)).spawn()?);
        marks.push(OsString::from(format!("{SOCKET_VARIABLE}={}", site.socket(&node.name).display())));
    }
    let finished = |stopper: &mut Child| !matches!(stopper.try_wait(), Ok(None));
    process::wait_until(KILL_PATIENCE, || stoppers.iter_mut().all(finished));

    // A job whose supervisor was killed is still known by the socket that its agent gave it.
    let orphans = || process::find(|pid| process::environment(pid).iter().any(|variable| marks.contains(variable)));
    let gone = process::wait_until(KILL_PATIENCE, || {
        let pids = orphans();
        process::signal_and_wait(&pids, Signal::SIGKILL, GRACE) && pids.is_empty()
    });
    let mut failures = 0;
    for mut stopper in stoppers {
        stopper.kill()?;
        failures += usize::from(!stopper.wait()?.success());
    }
    anyhow::ensure!(gone, "the job processes {} survive SIGKILL", orphans().iter().join(", "));
    anyhow::ensure!(failures == 0, "the jobs of {failures} nodes could not be stopped");
    Ok(())
}
