//! A job step's record. The agent of a job's first node numbers and places steps; the leader only files its reports.

use serde::{Deserialize, Serialize};

use crate::{AttemptId, Exit, JobState, Time, Totals, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub attempt: AttemptId,
    pub number: u32,
    pub name: String,
    /// A compressed host list.
    pub nodes: String,
    pub tasks: u32,
    pub totals: Totals,
    pub started: Time,
    pub end: Option<StepEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepEnd {
    pub at: Time,
    pub state: JobState,
    pub exit: Exit,
    pub usage: Usage,
}
