//! One step's tasks on this node.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use berth_model::text::file_pattern::{self, Place};
use berth_model::{Exit, RefusalCode};
use berth_protocol::step::{Ending, FromNode, INPUT_WINDOW, TaskSlot, TaskStream, Tasks, TerminalSize};
use bytes::Bytes;
use futures_util::future::join_all;
use itertools::Itertools;
use nix::libc::{O_NONBLOCK, SIGKILL};
use nix::unistd::Pid;
use tokio::sync::{Notify, watch};

use super::owner::{self, Child};
use super::pmi::Pmi;
use super::program::{self, Program, Stream};
use super::session::Session;
use super::stdio::End;
use super::{Attempt, step};
use crate::cgroup::Cgroup;
use crate::environment::Environment;
use crate::process;

/// After a task's end, a daemon that it left may go on writing. This is enough to empty the largest pipe.
const LAST_READS: usize = 256;

#[derive(Default)]
pub struct TaskGroup {
    pub pmi: Pmi,
    begun: Cell<bool>,
    /// By rank.
    running: RefCell<BTreeMap<u32, Pid>>,
    /// Tasks that start after it get it too.
    last_signal: Cell<Option<i32>>,
    terminal: RefCell<Option<Rc<End>>>,
    input: RefCell<VecDeque<Bytes>>,
    input_arrived: Notify,
}

struct Task {
    rank: u32,
    child: Child,
    environment: Environment,
    /// Each with whether it is standard error.
    outputs: Vec<(Rc<End>, bool)>,
    pmi: Option<tokio::net::UnixStream>,
}

impl TaskGroup {
    pub fn signal(&self, signal: i32) {
        self.last_signal.set(Some(signal));
        self.running.borrow().values().for_each(|&pid| process::signal_family(pid, signal));
    }

    pub fn resize(&self, size: TerminalSize) {
        self.terminal.borrow().iter().for_each(|terminal| terminal.resize(size));
    }

    /// A client that keeps to the protocol loses nothing here.
    pub fn offer_input(&self, bytes: Bytes) {
        if self.input.borrow().len() < INPUT_WINDOW {
            self.input.borrow_mut().push_back(bytes);
            self.input_arrived.notify_one();
        }
    }

    async fn next_input(&self) -> Bytes {
        loop {
            if let Some(bytes) = self.input.borrow_mut().pop_front() {
                return bytes;
            }
            self.input_arrived.notified().await;
        }
    }
}

pub async fn run(attempt: Rc<Attempt>, session: Rc<Session>, work: Tasks) {
    let group = &session.tasks;
    if group.begun.replace(true) {
        return;
    }
    if let Err(refusal) = step::admitted(&attempt).await {
        return session.say(FromNode::Refused(refusal)).await;
    }
    truncate_files(&attempt, &work).await;
    let own = work.memory_mb.map(|megabytes| attempt.cgroup.create_for_step(work.step, megabytes)).transpose();
    let ran = match &own {
        Ok(own) => run_in(own.as_ref().unwrap_or(&attempt.cgroup), &attempt, &session, &work)
            .await
            .map_err(|error| error.to_string()),
        Err(error) => Err(format!("{error:#}")),
    };
    own.iter().flatten().for_each(Cgroup::remove_for_step);
    if let Err(error) = ran {
        group.signal(SIGKILL);
        group.running.take();
        let detail = format!("cannot start a task on {}: {error}", attempt.assignment.site.host.node_name);
        session.say(FromNode::Refused(RefusalCode::LimitReached.because(detail))).await;
    }
    group.terminal.take();
}

async fn run_in(cgroup: &Cgroup, attempt: &Attempt, session: &Session, work: &Tasks) -> io::Result<()> {
    let (group, earlier_kills) = (&session.tasks, cgroup.memory_kills());
    let mut inputs = Vec::new();
    let started =
        (0..).zip(&work.slots).map(|(local, slot)| start(attempt, cgroup, group, work, local, slot, &mut inputs));
    let tasks: Vec<Task> = started.try_collect()?;
    if let Some(signal) = group.last_signal.get() {
        group.signal(signal);
    }
    // In the job's group the victim may be anyone's, so the task must have died of a KILL that was not its step's.
    let ran_out = |exit: Exit| {
        let struck = i32::from(exit.status()) == 128 + SIGKILL && group.last_signal.get() != Some(SIGKILL);
        exit != Exit::default() && (struck || work.memory_mb.is_some()) && cgroup.memory_kills() > earlier_kills
    };
    let follow = tasks.into_iter().map(|task| follow(attempt, session, work, task, ran_out));
    tokio::select! {
        _ = join_all(follow) => {}
        () = feed(session, inputs) => {}
    }
    Ok(())
}

