//! The process that sees one attempt through on one node. It needs no agent to run the job, end it on time and record
//! how it ended.

mod batch;
mod children;
mod control;
mod life;
mod owner;
mod placement;
mod pmi;
mod program;
mod progress;
mod session;
mod shaping;
mod stdio;
mod step;
mod tasks;

use std::cell::Cell;
use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::Duration;

use berth_model::{AgentConfig, Limits, Span, Stop, Time};
use futures_util::future::join;
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, timeout};

use self::children::Children;
use self::progress::Progress;
use self::session::Sessions;
use self::step::Steps;
use crate::assignment::{Assignment, Gate, Greeting};
use crate::cgroup::Cgroup;
use crate::process;
use crate::wire::Wire;

/// How long a supervisor that is done waits for the last words of its agent and its clients.
const LINGER: Duration = Duration::from_secs(2);

struct Attempt {
    assignment: Assignment,
    progress: Progress,
    orders: watch::Sender<Orders>,
    abort: Notify,
    children: Children,
    cgroup: Cgroup,
    sessions: Sessions,
    steps: Steps,
    /// While the script runs.
    script: Cell<Option<Pid>>,
    /// Each task holds a receiver until its task epilogs have run.
    task_epilogs: watch::Sender<()>,
    /// Held while all processes are being killed, which a task epilog has to sit out.
    killing: Mutex<()>,
}

/// What the attempt has been told so far, and how far it has got.
#[derive(Clone, Copy)]
struct Orders {
    stop: Option<Stop>,
    withdrawn: bool,
    passed: Option<(Gate, Time)>,
    time_limit: Span,
    cutoff: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Preparing,
    /// A step has come, and waits for [`Gate::Tasks`].
    Awaited,
    Open,
    /// No more processes may start.
    Closed,
}

/// Sees one attempt through for each listener.
pub fn run(listeners: impl Iterator<Item = UnixListener>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for listener in listeners {
        LocalSet::new().block_on(&runtime, supervise(listener))?;
    }
    Ok(())
}

async fn supervise(listener: UnixListener) -> anyhow::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut agent = Wire::new(listener.accept().await?.0);
    // If the agent died before it gave the assignment, its successor finds an attempt that never started.
    let Greeting::Assign(assignment) = agent.reader.receive().await? else { return Ok(()) };
    // Only now, because the waiting above has used up a TERM that came between two attempts.
    let mut terminated = signal(SignalKind::terminate())?;
    let attempt = Rc::new(Attempt::new(*assignment)?);

    let reaper = attempt.clone();
    spawn_local(async move {
        while child_ended.recv().await.is_some() {
            reaper.children.reap();
        }
    });
    spawn_local(control::obey(attempt.clone(), agent));
    spawn_local(control::accept(attempt.clone(), listener));
    tokio::select! {
        () = life::live(&attempt) => {}
        () = attempt.abort.notified() => life::abort(&attempt).await,
        _ = terminated.recv() => life::abort(&attempt).await,
    }
    let _ = timeout(LINGER, join(attempt.progress.delivered(), attempt.sessions.all_closed())).await;
    Ok(())
}

impl Attempt {
    fn new(assignment: Assignment) -> anyhow::Result<Attempt> {
        let (launch, site) = (&assignment.launch, &assignment.site);
        let mut orders = Orders {
            stop: None,
            withdrawn: false,
            passed: None,
            time_limit: Span::ZERO,
            cutoff: Instant::now(),
            stage: Stage::Preparing,
        };
        orders.limit(launch.limits);
        Ok(Attempt {
            progress: Progress::open(launch.attempt, assignment.launched)?,
            orders: watch::Sender::new(orders),
            abort: Notify::new(),
            children: Children::default(),
            cgroup: site.hierarchies(launch).group(&site.host.unique_name(launch.attempt)),
            sessions: Sessions::default(),
            steps: Steps::new(launch),
            script: Cell::new(None),
            task_epilogs: watch::Sender::new(()),
            killing: Mutex::new(()),
            assignment,
        })
    }

    fn config(&self) -> &AgentConfig {
        &self.assignment.site.config
    }

    /// The name under which Slurm writes into a job's output, which tools search for.
    fn speaker(&self) -> String {
        format!("slurmstepd-{}", self.assignment.site.host.node_name)
    }

    /// Waits until the orders yield something.
    async fn told<T>(&self, pick: impl Fn(&Orders) -> Option<T>) -> T {
        let mut orders = self.orders.subscribe();
        loop {
            if let Some(picked) = pick(&orders.borrow_and_update()) {
                return picked;
            }
            let _ = orders.changed().await;
        }
    }

    /// Returns when the agent lets the attempt go on, with the time that it reported for that.
    async fn pass(&self, gate: Gate) -> Time {
        if self.config().epilog.is_empty() {
            return berth_protocol::now();
        }
        self.progress.wait_at(Some(gate));
        let time = self.told(|orders| orders.passed_at(gate)).await;
        self.progress.wait_at(None);
        time
    }

    fn advance(&self, stage: Stage) {
        self.orders.send_if_modified(|orders| {
            let later = stage > orders.stage;
            orders.stage = if later { stage } else { orders.stage };
            later
        });
    }

    /// The first cause stands.
    fn stop(&self, why: Stop) {
        self.orders.send_modify(|orders| orders.stop = orders.stop.or(Some(why)));
    }

    fn signal_all(&self, signals: &[i32]) {
        for pid in self.cgroup.processes().unwrap_or_else(process::descendants) {
            signals.iter().for_each(|&signal| process::signal(pid, signal));
        }
    }
}

impl Orders {
    fn passed_at(&self, gate: Gate) -> Option<Time> {
        self.passed.filter(|(passed, _)| *passed == gate).map(|(_, time)| time)
    }

    fn limit(&mut self, limits: Limits) {
        self.time_limit = limits.time_limit;
        self.cutoff = Instant::now() + limits.cutoff_in.duration();
    }
}
