//! What a submission asks for.

use std::cell::Cell;

use bitflags::bitflags;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use thin_vec::ThinVec;

use crate::{GpuGroup, JobRef, License, Span, TaskSet, Time, TimeSpec};

/// The longest name, comment or path of a job or a step.
pub const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub spec: JobSpec,
    pub payload: Payload,
    pub array: Option<ArraySpec>,
    pub dependency: Dependency,
    pub begin: Option<TimeSpec>,
    pub deadline: Option<TimeSpec>,
    pub hold: bool,
}

/// The part of a submission that scheduling and listings need. The tasks of an array share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    /// For `salloc` and a stand-alone `srun`: there is no script, and the allocation lasts while its client does.
    pub interactive: bool,
    /// Admission fills in the default.
    pub partitions: Vec<String>,
    /// Admission fills in the default.
    pub account: Option<String>,
    pub qos: Option<String>,
    pub shape: Shape,
    /// `None` takes the partition's default. [`Span::UNLIMITED`] is an explicit "no limit".
    pub time_limit: Option<Span>,
    pub time_min: Option<Span>,
    pub reservations: Vec<String>,
    pub any_reservation: bool,
    pub nice: i32,
    /// `--priority`, for operators.
    pub priority: Option<u32>,
    /// `None` takes `JobRequeue`.
    pub requeue: Option<bool>,
    /// `--no-kill`: the job outlives the loss of a node other than its first.
    pub no_kill: bool,
    pub kill_on_invalid_dependency: Option<bool>,
    pub warning: Option<WarningSignal>,
    pub mail_events: MailEvents,
    pub mail_user: Option<String>,
    pub comment: Option<String>,
    pub wckey: Option<String>,
    /// The script's path, if it came from a file.
    pub command: Option<String>,
    pub work_dir: String,
    pub submit_host: String,
    /// File name patterns, unexpanded.
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// `--open-mode`; `None` truncates, but appends after a requeue.
    pub append: Option<bool>,
}

/// The resources that a job asks for. What is `None` was not given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// The least and the most.
    pub nodes: Option<(u32, u32)>,
    pub tasks: Option<u32>,
    /// Exact on its own, and a ceiling beside `tasks`.
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    /// `--mincpus`.
    pub min_cpus_per_node: Option<u32>,
    /// `--ntasks-per-socket`.
    pub tasks_per_socket: Option<u32>,
    /// `--hint=nomultithread`, `--threads-per-core=1` or `--ntasks-per-core=1`: each CPU is a whole core.
    pub whole_cores: bool,
    pub memory: Option<Memory>,
    /// `--tmp`.
    pub tmp_disk_mb: Option<u64>,
    pub gpus: Option<(GpusPer, GpuGroup)>,
    pub exclusive: bool,
    pub constraint: Option<Box<Constraint>>,
    /// Node names, expanded. These lists are mostly empty, and a leader may hold a million of each.
    pub required_nodes: ThinVec<String>,
    pub excluded_nodes: ThinVec<String>,
    pub licenses: ThinVec<License>,
}

/// Megabytes. `PerNode(0)` is all of each node's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    PerNode(u64),
    PerCpu(u64),
    PerGpu(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GpusPer {
    Job,
    Node,
    Task,
}

/// An expression over node features.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Constraint {
    Feature(String),
    /// `a&b`
    All(#[serde(deserialize_with = "bounded_parts")] Vec<Constraint>),
    /// `a|b`
    Any(#[serde(deserialize_with = "bounded_parts")] Vec<Constraint>),
}

/// `--signal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarningSignal {
    pub signal: i32,
    pub before_end: Span,
    /// `B:`: to the batch shell alone, and not to steps.
    pub batch_only: bool,
    /// `R:`: the job may use nodes of a reservation that has MaxStartDelay.
    pub yields_to_reservation: bool,
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct MailEvents: u16 {
        const BEGIN = 1;
        const END = 1 << 1;
        const FAIL = 1 << 2;
        const REQUEUE = 1 << 3;
        const INVALID_DEPEND = 1 << 4;
        const TIME_LIMIT = 1 << 5;
        const TIME_LIMIT_90 = 1 << 6;
        const TIME_LIMIT_80 = 1 << 7;
        const TIME_LIMIT_50 = 1 << 8;
        const ARRAY_TASKS = 1 << 9;
    }
}

/// The part of a submission that only the launch needs. It is stored once, and never held in the leader's memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    pub script: Bytes,
    pub arguments: Vec<Bytes>,
    /// `NAME=value`, already filtered by `--export`.
    pub environment: Vec<Bytes>,
    /// Load the owner's login environment on the node, underneath `environment`.
    pub login_environment: bool,
    pub submit_dir: String,
    pub umask: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArraySpec {
    pub tasks: TaskSet,
    /// `%N`: the most tasks that run at once.
    pub throttle: Option<u32>,
}

/// `--dependency`. With no conditions, a job waits for nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    /// Joined by `?`, so that one is enough.
    pub any: bool,
    pub conditions: ThinVec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Singleton,
    /// `failed` is set by the leader once the condition can never hold. Conditions that hold are removed.
    Job {
        kind: After,
        job: JobRef,
        failed: bool,
        /// Set by the leader once only the delay of an `after` is left.
        due: Option<Time>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum After {
    /// `after:ID[+MINUTES]`
    Start(Span),
    Any,
    Ok,
    NotOk,
    /// `aftercorr`: each task waits for the success of the task with its index.
    Corresponding,
}

impl Payload {
    /// With the arguments, as `execve` counts them.
    pub fn environment_bytes(&self) -> usize {
        self.environment.iter().chain(&self.arguments).map(|entry| entry.len() + 1).sum()
    }
}

/// Any user can send a constraint, so it is held to the limits of its text form before it can exhaust the stack.
fn bounded_parts<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Constraint>, D::Error> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    let depth = DEPTH.get();
    if depth == Constraint::MAX_DEPTH {
        return Err(D::Error::custom(format_args!("a constraint has more than {depth} levels")));
    }
    DEPTH.set(depth + 1);
    let parts = Vec::<Constraint>::deserialize(source);
    DEPTH.set(depth);
    let parts = parts?;
    let bytes: usize = parts.iter().flat_map(Constraint::features).map(|name| name.len() + 1).sum();
    if parts.len() < 2 || bytes - 1 > Constraint::MAX_BYTES {
        return Err(D::Error::custom("a constraint is too long, or has an operator without two operands"));
    }
    Ok(parts)
}

impl Constraint {
    pub const MAX_BYTES: usize = 4096;
    pub const MAX_DEPTH: usize = 16;

    /// How many operators lie above its deepest feature.
    pub fn depth(&self) -> usize {
        match self {
            Constraint::Feature(_) => 0,
            Constraint::All(parts) | Constraint::Any(parts) => {
                1 + parts.iter().map(Constraint::depth).max().unwrap_or(0)
            }
        }
    }

    pub fn is_met_by(&self, features: &[String]) -> bool {
        match self {
            Constraint::Feature(name) => features.contains(name),
            Constraint::All(parts) => parts.iter().all(|part| part.is_met_by(features)),
            Constraint::Any(parts) => parts.iter().any(|part| part.is_met_by(features)),
        }
    }

    pub fn features(&self) -> Vec<&str> {
        match self {
            Constraint::Feature(name) => vec![name],
            Constraint::All(parts) | Constraint::Any(parts) => parts.iter().flat_map(Constraint::features).collect(),
        }
    }
}