fn path(attempt: &Attempt, work: &Tasks, pattern: &str, rank: u32) -> PathBuf {
    let node_name = Some(attempt.assignment.site.host.node_name.as_str());
    let place = Place { node_name, node_index: work.index, step: Some(work.step), task: rank };
    Path::new(&work.command.work_dir).join(file_pattern::expand(pattern, &attempt.assignment.launch.job, place))
}

/// Tasks may share a file, so none of them can truncate it.
async fn truncate_files(attempt: &Attempt, work: &Tasks) {
    let patterns = work.command.streams[1..].iter().filter_map(|stream| match stream {
        TaskStream::File(pattern) if !work.command.append => Some(pattern),
        _ => None,
    });
    let paths = patterns.cartesian_product(&work.slots).map(|(pattern, slot)| path(attempt, work, pattern, slot.rank));
    let paths = paths.unique().collect_vec();
    if !paths.is_empty() {
        let truncate = |path| drop(File::options().write(true).truncate(true).custom_flags(O_NONBLOCK).open(path));
        let truncate_all = || {
            paths.iter().filter(|path| path.is_file()).for_each(truncate);
            Ok(())
        };
        owner::as_owner(attempt, truncate_all).await;
    }
}

fn start(
    attempt: &Attempt,
    cgroup: &Cgroup,
    group: &TaskGroup,
    work: &Tasks,
    local: u32,
    slot: &TaskSlot,
    inputs: &mut Vec<Rc<End>>,
) -> io::Result<Task> {
    let (assignment, command) = (&attempt.assignment, &work.command);
    let owner = assignment.launch.job.owner.uid;
    let mut outputs = Vec::new();
    let mut streams = [Stream::Null, Stream::Null, Stream::Null];
    let terminal = command.terminal.filter(|_| slot.rank == 0);
    if let Some(size) = terminal {
        let (ours, theirs) = End::terminal(size, owner)?;
        let ours = Rc::new(ours);
        inputs.push(ours.clone());
        outputs.push((ours.clone(), false));
        group.terminal.replace(Some(ours));
        streams = [Stream::Open(theirs.try_clone()?), Stream::Open(theirs.try_clone()?), Stream::Open(theirs)];
    }
    for (number, wanted) in command.streams.iter().enumerate().filter(|_| command.terminal.is_none()) {
        streams[number] = match wanted {
            TaskStream::File(pattern) => Stream::File { path: path(attempt, work, pattern, slot.rank), append: true },
            TaskStream::Rank(rank) if *rank != slot.rank => Stream::Null,
            TaskStream::Null => Stream::Null,
            TaskStream::Client | TaskStream::Rank(_) => {
                let (ours, theirs) = End::pipe(number == 0, owner)?;
                if number == 0 {
                    inputs.push(Rc::new(ours))
                } else {
                    outputs.push((Rc::new(ours), number == 2))
                }
                Stream::Open(theirs)
            }
        };
    }
    let (pmi, their_pmi) = work.pmi.as_ref().map(|_| UnixStream::pair()).transpose()?.unzip();
    let pmi = pmi.map(|ours| ours.set_nonblocking(true).and_then(|()| ours.try_into())).transpose()?;

    let environment = environment(attempt, work, local, slot);
    let own_cpus = slot.cpus.iter().filter_map(|&index| assignment.cpus.get(index as usize).copied());
    let program = Program {
        command: command.arguments.clone(),
        environment: environment.clone(),
        login_environment: false,
        work_dir: command.work_dir.clone().into(),
        umask: command.umask,
        soft_limits: Some(command.soft_limits),
        streams,
        terminal: terminal.is_some(),
        pmi: their_pmi.map(Into::into),
        cpus: if command.bind { own_cpus.collect() } else { assignment.cpus.clone() },
        task_prologs: attempt.config().task_prolog.iter().chain(&command.prolog).cloned().collect(),
    };
    let child = program.start(attempt, cgroup)?;
    group.running.borrow_mut().insert(slot.rank, child.pid);
    Ok(Task { rank: slot.rank, child, environment, outputs, pmi })
}

