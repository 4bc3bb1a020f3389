//! The book of a job's steps, which its first node keeps.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use berth_model::text::hostlist;
use berth_model::{Exit, JobState, Launch, MAX_TEXT_BYTES, Refusal, RefusalCode, Step, StepEnd, Totals};
use berth_protocol::now;
use berth_protocol::step::{Demand, Ending, FromNode, Layout, StepNode};
use nix::libc::SIGKILL;
use nix::unistd::Pid;
use tokio::sync::Notify;

use super::placement::{Allocation, Misfit};
use super::session::Session;
use super::{Attempt, Stage};
use crate::tunnel;

/// Slurm's default for `MaxStepCount`.
const MAX_STEPS: u32 = 40_000;

pub struct Steps {
    allocation: RefCell<Allocation>,
    next_number: Cell<u32>,
    running: RefCell<BTreeMap<u32, Running>>,
    freed: Notify,
}

struct Running {
    record: Step,
    /// What it has taken from the allocation.
    booked: Vec<StepNode>,
    session: Rc<Session>,
    client: (i32, i32),
}

impl Steps {
    pub fn new(launch: &Launch) -> Steps {
        Steps {
            allocation: RefCell::new(Allocation::new(&launch.job.spec.shape, &launch.peers)),
            next_number: Cell::new(0),
            running: RefCell::default(),
            freed: Notify::new(),
        }
    }

    /// Signals one step or all. Their clients pass the signal on to the other nodes.
    pub fn signal(&self, only: Option<u32>, signal: i32) {
        for (_, step) in self.running.borrow().iter().filter(|(number, _)| only.is_none_or(|only| only == **number)) {
            step.session.tasks.signal(signal);
            step.session.mention(FromNode::Signal(signal));
        }
    }

    /// Whether this process of that group is the `srun` of a step that is running.
    pub fn has_client(&self, pid: Pid, group: Pid) -> bool {
        self.running.borrow().values().any(|step| step.client == (pid.as_raw(), group.as_raw()))
    }

    /// Files the end of the session's step, if it has one. Without an `ending`, the step was cut off.
    pub fn end(&self, attempt: &Attempt, session: &Session, ending: Option<Ending>) {
        let step = session.step.get().and_then(|number| self.running.borrow_mut().remove(&number));
        let Some(Running { mut record, booked, .. }) = step else { return };
        self.allocation.borrow_mut().mark(&booked, false);
        self.freed.notify_waiters();
        let killed = Ending { exit: Exit { code: 0, signal: SIGKILL as u8 }, ..Ending::default() };
        let Ending { exit, usage, out_of_memory, timed_out } = ending.unwrap_or(killed);
        let state = match exit {
            _ if out_of_memory => JobState::OutOfMemory,
            _ if timed_out => JobState::Timeout,
            _ if attempt.orders.borrow().stop.is_some() => JobState::Cancelled,
            Exit { code: 0, signal: 0 } => JobState::Completed,
            Exit { signal: 0, .. } => JobState::Failed,
            _ => JobState::Cancelled,
        };
        record.end = Some(StepEnd { at: now(), state, exit, usage });
        attempt.progress.record_unhurried(|report| report.steps.push(record));
    }

    pub async fn all_ended(&self) {
        while !self.running.borrow().is_empty() {
            self.freed.notified().await;
        }
    }

    pub fn cancel_all(&self, attempt: &Attempt) {
        let sessions: Vec<_> = self.running.borrow().values().map(|step| step.session.clone()).collect();
        sessions.iter().for_each(|session| self.end(attempt, session, None));
    }

    fn check_limits(&self, demand: &Demand) -> Result<(), Refusal> {
        Err(RefusalCode::LimitReached.because(if self.next_number.get() >= MAX_STEPS {
            format!("a job may have {MAX_STEPS} steps; use a job array")
        } else if demand.name.len() > MAX_TEXT_BYTES {
            format!("the step's name is longer than the limit of {MAX_TEXT_BYTES} bytes")
        } else {
            return Ok(());
        }))
    }

    fn open(&self, attempt: &Attempt, session: &Rc<Session>, demand: &Demand, nodes: Vec<StepNode>) -> Layout {
        let launch = &attempt.assignment.launch;
        let step = self.next_number.replace(self.next_number.get() + 1);
        let booked = if demand.overlap { Vec::new() } else { nodes.clone() };
        self.allocation.borrow_mut().mark(&booked, true);
        let whole = Totals::of(nodes.iter().map(|node| launch.peers[node.position as usize].share.resources));
        let cpus = nodes.iter().flat_map(|node| &node.tasks).map(|task| task.cpus.len() as u64).sum::<u64>();
        let memory_mb = nodes.iter().map(|node| node.memory_mb).sum::<Option<u64>>().unwrap_or(whole.memory_mb);
        let kill_wait = attempt.config().kill_wait;
        let (host, _port) = launch.peers[0].address.rsplit_once(':').unwrap_or_default();
        let first_host = host.trim_matches(['[', ']']).into();
        let layout = Layout { job: launch.job.clone(), attempt: launch.attempt, step, kill_wait, first_host, nodes };
        let record = Step {
            attempt: launch.attempt,
            number: step,
            name: demand.name.clone(),
            nodes: hostlist::compress(layout.nodes.iter().map(|node| &node.name)),
            tasks: layout.task_count(),
            totals: Totals { cpus: cpus.min(whole.cpus), memory_mb, ..whole },
            started: now(),
            end: None,
        };
        attempt.progress.record_unhurried(|report| report.steps.push(record.clone()));
        session.step.set(Some(step));
        self.running
            .borrow_mut()
            .insert(step, Running { record, booked, session: session.clone(), client: demand.client });
        layout
    }
}

/// Returns when processes may start on the node, or never will.
pub async fn admitted(attempt: &Attempt) -> Result<(), Refusal> {
    attempt.advance(Stage::Awaited);
    let open = attempt.told(|orders| match orders.stage {
        _ if orders.stop.is_some() => Some(false),
        Stage::Preparing | Stage::Awaited => None,
        stage => Some(stage == Stage::Open),
    });
    if open.await { Ok(()) } else { Err(tunnel::ended(attempt.assignment.launch.job.id)) }
}

/// Waits for other steps to make room if it must.
pub async fn place(attempt: Rc<Attempt>, session: Rc<Session>, demand: Box<Demand>) {
    let steps = &attempt.steps;
    let mut waited = false;
    let answer = loop {
        if let Err(refusal) = admitted(&attempt).await.and_then(|()| steps.check_limits(&demand)) {
            break FromNode::Refused(refusal);
        }
        if session.client.is_closed() {
            return;
        }
        let placed = steps.allocation.borrow().place(&demand);
        match placed {
            Ok(nodes) => break FromNode::Placed(Arc::new(steps.open(&attempt, &session, &demand, nodes))),
            Err(Misfit::Never(refusal)) => break FromNode::Refused(refusal),
            Err(Misfit::Busy) if !std::mem::replace(&mut waited, true) => session.say(FromNode::Busy).await,
            Err(Misfit::Busy) => steps.freed.notified().await,
        }
    };
    session.say(answer).await;
}
