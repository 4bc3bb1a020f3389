//! The rows that queries return: a record, and what the leader derives from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    ArrayPart, Ending, Factors, Job, JobId, JobState, Node, Partition, PreemptMode, Reason, Reservation, Resources,
    Span, Step, Time, Totals, Window,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    pub job: Arc<Job>,
    pub state: JobState,
    pub reason: Reason,
    /// Higher goes first; 0 is held.
    pub priority: u32,
    /// The limit in force, or the one that a pending job would get.
    pub time_limit: Span,
    /// What it has, or the least that it needs.
    pub totals: Totals,
    pub tasks: u32,
    /// A compressed host list: the nodes that it has or had, or while it is completing those that it still holds.
    pub nodes: String,
    /// The first node's name, and its agent's address for steps.
    pub batch_host: Option<(String, String)>,
    pub planned: Option<PlannedStart>,
    /// Those of the latest attempt, if the query asked for steps.
    pub steps: Vec<Arc<Step>>,
}

/// As much of a [`JobRow`] as the usual columns of `squeue` show. It is far quicker to send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobLine {
    pub id: JobId,
    pub array: Option<Box<ArrayPart>>,
    pub name: String,
    pub user: String,
    pub partition: String,
    pub state: JobState,
    pub reason: Reason,
    pub priority: u32,
    pub time_limit: Span,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub totals: Totals,
    pub nodes: String,
}

impl JobLine {
    pub fn of(row: &JobRow) -> JobLine {
        let JobRow { ref job, state, reason, priority, time_limit, totals, .. } = *row;
        JobLine {
            id: job.id,
            array: job.array.clone(),
            name: job.spec.name.clone(),
            user: job.owner.user.clone(),
            partition: job.shown_partition().into_owned(),
            state,
            reason,
            priority,
            time_limit,
            started: job.started(),
            ended: job.ended(),
            totals,
            nodes: row.nodes.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PriorityRow {
    pub job: Arc<Job>,
    pub priority: u32,
    pub factors: Factors<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedStart {
    pub at: Time,
    /// A compressed host list.
    pub nodes: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRow {
    pub node: Arc<Node>,
    pub partitions: Vec<String>,
    pub allocated: Resources,
    /// Its agent is connected.
    pub responding: bool,
    /// It has a job that is completing.
    pub completing: bool,
    /// It has a job that is not completing.
    pub running: bool,
    /// An active reservation holds it whole.
    pub reserved: bool,
    pub maintenance: bool,
    /// A pending job has a planned start on it.
    pub planned: bool,
    /// An active reservation that holds all or part of it; MAINT wins.
    pub reservation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionRow {
    pub partition: Partition,
    /// A compressed host list.
    pub nodes: String,
    pub totals: Totals,
    /// Its own, or else the cluster's.
    pub preempt_mode: PreemptMode,
    /// The caller's groups may use it.
    pub open_to_caller: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservationRow {
    pub reservation: Arc<Reservation>,
    /// The occurrence under way, or else the next.
    pub window: Window,
    pub active: bool,
    /// A compressed host list.
    pub nodes: String,
    pub totals: Totals,
    pub cores: u64,
    pub idle_since: Option<Time>,
    pub purge_time: Option<Time>,
    pub time_zone: String,
    pub occurrences: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LicenseRow {
    pub name: String,
    pub total: u32,
    pub used: u32,
    pub reserved: u32,
}

/// One occurrence of a reservation. Idle time is the difference.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageRow {
    pub reservation: String,
    /// As it really lasted; up to now for one that is under way.
    pub window: Window,
    pub ending: Option<Ending>,
    pub reserved_node_hours: f64,
    pub used_node_hours: f64,
}
