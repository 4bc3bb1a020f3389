//! What `berth why` says.

use serde::{Deserialize, Serialize};

use crate::{JobRef, Span, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// `job 12`, `reservation course` or `node n1`.
    pub subject: String,
    pub state: String,
    /// Slurm's reason code, for a job.
    pub reason: Option<String>,
    /// The answer in plain words, with times in the cluster's zone. They hold users' text as it was given.
    pub sentences: Vec<String>,
    pub blocking_reservations: Vec<String>,
    pub blocking_jobs: Vec<JobRef>,
    pub blocking_nodes: Vec<String>,
    pub expected_start: Option<Time>,
    /// The longest `--time` with which a pending job would start now.
    pub limit_to_start_now: Option<Span>,
    /// What has happened to it, oldest first.
    pub history: Vec<(Time, String)>,
    pub trace_id: Option<String>,
}
