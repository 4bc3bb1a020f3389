//! The cluster definition: what a `slurm.conf` says, replicated through Raft.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::{GpuGroup, Identity, JobId, License, MAX_GPU_KINDS, Memory, PolicyConfig, PreemptMode, Resources, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterConfig {
    pub cluster_name: String,
    /// An IANA name. Recurring reservations keep their wall-clock times in it.
    pub time_zone: String,
    /// `SlurmUser`: an administrator beside root.
    pub admin_user: Option<String>,
    pub nodes: Vec<NodeDef>,
    /// `MaxNodeCount`: up to this total, agents that are not listed may register with what they detect.
    pub max_node_count: u32,
    pub partitions: Vec<Partition>,
    pub licenses: Vec<License>,
    /// What agents need to know.
    pub agent: AgentConfig,
    /// `DefMemPerCPU`, `DefMemPerNode` or `DefMemPerGPU`. Without one, a job takes memory in proportion to its CPUs.
    pub default_memory: Option<Memory>,
    /// `MaxMemPerCPU` or `MaxMemPerNode`.
    pub max_memory: Option<Memory>,
    /// `SelectType=select/linear`: every job gets whole nodes.
    pub whole_nodes: bool,
    /// `CR_Core`: no two jobs share a core.
    pub whole_cores: bool,
    /// `EnforcePartLimits`: refuse, rather than queue, a job that exceeds its partition's limits.
    pub enforce_partition_limits: bool,
    pub first_job_id: JobId,
    /// Task indexes stay below this.
    pub max_array_size: u32,
    /// `MaxJobCount`: unfinished job records in the cluster. A pending array is one.
    pub max_job_count: u32,
    /// `MinJobAge`: how long `squeue` remembers a finished job.
    pub min_job_age: Span,
    /// `HistoryRetention`: how long `sacct` and `berth why` remember.
    pub history_retention: Span,
    /// `JobRequeue`: whether batch jobs may be requeued unless they say otherwise.
    pub job_requeue: bool,
    /// `MaxBatchRequeue`: after this many automatic requeues a job is held.
    pub max_requeues: u32,
    /// `kill_invalid_depend`.
    pub kill_invalid_dependents: bool,
    /// `SlurmdTimeout`.
    pub agent_timeout: Span,
    /// 0, 1 or 2, as in Slurm.
    pub return_to_service: u8,
    pub complete_wait: Span,
    /// `bf_max_job_test`: how many pending jobs have protected planned starts.
    pub plan_depth: u32,
    /// `ResvGuard`; KillWait when unset.
    pub reservation_guard: Option<Span>,
    /// `ResvOverRun`.
    pub reservation_overrun: Span,
    /// `ResvProlog`.
    pub reservation_prolog: Option<String>,
    /// `ResvEpilog`.
    pub reservation_epilog: Option<String>,
    /// `MailProg`.
    pub mail_program: Option<String>,
    pub private_data: PrivateData,
    pub policy: PolicyConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentConfig {
    /// Paths or glob patterns.
    pub prolog: Vec<String>,
    pub epilog: Vec<String>,
    pub task_prolog: Option<String>,
    pub task_epilog: Option<String>,
    /// `PrologEpilogTimeout`.
    pub hook_timeout: Span,
    pub epilog_blocks: EpilogBlocks,
    pub kill_wait: Span,
    /// `UnkillableStepTimeout`: how long after SIGKILL a surviving process drains its node.
    pub unkillable_timeout: Span,
    pub health_check_program: Option<String>,
    pub health_check_interval: Span,
    /// `SelectTypeParameters` names memory: it is scheduled, and jobs are held to it.
    pub schedule_memory: bool,
    /// `SlurmdParameters=config_overrides`: nodes are what the file says, so they are not checked and not pinned.
    pub pretend_resources: bool,
    /// `MpiDefault`.
    pub default_mpi: Option<String>,
}

