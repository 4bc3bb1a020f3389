//! A step from the launch of its tasks to the end of the last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_model::text::printable;
use berth_model::{Exit, Refusal};
use berth_protocol::step::{Ending, FromNode, INPUT_WINDOW, Layout, ToNode};
use itertools::Itertools;
use nix::libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM, SIGWINCH};
use tokio::time::{Instant, sleep_until};

use super::links::{FIRST, Heard, Links};
use super::options::Srun;
use super::signals::{self, Signals};
use super::streams::{Batch, Lines, Sink, Streams};
use super::terminal;

const SECOND_INTERRUPT_WITHIN: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(3);
/// PMI allows an entry about a kilobyte, so a message for each node of the widest step fits the user's quota.
const ENTRIES_PER_MESSAGE: usize = 16;

pub struct Running<'a> {
    srun: &'a Srun,
    layout: &'a Layout,
    links: &'a mut Links,
    /// By link.
    nodes: BTreeMap<usize, Node<'a>>,
    lines: Lines,
    unwritten: Batch,
    barrier: Vec<(String, String)>,
    ending: Ending,
    /// What decides the exit status, where the tasks that were killed in consequence must not.
    cause: Option<Exit>,
    last_interrupt: Option<Instant>,
    /// When the step's time runs out, and when those that ignore a TERM are killed.
    limit_at: Option<Instant>,
    kill_at: Option<Instant>,
    terminated: bool,
    /// A signal has told `srun` itself to end, so it does not wait for ever on a node or on its reader.
    dismissed: bool,
    leave_at: Option<Instant>,
    /// The first node cannot be told of the end.
    pub first_node_lost: bool,
}

struct Node<'a> {
    name: &'a str,
    ranks: BTreeSet<u32>,
    untaken_input: usize,
    at_barrier: bool,
}

