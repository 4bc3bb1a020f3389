//! The agent's side of one supervisor: starting it, following it, and cleaning up if it dies.

use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use berth_model::{AttemptId, Finish, Report, Span};
use berth_protocol::now;
use tokio::sync::{mpsc, oneshot};

use crate::assignment::{Assignment, Direction, Greeting, Holding, Host, Status};
use crate::forker::{Forker, Handover};
use crate::report::abandon;
use crate::spares::Spares;
use crate::spool::{self, Entry, Journal};
use crate::wire::{self, Wire};
use crate::{process, sweep};

/// How long a supervisor whose job has ended is kept for the same user's next. In a run of short jobs, making and
/// unmaking its process would otherwise be the largest cost.
const SPARE_FOR: Duration = Duration::from_secs(1);
/// In place of `UnkillableStepTimeout`, which an agent that has just started does not know yet.
const ORPHAN_PATIENCE: Span = Span::seconds(40);

/// By their last job's owner.
type IdleSupervisors = Rc<Spares<u32, Handover>>;

pub struct Supervisor {
    wire: Wire,
    /// If it may serve again: where it goes then, its job's owner, and the way to it.
    reuse: Option<(IdleSupervisors, u32, Handover)>,
}

pub struct Launcher {
    spares: IdleSupervisors,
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
        Launcher { spares: Spares::new(SPARE_FOR), forker: RefCell::new(forker), syncs }
    }

    pub async fn launch(&self, assignment: Assignment, holding: Holding) -> anyhow::Result<Supervisor> {
        let (attempt, uid) = (assignment.launch.attempt, holding.uid);
        // A hook may leave children behind, and a client's session may linger.
        let plain = !assignment.site.config.has_hooks() && assignment.payload.is_some();
        let marked = Journal::open(attempt).and_then(|journal| journal.append(&Entry::Holding(holding)));
        marked.context("cannot write the spool")?;
        let listener = UnixListener::bind(spool::socket_path(attempt)).context("cannot write the spool")?;
        let (sender, synced) = oneshot::channel();
        self.syncs.send(sender)?;
        // The supervisor starts up during the sync, and does nothing until it has its assignment.
        let mut wire = Wire::new(tokio::net::UnixStream::connect(spool::socket_path(attempt)).await?);
        let handover = self.hand_over(listener, plain.then_some(uid)).context("cannot start a supervisor")?;
        synced.await?.map_err(anyhow::Error::msg).context("cannot sync the spool")?;
        wire.writer.send(&Greeting::Assign(Box::new(assignment))).await.context("cannot start a supervisor")?;
        Ok(Supervisor { wire, reuse: plain.then(|| (self.spares.clone(), uid, handover)) })
    }

    /// To a spare supervisor of this user, or else to a new one.
    fn hand_over(&self, listener: UnixListener, user: Option<u32>) -> io::Result<Handover> {
        let spare = user.and_then(|user| self.spares.take(&user));
        if let Some(spare) = spare.filter(|spare| spare.send(&listener).is_ok()) {
            return Ok(spare);
        }
        let fresh = self.forker.borrow_mut().fork()?;
        fresh.send(listener).map(|()| fresh)
    }
}

impl Supervisor {
    /// `None` if it is gone.
    pub async fn adopt(attempt: AttemptId) -> Option<Supervisor> {
        loop {
            match Wire::connect(attempt, &Greeting::Adopt).await {
                Ok(wire) => return Some(Supervisor { wire, reuse: None }),
                Err(error) if wire::nobody_listens(&error) => return None,
                Err(error) => tracing::warn!(%attempt, %error, "cannot reach a supervisor"),
            }
            tokio::time::sleep(wire::RETRY_PAUSE).await;
        }
    }

    /// Relays until the connection ends. Says whether the supervisor had released the attempt.
    pub async fn follow(self, directions: &mut mpsc::UnboundedReceiver<Direction>, hear: impl Fn(Status)) -> bool {
        let Supervisor { wire: Wire { mut reader, mut writer }, mut reuse } = self;
        let mut released = false;
        while !released {
            tokio::select! {
                status = reader.receive::<Status>() => {
                    let Ok(status) = status else { return false };
                    released = status.report.released.is_some();
                    reuse = reuse.filter(|_| is_uneventful(&status.report));
                    hear(status);
                }
                // A supervisor that has gone may have left its last status to be read.
                Some(direction) = directions.recv() => drop(writer.send(&direction).await),
            }
        }
        if let Some((spares, uid, handover)) = reuse {
            spares.keep(uid, handover);
        }
        true
    }
}

fn is_uneventful(report: &Report) -> bool {
    report.steps.is_empty()
        && report.node_fault.is_none()
        && matches!(report.ended, None | Some((_, Finish::Ran { .. })))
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
            report.ended = Some((now(), Finish::Lost));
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
    sweep::clear(attempt.job, ORPHAN_PATIENCE, &cgroup, process::orphans(&name, cgroup.processes().is_some()))
        .await
        .err()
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