/// Which launches wait for a running epilog on their node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive, serialize_all = "lowercase")]
pub enum EpilogBlocks {
    /// None.
    Job,
    /// Those of the same user, unless that user has a running job there.
    User,
    /// All: no job is placed on the node.
    Node,
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct PrivateData: u8 {
        const JOBS = 1;
        const NODES = 1 << 1;
        const PARTITIONS = 1 << 2;
        const RESERVATIONS = 1 << 3;
        const USAGE = 1 << 4;
        const USERS = 1 << 5;
        const ACCOUNTS = 1 << 6;
        const EVENTS = 1 << 7;
    }
}

bitflags! {
    /// The variables that name a process's GPUs, as `Flags=` in `gres.conf` chooses them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    pub struct GpuVariables: u8 {
        const CUDA_VISIBLE_DEVICES = 1;
        const ROCR_VISIBLE_DEVICES = 1 << 1;
        const ZE_AFFINITY_MASK = 1 << 2;
        const GPU_DEVICE_ORDINAL = 1 << 3;
    }
}

/// One node of a `NodeName=` line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeDef {
    pub name: String,
    pub cpus: u32,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub memory_mb: u32,
    pub tmp_disk_mb: u64,
    /// At most [`MAX_GPU_KINDS`] groups. GPUs are numbered through them in order.
    pub gpus: Vec<GpuGroup>,
    /// From `gres.conf`: the device file of each GPU, or none at all.
    pub gpu_files: Vec<String>,
    pub gpu_variables: GpuVariables,
    pub features: Vec<String>,
    /// Lighter nodes are used first.
    pub weight: u32,
    /// `State=DRAIN`, `DOWN` or `FUTURE`, with its `Reason=`: the node is drained when it first appears.
    pub initial_drain: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub name: String,
    /// `None` is `ALL`, which includes nodes that register later.
    pub nodes: Option<Vec<String>>,
    pub default: bool,
    pub state: PartitionState,
    pub hidden: bool,
    pub max_time: Span,
    pub default_time: Option<Span>,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    pub default_memory: Option<Memory>,
    pub max_memory: Option<Memory>,
    pub default_cpus_per_gpu: Option<u32>,
    /// `OverSubscribe=EXCLUSIVE`.
    pub whole_nodes: bool,
    /// `ReqResv`.
    pub requires_reservation: bool,
    pub root_only: bool,
    pub disable_root_jobs: bool,
    pub groups: AccessList,
    pub accounts: AccessList,
    pub qos_access: AccessList,
    /// Jobs of a higher tier are planned first.
    pub priority_tier: u16,
    pub priority_job_factor: u16,
    /// A QOS whose limits apply to all jobs in the partition.
    pub qos: Option<String>,
    /// What happens to its jobs when those of a higher tier preempt them. `None` takes the cluster's.
    pub preempt_mode: Option<PreemptMode>,
    pub grace_time: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive, serialize_all = "UPPERCASE")]
pub enum PartitionState {
    Up,
    /// Accepts jobs and starts none.
    Down,
    /// Starts jobs and accepts none.
    Drain,
    /// Neither.
    Inactive,
}

/// Who may use a partition or a reservation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessList {
    #[default]
    Unset,
    Allow(Vec<String>),
    Deny(Vec<String>),
}

impl AccessList {
    pub fn names(&self) -> &[String] {
        match self {
            AccessList::Unset => &[],
            AccessList::Allow(names) | AccessList::Deny(names) => names,
        }
    }

    /// Whether someone who goes by all of `names` (a user's groups, an account and its parents) passes.
    pub fn admits<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let mut names = names.into_iter();
        match self {
            AccessList::Unset => true,
            AccessList::Allow(listed) => names.any(|name| listed.iter().any(|entry| entry == name)),
            AccessList::Deny(listed) => !names.any(|name| listed.iter().any(|entry| entry == name)),
        }
    }
}

impl ClusterConfig {
    /// Root or `SlurmUser`.
    pub fn is_superuser(&self, caller: &Identity) -> bool {
        caller.uid == 0 || self.admin_user.as_ref() == Some(&caller.user)
    }

    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    pub fn default_partition(&self) -> Option<&Partition> {
        self.partitions.iter().rfind(|partition| partition.default)
    }

    /// How long before a reservation the jobs of outsiders must end.
    pub fn guard(&self) -> Span {
        self.reservation_guard.unwrap_or(self.agent.kill_wait)
    }
}

