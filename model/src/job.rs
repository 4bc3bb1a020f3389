//! A job's record.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::{
    AttemptId, Dependency, Identity, JobId, JobRef, JobSpec, NodeId, ReservationId, Resources, Span, SpoolId, TaskSet,
    Time, Totals, TraceContext,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub owner: Arc<Identity>,
    pub spec: Arc<JobSpec>,
    pub array: Option<Box<ArrayPart>>,
    pub submitted: Time,
    /// It does not start before this.
    pub begin: Time,
    /// It is removed once it can no longer end by this.
    pub deadline: Option<Time>,
    /// What it still waits for.
    pub dependency: Dependency,
    pub hold: Option<Hold>,
    /// How often it has been placed; the number of the current attempt.
    pub attempts: u32,
    /// How often it was requeued after its script had started.
    pub restarts: u32,
    /// How often a node's failure has requeued it since it was last released.
    pub node_failures: u16,
    /// Present from placement on, until the job returns to the queue.
    pub run: Option<Box<Run>>,
    /// Present once the job or its current attempt is over, or has been told to stop.
    pub end: Option<Box<End>>,
    /// The active reservations whose idle clocks this job holds back.
    pub keeps_alive: ThinVec<ReservationId>,
    /// The submission's context. The job's trace continues it.
    pub trace: Option<TraceContext>,
}

/// The tasks of an array that one record stands for: all that are still pending, or a single one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayPart {
    pub array_id: JobId,
    pub tasks: TaskSet,
    pub throttle: Option<u32>,
    pub extent: ArrayExtent,
    /// How a task that has finished failed, passed on from record to record for the mail at the array's end.
    pub failure: Option<(Outcome, Exit)>,
}

/// The array as it was submitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayExtent {
    pub min: u32,
    pub max: u32,
    pub step: u32,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Hold {
    User,
    Admin,
    /// The named reservation expired while the job waited for it.
    ReservationDeleted(String),
    /// It used up its automatic requeues.
    TooManyRequeues,
    /// It came back from a backup, and may have run since.
    Restored,
}

/// One attempt's allocation and progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub partition: String,
    pub reservation: Option<(ReservationId, String)>,
    /// In node order. The first node runs the script.
    pub shares: Vec<Share>,
    /// The limit in force, which a reservation's end or `--time-min` may have cut.
    pub time_limit: Span,
    /// The job stops here at the latest, however late its script started. [`Time::NEVER`] outside reservations.
    pub cutoff: Time,
    pub placed: Time,
    /// When the first node's agent took the launch.
    pub launched: Option<Time>,
    pub prolog_started: Option<Time>,
    /// When the script started, or an interactive allocation became ready.
    pub started: Option<Time>,
    /// When the first node's epilog started.
    pub epilog_started: Option<Time>,
    /// When the last node came free.
    pub released: Option<Time>,
    pub usage: Usage,
    /// Time that earlier jobs of the reservation had lost to prologs and epilogs when this one was placed.
    pub earlier_hook_time: Span,
    /// The `TIME_LIMIT_*` mails are sent up to this percentage.
    pub mailed_percent: u8,
    pub preemption: Option<Preemption>,
}

/// A job has been chosen to make room, and is in its grace time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preemption {
    pub at: Time,
    pub requeue: bool,
}

/// What a job holds on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub node: NodeId,
    pub spool: SpoolId,
    pub resources: Resources,
    pub tasks: u32,
    /// Bit N is the node's GPU number N.
    pub gpu_mask: u64,
    pub phase: SharePhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SharePhase {
    /// The agent has not reported the prolog's success yet.
    Preparing,
    Ready,
    Epilog,
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Time,
    pub outcome: Outcome,
    pub exit: Exit,
    /// The cause in plain words, where the outcome does not say it all.
    pub detail: Option<String>,
    /// The job returns to the queue when its nodes are free.
    pub requeue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Completed,
    Failed,
    /// The script never ran, for a cause of the job's own, such as an output file that cannot be opened.
    LaunchFailed,
    Cancelled {
        by_uid: u32,
    },
    DependencyFailed,
    Timeout,
    OutOfMemory,
    NodeFailed,
    Deadline,
    Preempted,
}

/// Slurm's `code:signal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exit {
    pub code: u8,
    pub signal: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub user_cpu: Span,
    pub system_cpu: Span,
    pub peak_memory_kb: u64,
}

/// A job's state as Slurm's commands show it. It is derived from the record.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    Pending,
    Configuring,
    Running,
    Completing,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    Preempted,
    Deadline,
    OutOfMemory,
}

impl Hold {
    pub fn needs_an_operator(&self) -> bool {
        matches!(self, Hold::Admin | Hold::Restored)
    }
}

impl Job {
    pub fn is_pending(&self) -> bool {
        self.run.is_none() && self.end.is_none()
    }

    /// The allocation, while any node of it is still held.
    pub fn live_run(&self) -> Option<&Run> {
        self.run.as_deref().filter(|run| run.released.is_none())
    }

    /// Over, and holding nothing.
    pub fn is_finished(&self) -> bool {
        self.end.is_some() && self.live_run().is_none()
    }

