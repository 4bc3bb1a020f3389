//! What an agent and a supervisor tell each other.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use berth_model::text::file_pattern::{self, Place};
use berth_model::{
    AgentConfig, AttemptId, GpuVariables, Launch, Limits, Payload, Report, SignalTarget, SpoolId, Stop, Time,
};
use berth_protocol::step::Visit;
use serde::{Deserialize, Serialize};

use crate::cgroup::Hierarchies;
use crate::users::Account;

/// The first frame on a connection to a supervisor.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    /// From the agent that launches the attempt.
    Assign(Box<Assignment>),
    /// From a later agent.
    Adopt,
    /// Kill the job at once and run no more hooks. The connection closes when that is done.
    Abort,
    /// The rest of the connection is a tunnel.
    Visit(Visit),
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub launch: Launch,
    pub launched: Time,
    /// On the first node of a batch job.
    pub payload: Option<Arc<Payload>>,
    pub site: Arc<Site>,
    pub account: Arc<Account>,
    /// The host's CPUs that the job is pinned to, if any.
    pub cpus: Vec<usize>,
}

/// What is the same for all attempts on a node.
#[derive(Serialize, Deserialize)]
pub struct Site {
    pub host: Arc<Host>,
    pub cluster_name: String,
    pub config: AgentConfig,
    pub gpu_files: Vec<String>,
    pub gpu_variables: GpuVariables,
}

/// What does not change while an agent runs.
#[derive(Serialize, Deserialize)]
pub struct Host {
    pub node_name: String,
    pub hostname: String,
    pub spool: SpoolId,
    pub spool_dir: PathBuf,
    pub socket: PathBuf,
    /// The agent's `PATH`, on which hooks find the commands.
    pub search_path: OsString,
    pub cgroups: Hierarchies,
    /// The soft and hard limit on open files that the agent was given, and that jobs get.
    pub file_limit: (u64, u64),
}

/// What an agent must know of an attempt that it adopts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holding {
    pub uid: u32,
    pub first_node: bool,
    pub cpus: Vec<usize>,
    /// A change of boot id tells a reboot, which loses what was not synced, from the death of a process.
    pub boot: String,
    /// The cgroups that the supervisor makes, for an agent that has to clean up after it.
    pub cgroups: Hierarchies,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Direction {
    Terminate(Stop),
    /// Give the attempt back if it has not started.
    Withdraw,
    Signal(i32, SignalTarget),
    Limit(Limits),
    /// The time is the one that the agent has reported to the leader.
    Pass(Gate, Time),
}

/// Where a supervisor waits for the agent's leave, on a node that has an epilog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    Prolog,
    Start,
    /// The first tasks on a node other than the job's first, which come some time after its `Start`.
    Tasks,
    Epilog,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    /// With the steps that changed since the last status on this connection.
    pub report: Report,
    pub waiting: Option<Gate>,
}

impl Host {
    /// Names an attempt among all on the host, which several agents may share.
    pub fn unique_name(&self, attempt: AttemptId) -> String {
        format!("berth-{}-{attempt}", self.spool.0.simple())
    }
}

impl Site {
    /// The controllers that have something to enforce. A pretend node holds a job only to memory that was asked for.
    pub fn hierarchies(&self, launch: &Launch) -> Hierarchies {
        let (found, real) = (self.host.cgroups.clone(), !self.config.pretend_resources);
        Hierarchies {
            memory: found
                .memory
                .filter(|_| real || (self.config.schedule_memory && launch.job.spec.shape.memory.is_some())),
            cpuset: found.cpuset.filter(|_| real),
            devices: found.devices.filter(|_| !self.gpu_files.is_empty()),
        }
    }
}

impl Assignment {
    /// The script's standard input, output and error.
    pub fn batch_paths(&self) -> [String; 3] {
        let place = Place { node_name: Some(&self.site.host.node_name), ..Place::default() };
        file_pattern::batch_paths(&self.launch.job, place)
    }

    /// The node's numbers for the job's GPUs.
    pub fn gpus(&self) -> impl Iterator<Item = u32> + use<> {
        let mask = self.launch.share.gpu_mask;
        (0..u64::BITS).filter(move |number| mask >> number & 1 == 1)
    }
}
