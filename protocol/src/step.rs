//! What `srun` and `salloc` say to the supervisors of a job.
//!
//! A client has one session with each node that it uses, carried by a [`Channel`](crate::step_channel::Channel). The
//! job's first node also places the step and files its end. No controller takes part.

use std::ffi::OsString;
use std::sync::Arc;

use berth_model::{AttemptId, Exit, GpusPer, Job, JobId, Memory, Refusal, Span, Stop, Usage};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The most bytes of input or output in one message.
pub const CHUNK_BYTES: usize = 32 << 10;
/// How many chunks of input a node may have that it has not yet called taken.
pub const INPUT_WINDOW: usize = 8;

/// Where a tunnel is to lead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub job: JobId,
    /// A node with the attempt's number. `None` is the first node of the attempt that runs now.
    pub node: Option<(String, u32)>,
    pub session: Uuid,
    /// How many messages the client has had, if the session is not new.
    pub resume: Option<u64>,
}

/// A route, with the word of the client's agent for who is calling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    pub uid: u32,
    pub route: Route,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    /// Claims an interactive allocation. It ends with this session, unless it is `lasting`. The answer comes when the
    /// allocation is ready for steps.
    Hold {
        lasting: bool,
    },
    Place(Box<Demand>),
    /// Starts the node's tasks.
    Run(Box<Tasks>),
    /// For all tasks that read input; empty at its end. Each is answered by [`FromNode::InputTaken`].
    Input(Bytes),
    Signal(i32),
    Resize(TerminalSize),
    /// A few of the PMI entries that nodes have brought to a barrier. Agents limit what a client sends at once.
    Entries(Arc<Vec<(String, String)>>),
    /// All nodes have reached the barrier, and all their entries have been sent.
    Barrier,
    /// The step's end, for the first node.
    Done(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromNode {
    /// The variables that describe the allocation, as `NAME=value`.
    Held(Vec<Bytes>),
    /// Other steps have what this one needs. `Placed` follows when they are done.
    Busy,
    Placed(Arc<Layout>),
    Refused(Refusal),
    Output {
        rank: u32,
        error: bool,
        bytes: Bytes,
    },
    InputTaken,
    /// Follows all of the task's output.
    Exited {
        rank: u32,
        ending: Ending,
    },
    /// The node's tasks have reached a PMI barrier, with what they have put since the last.
    Barrier(Vec<(String, String)>),
    /// A task has called `MPI_Abort` or failed in the middle of MPI, so the others would wait for ever. With its status.
    Abort(u8),
    /// The first node has given its tasks this signal, and the others are to get it too.
    Signal(i32),
    /// The job is being ended. The line is for the user, if this cuts off a step of the session.
    Stopping {
        why: Stop,
        line: Option<String>,
    },
    /// The answer to `Done`.
    Filed,
}

/// What a step asks of its job. What is not given follows the job's own shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub name: String,
    /// The ids of `srun`'s process and of its group, so that a signal for a script's group can pass it over.
    pub client: (i32, i32),
    pub nodes: Option<(u32, u32)>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    /// A count of 0 hides the job's GPUs.
    pub gpus: Option<(GpusPer, u32)>,
    pub gpu_kind: Option<String>,
    /// Each task sees one GPU, and this many see the same.
    pub tasks_per_gpu: Option<u32>,
    /// Without it, the step shares the job's and takes none from other steps.
    pub memory: Option<Memory>,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    /// `--relative`: how many of the job's first nodes to pass over.
    pub skip_nodes: u32,
    pub cyclic: bool,
    /// It neither waits for other steps nor holds them up.
    pub overlap: bool,
    /// It may have more tasks than CPUs.
    pub overcommit: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub job: Arc<Job>,
    pub attempt: AttemptId,
    pub step: u32,
    pub kill_wait: Span,
    /// The name or address under which the other nodes reach the job's first.
    pub first_host: String,
    pub nodes: Vec<StepNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepNode {
    pub name: String,
    /// In the job.
    pub position: u32,
    pub tasks: Vec<TaskSlot>,
    /// The step's own part of the job's.
    pub memory_mb: Option<u64>,
}

/// CPUs and GPUs are counted from 0 among the job's own on the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskSlot {
    pub rank: u32,
    pub cpus: Vec<u32>,
    /// `None` is all of them.
    pub gpus: Option<Vec<u32>>,
}

/// One node's part of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tasks {
    pub step: u32,
    /// The node's index in the step.
    pub index: u32,
    pub slots: Vec<TaskSlot>,
    pub memory_mb: Option<u64>,
    pub step_tasks: u32,
    /// Variables that describe the step, which override those that describe the job.
    pub variables: Vec<(String, String)>,
    /// `PMI_process_mapping`, if the tasks are served PMI.
    pub pmi: Option<String>,
    pub command: Arc<TaskCommand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskCommand {
    pub arguments: Vec<OsString>,
    /// `NAME=value`.
    pub environment: Vec<Bytes>,
    pub work_dir: String,
    pub umask: u32,
    pub soft_limits: SoftLimits,
    /// Standard input, output and error.
    pub streams: [TaskStream; 3],
    pub append: bool,
    /// `--pty`: task 0 gets a terminal for all three.
    pub terminal: Option<TerminalSize>,
    /// Each task is pinned to its own CPUs.
    pub bind: bool,
    pub prolog: Option<String>,
    pub epilog: Option<String>,
}

/// Those that scripts set with `ulimit` for the sake of their tasks. The others often belong to a login host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SoftLimits {
    pub stack: u64,
    pub core: u64,
    pub files: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskStream {
    Null,
    /// From or to the client.
    Client,
    /// As `Client` for this rank, and `Null` for the others.
    Rank(u32),
    /// A pattern for a file on the node.
    File(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// Of a task, or of all tasks of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    pub usage: Usage,
    pub out_of_memory: bool,
    pub timed_out: bool,
}

impl Layout {
    pub fn task_count(&self) -> u32 {
        self.nodes.iter().map(|node| node.tasks.len() as u32).sum()
    }
}
