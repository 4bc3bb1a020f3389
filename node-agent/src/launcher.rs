//! The agent's side of one supervisor: starting it, following it, and cleaning up if it dies.

use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::Context;
use berth_model::{AttemptId, Report};
use berth_protocol::now;
use nix::libc::SIGKILL;
use tokio::sync::{mpsc, oneshot};

use crate::assignment::{Assignment, Direction, Greeting, Holding, Host, Status};
use crate::forker::Forker;
use crate::process;
use crate::report::abandon;
use crate::spool::{self, Entry, Journal};
use crate::wire::Wire;

pub struct Launcher {
    forker: RefCell<Forker>,
    syncs: mpsc::UnboundedSender<oneshot::Sender<Result<(), String>>>,
}

impl Launcher {
    pub fn new(forker: Forker) -> Launcher {
        let (syncs, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<_>>();
        // The markers that are written during one sync share the next.
        actix::spawn(async move {
            let mut waiting = Vec::new();
            while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
                let synced = tokio::task::spawn_blocking(spool::sync_markers).await.map_err(io::Error::from).flatten();
                let synced = synced.map_err(|error| error.to_string());
                waiting.drain(..).for_each(|launch| drop(launch.send(synced.clone())));
            }
        });
        Launcher { forker: RefCell::new(forker), syncs }
    }

    pub async fn launch(&self, assignment: Assignment, holding: Holding) -> anyhow::Result<Wire> {
        let attempt = assignment.launch.attempt;
        let marked = Journal::open(attempt).and_then(|journal| journal.append(&Entry::Holding(holding)));
        marked.context("cannot write the spool")?;
        let listener = UnixListener::bind(spool::socket_path(attempt)).context("cannot write the spool")?;
        let (sender, synced) = oneshot::channel();
        self.syncs.send(sender)?;
        // The supervisor starts up during the sync, and does nothing until it has its assignment.
        let mut wire = Wire::new(tokio::net::UnixStream::connect(spool::socket_path(attempt)).await?);
        self.forker.borrow_mut().fork(&listener).context("cannot start a supervisor")?;
        drop(listener);
        synced.await?.map_err(anyhow::Error::msg).context("cannot sync the spool")?;
        wire.writer.send(&Greeting::Assign(Box::new(assignment))).await.context("cannot start a supervisor")?;
        Ok(wire)
    }
}

/// Relays until the supervisor has gone. Says whether it had released the attempt.
pub async fn follow(wire: Wire, mut directions: mpsc::UnboundedReceiver<Direction>, hear: impl Fn(Status)) -> bool {
    let Wire { mut reader, mut writer } = wire;
    loop {
        tokio::select! {
            status = reader.receive::<Status>() => {
                let Ok(status) = status else { return false };
                let released = status.report.released.is_some();
                hear(status);
                if released {
                    return true;
                }
            }
            // A supervisor that has gone may have left its last status to be read.
            Some(direction) = directions.recv() => drop(writer.send(&direction).await),
        }
    }
}

/// The last report of an attempt that has no supervisor. `known` is what the agent has reported so far.
pub async fn bury(host: &Host, boot: &str, known: Report) -> Report {
    let attempt = known.attempt;
    let recovered = Journal::recover(attempt).unwrap_or_default();
    let mut report = recovered.report.unwrap_or_else(|| known.clone());
    report.started = report.started.or(known.started);
    if report.released.is_none() {
        let holding = recovered.holding.filter(|holding| holding.boot == boot);
        if let Some(holding) = &holding {
            report.node_fault = report.node_fault.or(kill_orphans(host, holding, attempt).await);
        }
        // After a reboot, a journal that shows no start proves nothing.
        if holding.is_none() && report.ended.is_none() {
            report.ended = Some((now(), berth_model::Finish::Lost));
        }
        abandon(&mut report);
        let _ = Journal::open(attempt).and_then(|journal| journal.append(&Entry::Progress(report.clone())));
    }
    Report { steps: recovered.steps.into_values().collect(), ..report }
}

/// Returns the node's fault if some will not die.
async fn kill_orphans(host: &Host, holding: &Holding, attempt: AttemptId) -> Option<String> {
    let name = host.unique_name(attempt);
    let cgroup = holding.cgroups.group(&name);
    // They are not our children, so their end cannot be waited for.
    for round in 0..13 {
        let left = cgroup.processes().unwrap_or_else(|| process::marked(&name));
        if left.is_empty() && cgroup.remove().is_ok() {
            return None;
        }
        left.into_iter().for_each(|pid| process::signal(pid, SIGKILL));
        tokio::time::sleep(Duration::from_millis(5 << round)).await;
    }
    Some(format!("Kill task failed: processes of job {} outlived their supervisor and SIGKILL", attempt.job))
}

/// Kills the jobs of the spool in the working directory, and returns when they are gone.
pub async fn abort_all() -> io::Result<()> {
    let abort = async |attempt| {
        if let Ok(mut wire) = Wire::connect(attempt, &Greeting::Abort).await {
            let _ = wire.reader.receive_bytes().await;
        }
    };
    futures_util::future::join_all(spool::attempts()?.into_iter().map(abort)).await;
    Ok(())
}