impl<'a> Running<'a> {
    /// `node_links` are those of the layout's nodes.
    pub fn new(
        srun: &'a Srun,
        layout: &'a Layout,
        links: &'a mut Links,
        node_links: &[usize],
        limit: Option<Duration>,
    ) -> Running<'a> {
        let nodes = node_links.iter().zip(&layout.nodes).map(|(&link, node)| {
            let ranks = node.tasks.iter().map(|task| task.rank).collect();
            (link, Node { name: &node.name, ranks, untaken_input: 0, at_barrier: false })
        });
        Running {
            srun,
            layout,
            links,
            nodes: nodes.collect(),
            lines: Lines::new(layout.task_count(), srun.label && !srun.terminal, srun.unbuffered || srun.terminal),
            unwritten: Vec::new(),
            barrier: Vec::new(),
            ending: Ending::default(),
            cause: None,
            last_interrupt: None,
            limit_at: limit.map(|limit| Instant::now() + limit),
            kill_at: None,
            terminated: false,
            dismissed: false,
            leave_at: None,
            first_node_lost: false,
        }
    }

    /// `None` if it gave up.
    pub async fn until_done(&mut self, streams: &mut Streams, signals: &mut Signals) -> Option<Ending> {
        let mut writable = true;
        while !self.nodes.is_empty() || !self.unwritten.is_empty() {
            let wants_input = self.nodes.values().all(|node| node.untaken_input < INPUT_WINDOW);
            let at = |time: Option<Instant>| sleep_until(time.unwrap_or_else(Instant::now));
            // While output waits, the nodes are not heard, and so their tasks wait too.
            tokio::select! {
                room = streams.output.reserve(), if !self.unwritten.is_empty() => {
                    let batch = std::mem::take(&mut self.unwritten);
                    match room {
                        Ok(room) => room.send(batch),
                        Err(_) if std::mem::take(&mut writable) => self.broadcast(&ToNode::Signal(SIGPIPE)),
                        Err(_) => self.terminate(),
                    }
                }
                heard = self.links.next(), if self.unwritten.is_empty() => self.hear(heard),
                Some(chunk) = streams.input.recv(), if wants_input => {
                    self.broadcast(&ToNode::Input(chunk.into()));
                    self.nodes.values_mut().for_each(|node| node.untaken_input += 1);
                }
                signal = signals.next() => self.take_signal(signal),
                () = at(self.limit_at), if self.limit_at.is_some() => {
                    (self.limit_at, self.ending.timed_out) = (None, true);
                    self.remark(format!("error: *** STEP {} CANCELLED DUE TO TIME LIMIT ***", self.id()));
                    self.terminate();
                }
                () = at(self.kill_at), if self.kill_at.is_some() => {
                    self.kill_at = None;
                    self.broadcast(&ToNode::Signal(SIGKILL));
                    self.leave_at = self.leave_at.or(self.dismissed.then(|| Instant::now() + LAST_WAIT));
                }
                () = at(self.leave_at), if self.leave_at.is_some() => return None,
            }
        }
        Some(Ending { exit: self.cause.unwrap_or(self.ending.exit), ..self.ending })
    }

    fn id(&self) -> String {
        format!("{}.{}", self.layout.job.id, self.layout.step)
    }

    fn remark(&mut self, text: String) {
        self.write_line(format!("srun: {text}"));
    }

    fn write_line(&mut self, line: String) {
        let end = if self.srun.terminal { "\r\n" } else { "\n" };
        self.unwritten.push((Sink::Remarks, format!("{}{end}", printable(&line)).into()));
    }

    fn broadcast(&self, message: &ToNode) {
        self.nodes.keys().for_each(|&link| self.links.send(link, message.clone()));
    }

    fn kill_within(&mut self, patience: Duration) {
        let at = Instant::now() + patience;
        self.kill_at = Some(self.kill_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// TERM, KillWait, KILL.
    fn terminate(&mut self) {
        self.ask_tasks_to_end();
        self.kill_within(self.layout.kill_wait.duration());
    }

    fn ask_tasks_to_end(&mut self) {
        if !std::mem::replace(&mut self.terminated, true) {
            self.broadcast(&ToNode::Signal(SIGCONT));
            self.broadcast(&ToNode::Signal(SIGTERM));
        }
    }

    /// Ends the step because of one task or node.
    fn abort(&mut self, cause: Exit) {
        if self.cause.is_none() && !self.terminated {
            self.cause = Some(cause);
            self.remark(format!("Terminating StepId={}", self.id()));
            self.kill_within(Duration::ZERO);
        }
    }

    fn take_signal(&mut self, signal: i32) {
        match signal {
            SIGWINCH if self.srun.terminal => self.broadcast(&ToNode::Resize(terminal::size())),
            SIGWINCH => {}
            SIGTERM | SIGHUP => {
                if signal == SIGHUP {
                    self.broadcast(&ToNode::Signal(SIGHUP));
                }
                self.dismissed = true;
                self.terminate();
            }
            SIGINT => self.interrupt(),
            _ => self.broadcast(&ToNode::Signal(signal)),
        }
    }

    fn interrupt(&mut self) {
        let repeated =
            self.last_interrupt.replace(Instant::now()).is_some_and(|last| last.elapsed() < SECOND_INTERRUPT_WITHIN);
        if self.terminated {
            self.remark("forcing job termination".into());
            self.dismissed = true;
            self.kill_within(Duration::ZERO);
        } else if repeated || self.srun.forward_interrupt {
            self.remark(format!("sending Ctrl-C to StepId={}", self.id()));
            self.broadcast(&ToNode::Signal(SIGINT));
            (self.terminated, self.dismissed) = (true, true);
            self.kill_within(self.layout.kill_wait.duration());
        } else {
            let running: usize = self.nodes.values().map(|node| node.ranks.len()).sum();
            self.remark("interrupt (one more within 1 sec to abort)".into());
            self.remark(format!("StepId={}: {running} of {} tasks are running", self.id(), self.layout.task_count()));
        }
    }

    fn hear(&mut self, (link, message): Heard) {
        match message {
            Err(refusal) => {
                self.first_node_lost |= link == FIRST;
                self.lose(link, &refusal);
            }
            Ok(FromNode::Refused(refusal)) => self.lose(link, &refusal),
            Ok(FromNode::Output { rank, error, bytes }) => self.unwritten.push(self.lines.take(rank, error, &bytes)),
            Ok(FromNode::InputTaken) => self.nodes.get_mut(&link).into_iter().for_each(|node| node.untaken_input -= 1),
            Ok(FromNode::Exited { rank, ending }) => self.exited(link, rank, ending),
            Ok(FromNode::Barrier(entries)) => {
                self.barrier.extend(entries);
                self.nodes.get_mut(&link).into_iter().for_each(|node| node.at_barrier = true);
                self.check_barrier();
            }
            Ok(FromNode::Abort(code)) => self.abort(Exit { code, signal: 0 }),
            Ok(FromNode::Signal(signal)) => {
                let others = self.nodes.keys().filter(|&&other| other != FIRST);
                others.for_each(|&other| self.links.send(other, ToNode::Signal(signal)));
            }
            Ok(FromNode::Stopping { line, .. }) => {
                line.into_iter().for_each(|line| self.write_line(line));
                self.ask_tasks_to_end();
                // The nodes kill at KillWait themselves. If the tasks died just before, that would hit their epilogs.
                self.kill_within(self.layout.kill_wait.duration() + LAST_WAIT);
            }
            Ok(FromNode::Held(_) | FromNode::Busy | FromNode::Placed(_) | FromNode::Filed) => {}
        }
    }

    fn check_barrier(&mut self) {
        let waiting = self.nodes.values().filter(|node| node.at_barrier).count();
        if waiting == self.layout.nodes.len() {
            for entries in &std::mem::take(&mut self.barrier).into_iter().chunks(ENTRIES_PER_MESSAGE) {
                self.broadcast(&ToNode::Entries(Arc::new(entries.collect())));
            }
            self.broadcast(&ToNode::Barrier);
            self.nodes.values_mut().for_each(|node| node.at_barrier = false);
        }
    }

    fn exited(&mut self, link: usize, rank: u32, ending: Ending) {
        let Some(node) = self.nodes.get_mut(&link) else { return };
        let name = node.name;
        node.ranks.remove(&rank);
        if node.ranks.is_empty() {
            self.nodes.remove(&link);
        }
        self.unwritten.extend(self.lines.flush(rank));
        let worst = worse(self.ending.exit, ending.exit);
        let out_of_memory = self.ending.out_of_memory || ending.out_of_memory;
        self.ending = Ending { exit: worst, usage: self.ending.usage.and(ending.usage), out_of_memory, ..self.ending };
        if let Some(wait) = self.srun.wait {
            self.kill_within(wait);
        }
        let how = match ending.exit {
            Exit { code: 0, signal: 0 } => return,
            _ if ending.out_of_memory => "Out Of Memory".into(),
            Exit { code, signal: 0 } => format!("Exited with exit code {code}"),
            Exit { signal, .. } => signals::describe(signal),
        };
        self.remark(format!("error: {name}: task {rank}: {how}"));
        if self.srun.kill_on_bad_exit && !self.nodes.is_empty() {
            self.abort(ending.exit);
        }
    }

    fn lose(&mut self, link: usize, refusal: &Refusal) {
        let Some(node) = self.nodes.remove(&link) else { return };
        node.ranks.iter().for_each(|&rank| self.unwritten.extend(self.lines.flush(rank)));
        self.remark(format!("error: {}: lost {} tasks: {}", node.name, node.ranks.len(), refusal.detail));
        let failure = Exit { code: 1, signal: 0 };
        self.ending.exit = worse(self.ending.exit, failure);
        if !self.layout.job.spec.no_kill && !self.srun.job.draft.spec.no_kill {
            self.abort(failure);
        }
    }
}

fn worse(one: Exit, other: Exit) -> Exit {
    std::cmp::max_by_key(one, other, |exit| exit.status())
}