fn environment(attempt: &Attempt, work: &Tasks, local: u32, slot: &TaskSlot) -> Environment {
    let mut environment = Environment::parse(&work.command.environment);
    environment.describe_job(&attempt.assignment);
    let shown = |gpu| slot.gpus.as_ref().is_none_or(|own| own.contains(&gpu));
    environment.show_gpus(&attempt.assignment, attempt.cgroup.confines_devices(), shown);
    work.variables.iter().for_each(|(name, value)| environment.set(name, value));
    environment.set("SLURM_PROCID", slot.rank);
    environment.set("SLURM_LOCALID", local);
    environment.set("SLURM_NODEID", work.index);
    environment.set("SLURM_GTIDS", work.slots.iter().map(|slot| slot.rank).join(","));
    if work.pmi.is_some() {
        environment.set("PMI_RANK", slot.rank);
        environment.set("PMI_SIZE", work.step_tasks);
    }
    environment
}

/// Never returns. A task that does not read holds up the input of the others once its pipe is full.
async fn feed(session: &Session, mut inputs: Vec<Rc<End>>) {
    loop {
        let bytes = session.tasks.next_input().await;
        let written = join_all(inputs.iter().map(|input| input.write(&bytes))).await;
        let mut open = written.iter().map(|written| written.is_ok() && !bytes.is_empty());
        inputs.retain(|_| open.next() == Some(true));
        session.say(FromNode::InputTaken).await;
    }
}

async fn follow(attempt: &Attempt, session: &Session, work: &Tasks, task: Task, ran_out: impl Fn(Exit) -> bool) {
    let Task { rank, child: Child { pid, ended }, environment, outputs, pmi } = task;
    let exited = watch::Sender::new(false);
    let has_exited = async || drop(exited.subscribe().wait_for(|&exited| exited).await);
    let wait = async {
        let _owed = attempt.task_epilogs.subscribe();
        let ended = ended.await;
        let out_of_memory = ran_out(ended.exit);
        session.tasks.running.borrow_mut().remove(&rank);
        process::signal_group(pid, SIGKILL);
        exited.send_replace(true);
        for epilog in work.command.epilog.iter().chain(&attempt.config().task_epilog) {
            program::run_task_epilog(attempt, epilog, &environment, &work.command.work_dir).await;
        }
        (ended, out_of_memory)
    };
    let forward = outputs.iter().map(async |(output, error)| {
        let say = |bytes| session.say(FromNode::Output { rank, error: *error, bytes });
        while let Some(bytes) = tokio::select! { biased; () = has_exited() => None, bytes = output.read() => bytes } {
            say(bytes).await;
        }
        for bytes in std::iter::from_fn(|| output.read_now()).take(LAST_READS) {
            say(bytes).await;
        }
    });
    let serve = async {
        let Some(socket) = pmi else { return false };
        let name = attempt.assignment.launch.attempt;
        session.tasks.pmi.serve(session, work, name, rank, socket, has_exited()).await
    };
    let ((ended, out_of_memory), _, left_mpi_early) = tokio::join!(wait, join_all(forward), serve);
    // The task has said this on its standard error, but a file for that may be the very thing that failed.
    let reaches_client = outputs.iter().any(|(_, error)| *error || work.command.terminal.is_some());
    if let Some(failure) = ended.failure.filter(|_| !reaches_client) {
        let bytes = format!("{}: error: {failure}\n", attempt.speaker()).into();
        session.say(FromNode::Output { rank, error: true, bytes }).await;
    }
    let ending = Ending { exit: ended.exit, usage: ended.usage, out_of_memory, timed_out: false };
    if left_mpi_early && ending.exit.status() != 0 {
        session.say(FromNode::Abort(ending.exit.status())).await;
    }
    session.say(FromNode::Exited { rank, ending }).await;
}
