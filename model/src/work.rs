//! What the leader and an agent tell each other about work.
//!
//! Both sides state where things stand, not what changed, so any message may be repeated or lost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{AgentInfo, AttemptId, Exit, Job, NodeDef, Outcome, Share, Span, Step, Time, Usage};

/// A compute agent's first words on every connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// The node's name, and what the agent found on its host.
    pub detected: NodeDef,
    pub info: AgentInfo,
    /// Every attempt in the spool.
    pub reports: Vec<Report>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Start the attempt, unless the spool already has it. The controller sends the payload along to the first node.
    Launch(Box<Launch>),
    /// End the attempt (TERM, KillWait, KILL), then run the epilog if the prolog was started. For an attempt that the
    /// spool does not have, report it released at once.
    Terminate {
        attempt: AttemptId,
        why: Stop,
    },
    Signal {
        attempt: AttemptId,
        signal: i32,
        target: SignalTarget,
    },
    /// The attempt's limits have changed.
    Limit {
        attempt: AttemptId,
        limits: Limits,
    },
    /// The release is committed, so the attempt may leave the spool.
    Forget(AttemptId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    /// The job's record, without its `run`.
    pub job: Arc<Job>,
    pub partition: String,
    pub reservation: Option<String>,
    pub limits: Limits,
    /// This node's position in the allocation. Position 0 runs the script.
    pub position: u32,
    pub share: Share,
    /// The whole allocation: a compressed host list, and Slurm's `4(x2),3` counts.
    pub node_list: String,
    pub node_count: u32,
    pub cpus_per_node: String,
    pub tasks_per_node: String,
    /// All nodes of the allocation, for position 0 alone, which places steps.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub address: String,
    pub share: Share,
}

/// Durations, because the node's clock may differ from the leader's. Whichever runs out first ends the job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// Counted from the script's start.
    pub time_limit: Span,
    /// Counted from this order's arrival: the reservation's end.
    pub cutoff_in: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// The job has ended elsewhere, or its interactive client is done.
    Finished,
    Cancelled,
    TimeLimit,
    Requeued,
    NodeFailure,
    Preempted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SignalTarget {
    /// `scancel`'s default.
    Steps,
    /// `--batch`: the batch shell alone.
    Batch,
    /// `--full`: the batch shell, its children and all steps.
    Full,
    Step(u32),
}

/// All that has happened to an attempt on one node. Times are by the agent's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: AttemptId,
    /// The agent's clock when it sent this, so that the leader can translate the other times.
    pub sent: Time,
    pub launched: Time,
    pub prolog_started: Option<Time>,
    /// The prolog has passed; on the first node, the script has started too, or the interactive allocation is ready.
    pub started: Option<Time>,
    pub ended: Option<(Time, Finish)>,
    pub usage: Usage,
    pub epilog_started: Option<Time>,
    /// Nothing of the attempt is left on the node. Its resources are free.
    pub released: Option<Time>,
    /// Why the node must drain: a failed prolog or epilog with its last line, or a process that will not die.
    pub node_fault: Option<String>,
    /// Steps that began or ended since the last report on this connection.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finish {
    /// The script ended, or could not be started for a cause of the job's own. After a [`Order::Terminate`], the
    /// leader keeps the outcome that it had decided, and takes only the exit status from here.
    Ran { outcome: Outcome, exit: Exit, detail: Option<String> },
    /// The script never started, through no fault of the job's. It returns to the queue without using up a requeue.
    NotStarted,
    /// The supervisor or the host died, and the outcome is unknown.
    Lost,
}

impl Report {
    pub fn new(attempt: AttemptId, launched: Time) -> Report {
        Report {
            attempt,
            sent: launched,
            launched,
            prolog_started: None,
            started: None,
            ended: None,
            usage: Usage::default(),
            epilog_started: None,
            released: None,
            node_fault: None,
            steps: Vec::new(),
        }
    }
}