impl Default for ClusterConfig {
    fn default() -> ClusterConfig {
        ClusterConfig {
            cluster_name: "berth".into(),
            time_zone: "UTC".into(),
            admin_user: None,
            nodes: Vec::new(),
            max_node_count: 0,
            partitions: Vec::new(),
            licenses: Vec::new(),
            agent: AgentConfig::default(),
            default_memory: None,
            max_memory: None,
            whole_nodes: false,
            whole_cores: false,
            enforce_partition_limits: false,
            first_job_id: JobId(1),
            max_array_size: 1_000_001,
            max_job_count: 2_000_000,
            min_job_age: Span::minutes(5),
            history_retention: Span::days(400),
            job_requeue: true,
            max_requeues: 5,
            kill_invalid_dependents: false,
            agent_timeout: Span::minutes(5),
            return_to_service: 0,
            complete_wait: Span::ZERO,
            plan_depth: 10_000,
            reservation_guard: None,
            reservation_overrun: Span::ZERO,
            reservation_prolog: None,
            reservation_epilog: None,
            mail_program: None,
            private_data: PrivateData::empty(),
            policy: PolicyConfig::default(),
        }
    }
}

impl AgentConfig {
    pub fn has_hooks(&self) -> bool {
        !self.prolog.is_empty() || !self.epilog.is_empty()
    }
}

impl Default for AgentConfig {
    fn default() -> AgentConfig {
        AgentConfig {
            prolog: Vec::new(),
            epilog: Vec::new(),
            task_prolog: None,
            task_epilog: None,
            hook_timeout: Span::minutes(10),
            epilog_blocks: EpilogBlocks::User,
            kill_wait: Span::seconds(30),
            unkillable_timeout: Span::minutes(1),
            health_check_program: None,
            health_check_interval: Span::ZERO,
            schedule_memory: false,
            pretend_resources: false,
            default_mpi: None,
        }
    }
}

impl NodeDef {
    /// A node of one socket, with no GPUs.
    pub fn new(name: impl Into<String>, cpus: u32, memory_mb: u32) -> NodeDef {
        NodeDef {
            name: name.into(),
            cpus,
            sockets: 1,
            cores_per_socket: cpus,
            threads_per_core: 1,
            memory_mb,
            tmp_disk_mb: 0,
            gpus: Vec::new(),
            gpu_files: Vec::new(),
            gpu_variables: GpuVariables::all(),
            features: Vec::new(),
            weight: 1,
            initial_drain: None,
        }
    }

    pub fn capacity(&self) -> Resources {
        let clamp = |amount: u32| amount.min(1 << 28) as i32;
        let mut gpus = [0; MAX_GPU_KINDS];
        gpus.iter_mut().zip(&self.gpus).for_each(|(slot, group)| *slot = group.count as i16);
        Resources { cpus: clamp(self.cpus), memory_mb: clamp(self.memory_mb), gpus }
    }
}

impl Partition {
    /// A partition of all nodes, with no limits.
    pub fn new(name: impl Into<String>) -> Partition {
        Partition {
            name: name.into(),
            nodes: None,
            default: false,
            state: PartitionState::Up,
            hidden: false,
            max_time: Span::UNLIMITED,
            default_time: None,
            min_nodes: 0,
            max_nodes: None,
            default_memory: None,
            max_memory: None,
            default_cpus_per_gpu: None,
            whole_nodes: false,
            requires_reservation: false,
            root_only: false,
            disable_root_jobs: false,
            groups: AccessList::Unset,
            accounts: AccessList::Unset,
            qos_access: AccessList::Unset,
            priority_tier: 1,
            priority_job_factor: 1,
            qos: None,
            preempt_mode: None,
            grace_time: Span::ZERO,
        }
    }

    /// The limit of a job that gives none.
    pub fn default_limit(&self) -> Span {
        self.default_time.unwrap_or(self.max_time)
    }

    /// The limit that a job gets here, unless something cuts it.
    pub fn limit_for(&self, asked: Option<Span>) -> Span {
        asked.unwrap_or(self.default_limit()).min(self.max_time)
    }
}
