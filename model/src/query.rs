//! Requests that only read, and their answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Accounting, Charge, Explanation, Factors, JobId, JobLine, JobRef, JobRow, JobState, LicenseRow, NodeRow,
    PartitionRow, Payload, PriorityRow, ReservationRow, UsageRow, Window,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// Live jobs, and those that finished within `MinJobAge`, by id.
    Jobs {
        filter: Box<JobFilter>,
        with_steps: bool,
    },
    /// The same jobs, as [`Answer::JobLines`].
    JobLines(Box<JobFilter>),
    /// Live and past jobs that were in the system at some time in the window, by id.
    History {
        filter: Box<JobFilter>,
        window: Window,
        with_steps: bool,
    },
    /// Answers [`Answer::Jobs`] once the job (all tasks, for an array) has got that far, and [`Answer::NotYet`] before.
    /// The controller holds the query back for a while rather than answer `NotYet` at once.
    Await {
        job: JobId,
        until: Milestone,
    },
    /// For its owner and operators.
    Payload(JobId),
    /// [`Answer::Cluster`].
    Cluster,
    /// Each with its occurrences that overlap the window, if one is given.
    Reservations {
        occurrences_in: Option<Window>,
    },
    Licenses,
    Config,
    WhyJob(JobRef),
    WhyReservation(String),
    WhyNode(String),
    /// The occurrences that overlap the window, past and present.
    ReservationUsage {
        name: Option<String>,
        window: Window,
    },
    Accounting,
    /// Of the pending jobs that are not held.
    Priorities(Box<JobFilter>),
    /// By account and user.
    Charges(Window),
    /// The jobs that have nodes or a planned start, and this many of the other pending ones, the highest in priority.
    Outlook {
        unplanned: u16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    /// Ready for steps, or over.
    Started,
    Finished,
}

/// A job must match every list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobFilter {
    /// Rows of pending arrays are narrowed to the tasks named.
    pub jobs: Vec<JobRef>,
    pub uids: Vec<u32>,
    pub states: Vec<JobState>,
    pub names: Vec<String>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub reservations: Vec<String>,
    pub nodes: Vec<String>,
    pub licenses: Vec<String>,
    /// Of the jobs that have never been placed, only those with a lower id.
    pub unplaced_below: Option<JobId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Jobs(Vec<JobRow>),
    JobLines(Vec<JobLine>),
    NotYet,
    Payload(Arc<Payload>),
    Cluster {
        nodes: Vec<NodeRow>,
        partitions: Vec<PartitionRow>,
    },
    Reservations(Vec<ReservationRow>),
    Licenses(Vec<LicenseRow>),
    /// Each setting with its value. Nodes and partitions may be private, and are not among them.
    Config(Vec<(String, String)>),
    Why(Box<Explanation>),
    ReservationUsage(Vec<UsageRow>),
    Accounting(Box<Accounting>),
    Priorities {
        weights: Factors<u32>,
        rows: Vec<PriorityRow>,
    },
    Charges(Vec<Charge>),
    Outlook(Outlook),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    /// By id.
    pub rows: Vec<JobRow>,
    /// The pending jobs that have no row here, and how many tasks they stand for.
    pub jobs_left_out: u64,
    pub tasks_left_out: u64,
}