    pub fn finished_at(&self) -> Option<Time> {
        let ended = self.end.as_ref()?.at;
        self.run.as_ref().map_or(Some(ended), |run| run.released)
    }

    pub fn started(&self) -> Option<Time> {
        self.run.as_deref().map(Run::start)
    }

    pub fn ended(&self) -> Option<Time> {
        self.end.as_ref().map(|end| end.at)
    }

    /// The one that it runs in, or all that it may.
    pub fn shown_partition(&self) -> Cow<'_, str> {
        match (&self.run, &self.spec.partitions[..]) {
            (Some(run), _) => Cow::Borrowed(&run.partition),
            (None, [only]) => Cow::Borrowed(only),
            (None, several) => several.join(",").into(),
        }
    }

    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts }
    }

    /// The id that `sbatch` printed. The payload is stored under it.
    pub fn submission_id(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |array| array.array_id)
    }

    /// Whether its output files, and those of its steps, are appended to rather than truncated.
    pub fn appends_output(&self) -> bool {
        self.spec.append.unwrap_or(self.restarts > 0)
    }

    /// How many jobs this record stands for.
    pub fn task_count(&self) -> u64 {
        self.array.as_ref().map_or(1, |array| array.tasks.len())
    }

    /// `12`, `12_3` or `12_[4-9]`.
    pub fn reference(&self) -> JobRef {
        JobRef { id: self.submission_id(), tasks: self.array.as_ref().map(|array| array.tasks.clone()) }
    }

    /// Whether `reference` names this record, or some of its tasks.
    pub fn matches(&self, reference: &JobRef) -> bool {
        match (&reference.tasks, &self.array) {
            (None, _) => reference.id == self.id || reference.id == self.submission_id(),
            (Some(_), None) => false,
            (Some(wanted), Some(array)) => {
                array.array_id == reference.id && array.tasks.shared_with(wanted).next().is_some()
            }
        }
    }

    /// The nodes that it has or had; while it is completing, those that it still holds.
    pub fn shown_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        let shares = self.run.iter().flat_map(|run| &run.shares);
        shares.filter(|share| self.is_finished() || share.phase != SharePhase::Released).map(|share| share.node)
    }

    /// Without prologs and epilogs nothing can hold up a launch, so a placed job shows as running at once.
    pub fn state(&self, cluster_has_hooks: bool) -> JobState {
        match (self.live_run(), &self.end) {
            (None, None) => JobState::Pending,
            (Some(run), None) if run.started.is_none() && cluster_has_hooks => JobState::Configuring,
            (Some(_), None) => JobState::Running,
            (Some(_), Some(_)) => JobState::Completing,
            (None, Some(end)) => end.outcome.state(),
        }
    }
}

impl Run {
    /// When the script started, or until then when the job was placed.
    pub fn start(&self) -> Time {
        self.started.unwrap_or(self.placed)
    }

    /// When the time limit runs out.
    pub fn expected_end(&self) -> Time {
        (self.start() + self.time_limit).min(self.cutoff)
    }

    pub fn totals(&self) -> Totals {
        Totals::of(self.shares.iter().map(|share| share.resources))
    }

    pub fn held_shares(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| share.phase != SharePhase::Released)
    }

    /// The position of a node's share.
    pub fn position(&self, node: NodeId) -> Option<usize> {
        self.shares.binary_search_by_key(&node, |share| share.node).ok()
    }
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        if self.signal > 0 { 128 | self.signal } else { self.code }
    }
}

impl Usage {
    /// Of two processes or nodes: times add up, and the peak is the higher one.
    pub fn and(self, other: Usage) -> Usage {
        Usage {
            user_cpu: self.user_cpu + other.user_cpu,
            system_cpu: self.system_cpu + other.system_cpu,
            peak_memory_kb: self.peak_memory_kb.max(other.peak_memory_kb),
        }
    }
}

impl Outcome {
    pub fn state(self) -> JobState {
        match self {
            Outcome::Completed => JobState::Completed,
            Outcome::Failed | Outcome::LaunchFailed => JobState::Failed,
            Outcome::Cancelled { .. } | Outcome::DependencyFailed => JobState::Cancelled,
            Outcome::Timeout => JobState::Timeout,
            Outcome::OutOfMemory => JobState::OutOfMemory,
            Outcome::NodeFailed => JobState::NodeFail,
            Outcome::Deadline => JobState::Deadline,
            Outcome::Preempted => JobState::Preempted,
        }
    }
}

impl JobState {
    pub fn abbreviation(self) -> &'static str {
        match self {
            JobState::Pending => "PD",
            JobState::Configuring => "CF",
            JobState::Running => "R",
            JobState::Completing => "CG",
            JobState::Completed => "CD",
            JobState::Cancelled => "CA",
            JobState::Failed => "F",
            JobState::Timeout => "TO",
            JobState::NodeFail => "NF",
            JobState::Preempted => "PR",
            JobState::Deadline => "DL",
            JobState::OutOfMemory => "OOM",
        }
    }

    pub fn is_final(self) -> bool {
        self > JobState::Completing
    }
}
